"""A run folder as training sees it: whether it may be written, and the whole state in and out."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from filelock import FileLock, Timeout

from ..data.errors import UserError
from ..zoo import run_folder
from ..zoo.checkpoints import open_checkpoints
from .job import State
from .settings import differences, flatten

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
    if folder.is_file():
        raise UserError(f"{folder} is a file; --out must name a folder")
    if not folder.exists() or not set(os.listdir(folder)) - {_LOCK, f"{run_folder.CONFIG}.partial"}:
        return None
    if not (folder / run_folder.CONFIG).exists():
        raise UserError(f"{folder} already holds files, and is not a lexax run; choose another --out")
    saved = run_folder.read_config(folder)
    if not run_folder.has_checkpoint(folder):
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
        items = {name: ocp.args.StandardRestore(tree) for name, tree in _items(abstract).items()}
        try:
            restored = self._manager.restore(self.latest_step, args=ocp.args.Composite(**items))
        except Exception as error:  # Orbax and TensorStore report damage through many types.
            path = self._manager.directory / str(self.latest_step)
            raise UserError(f"the checkpoint {path} is damaged, or fits another model: {str(error)[:200]}") from error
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
def claim(folder: Path) -> Iterator[Checkpoints]:
    """Hold the folder for this process alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise UserError(f"another process is training in {folder}") from None
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        # The config goes first, so that however early the process dies, the folder is known for a run.
        if not (folder / run_folder.CONFIG).exists():
            run_folder.write_config(folder, {})
        with open_checkpoints(folder, writable=True) as manager:
            yield Checkpoints(manager)


def _items(state: State) -> dict[str, Any]:
    training = {"step": state.step, "optimizer": state.optimizer}
    return {
        "model": state.variables,
        "training": training | ({} if state.average is None else {"params": state.params}),
    }


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
