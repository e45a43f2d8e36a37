"""Saving and restoring a run's state with Orbax."""

import functools
import logging
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from ....data.errors import UserError
from ....data.types import Json
from ....zoo.formats import run_folder
from ....zoo.formats.checkpoints import CHECKSUMS, PLAIN, checksum, is_plain, saved_checksums
from ...distributed import cluster
from ..job import State
from .lease import Lease
from .uploads import Uploader

log = logging.getLogger("lexax")

_TRIAL = ".rehearsal"


class Progress(NamedTuple):
    """How training has gone. It is saved with each checkpoint."""

    score: float = -1e30
    """The validation score of this checkpoint, if it has one."""
    best_score: float = -1e30
    best_step: int = 0
    loss: float = 1e30
    """The training loss at this step."""
    calibration: dict[str, Json] | None = None
    """From the latest validation."""


class Checkpoints:
    def __init__(self, folder: Path, lease: Lease | None = None) -> None:
        self._folder, self._manager, self._lease = folder, _manager(folder), lease
        self.latest_step: int = self._manager.latest_step() or 0

    @functools.cached_property
    def _writer(self) -> ocp.CheckpointManager | Uploader:
        if not self._lease or jax.process_count() > 1:  # Several hosts have no disk in common.
            return self._manager
        kept = {step: self._manager.metrics(step) for step in self._manager.all_steps()}
        return Uploader(self._folder / run_folder.CHECKPOINTS, kept, _rank, self._lease.check)

    def close(self) -> None:
        with self._explaining_failures(), closing(self._manager):
            self._writer.close()

    def wait(self) -> None:
        """Block until the latest checkpoint is complete."""
        with self._explaining_failures():
            self._writer.wait_until_finished()

    def check_lease(self) -> None:
        if self._lease:
            self._lease.check()

    def time_save(self, state: State) -> tuple[float, float]:
        """Save `state` to a scratch folder. Returns the seconds that training was blocked, and the total seconds."""
        scratch = self._folder / _TRIAL

        def clear() -> None:
            with cluster.together():
                if cluster.is_first() and scratch.exists():
                    epath.Path(scratch).rmtree()

        clear()
        with closing(Checkpoints(scratch, self._lease)) as trial:
            started = time.monotonic()
            trial._write(1, state, Progress())
            blocked = time.monotonic() - started
        seconds = blocked, time.monotonic() - started
        clear()
        return seconds

    def progress(self) -> Progress:
        return _progress(self._manager.metrics(self.latest_step)) if self.latest_step else Progress()

    def save(self, step: int, state: State, progress: Progress) -> None:
        """Returns once the state is copied to the host. The files are written in the background."""
        self.wait()
        # A loss is computed before its update, so the weights may have diverged even if it is finite.
        if not _reduce(_all_finite, state.params):
            raise self.diverged(step, "a weight")
        self._write(step, state, progress)

    def _write(self, step: int, state: State, progress: Progress) -> None:
        state = state.without_base()
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        record = progress._asdict() | {CHECKSUMS: _checksums(state), PLAIN: is_plain(state.variables)}
        self.latest_step = step
        with self._explaining_failures():
            self._writer.save(step, args=ocp.args.Composite(**items), metrics=record, force=True)

    def restore(self, abstract: State) -> State:
        """The newest state that can be read. Damaged ones after it are moved away, so that their steps can be saved."""
        faults: dict[int, str] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                state = self._read(step, abstract)
            except Exception as error:  # Orbax and TensorStore report damage through many types.
                path = self._manager.directory / str(step)
                faults[step] = f"the checkpoint {path} is damaged, or fits another model: {str(error)[:200]}"
                continue
            if faults:
                with cluster.together():
                    for damaged, fault in faults.items() if cluster.is_first() else ():
                        _set_aside(self._manager.directory / str(damaged), fault)
                self._manager.reload()
            self.latest_step = step
            return state
        raise UserError(faults[self.latest_step])

    def _read(self, step: int, abstract: State) -> State:
        items = {name: ocp.args.StandardRestore(tree) for name, tree in _items(abstract).items()}
        restored = self._manager.restore(step, args=ocp.args.Composite(**items))
        collections = dict(restored["model"])
        state = abstract.replace(
            **{"params" if abstract.average is None else "average": collections.pop("params")},
            collections=collections,
            **restored["training"],
        )
        if saved_checksums(self._folder / run_folder.CHECKPOINTS / str(step)) not in ({}, _checksums(state)):
            raise ValueError("it fails its checksum")
        return state

    def diverged(self, step: int, what: str) -> UserError:
        self.wait()
        return UserError(f"{what} is not finite at step {step}; try a lower learning rate. {self._kept()}")

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError) as error:
            full = re.search(r"No space left on device|Disk quota exceeded|File too large", str(error))
            cause = full[0] if full else str(error)[:200]
            raise UserError(f"cannot save step {self.latest_step}: {cause}. {self._kept()}") from error

    def _kept(self) -> str:
        *older, latest = run_folder.saved_steps(self._folder) or [0]
        others = f", and so is that of step {' and of '.join(map(str, older))}" if older else ""
        return f"The checkpoint of step {latest} is intact{others}" if latest else "Nothing was saved"


