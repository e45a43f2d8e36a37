"""The saved form of a model: a folder with `config.json`, a vocabulary and Orbax checkpoints. Nothing is pickled.

Each checkpoint has an item `model`, the Flax variables to use. Training keeps whatever else it needs beside that.
"""

import json
import os
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from ..data.errors import UserError

FORMAT_VERSION = 1
CONFIG, CHECKPOINTS, TOKENIZER, WORDS = "config.json", "checkpoints", "tokenizer.json", "words.json"

Checkpoint = Literal["best", "latest"]


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        version = int(config["lexax_format"])
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(f"{folder} is not a lexax run: it has no readable {CONFIG} that lexax wrote") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {version}; this lexax reads up to {FORMAT_VERSION}. Upgrade lexax"
        )
    return config


def write_whole(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, never a part."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def write_config(folder: Path, config: dict[str, Any]) -> None:
    write_whole(folder / CONFIG, json.dumps({"lexax_format": FORMAT_VERSION} | config, indent=2) + "\n")


def open_checkpoints(folder: Path, writable: bool = False) -> ocp.CheckpointManager:
    """It keeps the latest checkpoint, and the one saved with the highest `score` among its metrics."""

    def score(metrics: dict[str, float]) -> float:
        return metrics["score"]

    best = policies.BestN(get_metric_fn=score, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=score,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
        create=writable,
        cleanup_tmp_directories=writable,
        enable_async_checkpointing=False,
    )
    return ocp.CheckpointManager((folder / CHECKPOINTS).resolve(), options=options)


def has_checkpoint(folder: Path) -> bool:
    return any(path.name.isdigit() for path in (folder / CHECKPOINTS).glob("*"))


def load_variables(folder: str | os.PathLike, checkpoint: Checkpoint = "best") -> dict[str, Any]:
    """A run's Flax variables as NumPy arrays, whatever devices wrote them. With no validation, best is latest."""
    folder = Path(folder)
    read_config(folder)
    if checkpoint not in ("best", "latest"):
        raise UserError(f"checkpoint must be best or latest, not {checkpoint!r}")
    if not has_checkpoint(folder):
        raise UserError(f"{folder} has no checkpoint yet")
    with open_checkpoints(folder) as checkpoints:
        step = (checkpoint == "best" and checkpoints.best_step()) or checkpoints.latest_step()
    path, reader = checkpoints.directory / str(step) / "model", ocp.PyTreeCheckpointHandler()
    try:
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(path).tree)
        return reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
    except Exception as error:  # Orbax and TensorStore report damage through many types.
        raise UserError(f"the checkpoint {path} is damaged: {str(error)[:200]}") from error
