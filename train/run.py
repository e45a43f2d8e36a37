"""A run folder as training sees it: whether it may be written, and the whole state in and out."""

import json
import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from filelock import FileLock, Timeout
from orbax.checkpoint import checkpoint_managers as policies

from ..data.errors import UserError
from ..data.paths import is_remote
from ..zoo import run_folder
from . import cluster
from .job import State
from .settings import differences, flatten

log = logging.getLogger("lexax")

_LOCK = ".lock"


class Standing(NamedTuple):
    """How validation has gone. It is saved with each checkpoint."""

    score: float = -1e30
    """This checkpoint's own, if it was validated."""
    best_score: float = -1e30
    best_step: int = 0


def saved_config(
    folder: Path, expected: dict[str, Any], defaults: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """The config of the run that `folder` would resume, or None if training starts afresh there.

    It refuses a folder that holds something else, or a run that differs from `expected` in its settings or data.
    A setting that is newer than the run had its value in `defaults`.
    """
    if not is_remote(folder) and folder.is_file():
        raise UserError(f"{folder} is a file; --out must name a folder")
    if not folder.exists() or not {entry.name for entry in folder.iterdir()} - {_LOCK, f"{run_folder.CONFIG}.partial"}:
        return None
    if not (folder / run_folder.CONFIG).exists():
        raise UserError(f"{folder} already holds files, and is not a lexax run; choose another --out")
    saved = run_folder.read_config(folder)
    if not run_folder.saved_steps(folder):
        return None
    expected, defaults = json.loads(json.dumps([expected, defaults]))
    if saved["recipe"] != expected["recipe"]:
        changes = [f"the recipe was {saved['recipe']}, not {expected['recipe']}"]
    else:
        changes = differences(flatten(defaults or {}) | flatten(saved["settings"]), expected["settings"])
        changes += [
            f"--{name} is other text"
            for name, digest in expected.get("data", {}).items()
            if saved["data"][name] != digest
        ]
    if changes:
        raise UserError(f"{folder} holds a different run: {'; '.join(changes[:8])}. Choose another --out to start anew")
    return saved


class Checkpoints:
    def __init__(self, manager: ocp.CheckpointManager) -> None:
        self._manager = manager
        self.latest_step: int = manager.latest_step() or 0

    def standing(self) -> Standing:
        return Standing(**self._manager.metrics(self.latest_step)) if self.latest_step else Standing()

    def save(self, step: int, state: State, standing: Standing) -> None:
        # A loss is computed before its update, so a finite loss does not vouch for the weights.
        if not _all_finite(state.params):
            raise self.diverged(step, "a weight")
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        self._manager.save(step, args=ocp.args.Composite(**items), metrics=standing._asdict(), force=True)
        self.latest_step = step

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
        return abstract.replace(
            **{"params" if abstract.average is None else "average": collections.pop("params")},
            collections=collections,
            **restored["training"],
        )

    def diverged(self, step: int, what: str) -> UserError:
        kept = f"The checkpoint of step {self.latest_step} is intact" if self.latest_step else "Nothing was saved"
        return UserError(f"{what} is not finite at step {step}; try a lower learning rate. {kept}")


@contextmanager
def claim(folder: Path, config: dict[str, Any]) -> Iterator[tuple[dict[str, Any] | None, Checkpoints]]:
    """Hold the folder for this run alone. Gives its `saved_config` and its checkpoints."""
    # Settings that name a path, and no others, may differ from host to host.
    defining = {key: value for key, value in flatten(config).items() if not key.endswith((".init", ".encoder"))}
    first, *others = cluster.exchange(defining)
    for host, theirs in enumerate(others, 1):
        if changes := [key for key in first if first[key] != theirs.get(key)]:
            raise UserError(
                f"hosts 0 and {host} must have the same data and settings, but differ in {', '.join(changes[:8])}"
            )
    with ExitStack() as held:
        with cluster.together():
            if cluster.is_first():
                _take(folder, held)
                _set_aside_unlisted(folder)
        with cluster.together():
            if not (folder / run_folder.CONFIG).exists():
                raise UserError(f"{folder} is not the first host's folder; --out must be shared, as a gs:// path is")
            saved = saved_config(folder, config)
            if len(set(cluster.exchange(saved is None))) > 1:
                raise UserError(f"the hosts find different runs in {folder}; --out must be shared, as a gs:// path is")
        yield saved, Checkpoints(held.enter_context(_manager(folder)))


def _manager(folder: Path) -> ocp.CheckpointManager:
    """It keeps the two latest checkpoints, in case one is damaged, and the one with the highest score."""

    def score(metrics: dict[str, float]) -> float:
        return metrics["score"]

    best = policies.BestN(get_metric_fn=score, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=score,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
    )
    return ocp.CheckpointManager(
        (folder if is_remote(folder) else folder.resolve()) / run_folder.CHECKPOINTS, options=options
    )


def _take(folder: Path, held: ExitStack) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not is_remote(folder):
            held.enter_context(FileLock(folder / _LOCK).acquire(blocking=False))
    except Timeout:
        raise UserError(f"another process is training in {folder}") from None
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    # The config goes first, so that however early the process dies, the folder is known for a run.
    if not (folder / run_folder.CONFIG).exists():
        saved_config(folder, {})
        run_folder.write_config(folder, {})


def _set_aside_unlisted(folder: Path) -> None:
    """Orbax cannot open a run at all if one checkpoint's own records are damaged."""
    faults, steps = {}, [folder / run_folder.CHECKPOINTS / str(step) for step in run_folder.saved_steps(folder)]
    for path in steps:
        try:
            run_folder.read_json(path / "_CHECKPOINT_METADATA")
            Standing(**run_folder.read_json(path / "metrics" / "metrics"))
        except (UserError, TypeError) as error:
            faults[path] = f"the checkpoint {path} is damaged: {error}"
    if steps and len(faults) == len(steps):
        raise UserError(faults[steps[-1]])
    for path, fault in faults.items():
        _set_aside(path, fault)


def _set_aside(path: Path, fault: str) -> None:
    """It is not deleted, since a network's fault can look like damage."""
    path.rename(aside := path.parent.parent / f"damaged-{path.name}-{secrets.token_hex(2)}")
    log.warning(f"{fault}. It is now {aside.name}, and the run goes on from another")


def _items(state: State) -> dict[str, Any]:
    training = {"step": state.step, "optimizer": state.optimizer}
    return {
        "model": state.variables,
        "training": training | ({} if state.average is None else {"params": state.params}),
    }


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