def _progress(record: dict[str, Json]) -> Progress:
    return Progress(**{name: value for name, value in record.items() if name not in (CHECKSUMS, PLAIN)})


def _rank(record: dict[str, Json]) -> tuple[float, float]:
    """The validation score. With no validation, the lowest loss wins, so a good checkpoint survives a divergence."""
    progress = _progress(record)
    return progress.score, 0 if progress.best_step else -progress.loss


def _manager(folder: Path) -> ocp.CheckpointManager:
    """Keeps the best checkpoint, and the two latest in case one is damaged."""
    best = policies.BestN(get_metric_fn=_rank, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=_rank,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        cleanup_tmp_directories=True,
    )
    return ocp.CheckpointManager(run_folder.orbax_path(folder) / run_folder.CHECKPOINTS, options=options)


def set_aside_unreadable(folder: Path) -> None:
    """Orbax cannot open a run at all if the records of one checkpoint are damaged."""
    faults, steps = {}, [folder / run_folder.CHECKPOINTS / str(step) for step in run_folder.saved_steps(folder)]
    for path in steps:
        try:
            ocp.metadata.get_step_metadata(path)
            _progress(run_folder.read_json(path / run_folder.RECORD))
        except (UserError, ValueError, TypeError, AttributeError) as error:
            faults[path] = f"the checkpoint {path} is damaged: {error}"
    if steps and len(faults) == len(steps):
        raise UserError(faults[steps[-1]])
    for path, fault in faults.items():
        _set_aside(path, fault)


def _set_aside(path: Path, fault: str) -> None:
    """It is moved and not deleted, since a network error can look like damage."""
    path.rename(aside := path.parent.parent / f"damaged-{path.name}-{secrets.token_hex(2)}")
    log.warning(f"{fault}. Moved it to {aside.name}; resuming from another checkpoint")


def _items(state: State) -> dict[str, PyTree]:
    training = {"step": state.step, "optimizer": state.optimizer}
    return {
        "model": state.variables,
        "training": training | ({} if state.average is None else {"params": state.params}),
    }


def _checksums(state: State) -> dict[str, int]:
    return {name: int(_reduce(checksum, tree)) for name, tree in _items(state).items()}


def _all_finite(arrays: Iterable[jax.Array | np.ndarray], numpy: ModuleType) -> jax.Array:
    return numpy.array([numpy.isfinite(array).all() for array in arrays]).all()


def _reduce[Result](function: Callable[[Iterable[jax.Array | np.ndarray], ModuleType], Result], tree: PyTree) -> Result:
    """`function` of the arrays, where they are. On one host's CPU, NumPy saves a second of compiling."""
    keys = jax.dtypes.prng_key
    arrays = [jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, keys) else leaf for leaf in jax.tree.leaves(tree)]
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        # A copy, since JAX cannot donate an array of which NumPy keeps a view.
        return function(map(np.array, arrays), np)
    return jax.jit(function, static_argnums=1)(arrays, jnp)
