"""A run's Orbax checkpoints. Each has an item `model`, the Flax variables to use; training adds its own."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from ..data.errors import UserError
from ..data.paths import as_path, is_remote
from .run_folder import CHECKPOINTS, Checkpoint, has_checkpoint, read_config


def open_checkpoints(folder: Path, writable: bool = False) -> ocp.CheckpointManager:
    """It keeps the two latest checkpoints, in case one is damaged, and the one with the highest `score`."""

    def score(metrics: dict[str, float]) -> float:
        return metrics["score"]

    best = policies.BestN(get_metric_fn=score, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=score,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        create=writable,
        cleanup_tmp_directories=writable,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions() if writable else _alone(),
    )
    return ocp.CheckpointManager((folder if is_remote(folder) else folder.resolve()) / CHECKPOINTS, options=options)


def load_variables(folder: str | os.PathLike, checkpoint: Checkpoint = "best") -> dict[str, Any]:
    """A run's Flax variables as NumPy arrays, whatever devices wrote them. With no validation, best is latest."""
    folder = as_path(folder)
    read_config(folder)
    if checkpoint not in ("best", "latest"):
        raise UserError(f"checkpoint must be best or latest, not {checkpoint!r}")
    if not has_checkpoint(folder):
        raise UserError(f"{folder} has no checkpoint yet")
    with open_checkpoints(folder) as checkpoints:
        step = (checkpoint == "best" and checkpoints.best_step()) or checkpoints.latest_step()
    path, reader = (
        checkpoints.directory / str(step) / "model",
        ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone()),
    )
    try:
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(path).tree)
        return reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
    except Exception as error:  # Orbax and TensorStore report damage through many types.
        raise UserError(f"the checkpoint {path} is damaged: {str(error)[:200]}") from error


def _alone() -> ocp.options.MultiprocessingOptions:
    """One host can read a run while the others do something else."""
    return ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
