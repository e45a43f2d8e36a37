"""Reading a run's Orbax checkpoints. Each has an item `model`, the Flax variables to use; training adds its own.

The arrays are read with TensorStore, as Orbax reads them, since importing Orbax and jax takes longer than most queries.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from ...data.errors import UserError
from ...data.io.paths import as_path, is_remote
from .run_folder import CHECKPOINTS, PROGRESS, Checkpoint, read_config, read_json, saved_steps

CHECKSUMS = "checksums"
_INDEX = 1  # Orbax's type for a key that is a place in a list


def load_variables(folder: str | os.PathLike, checkpoint: Checkpoint = "best") -> dict[str, Any]:
    """A run's Flax variables as NumPy arrays, whatever devices wrote them. With no validation, best is latest."""
    read_config(folder := as_path(folder))
    if not (steps := saved_steps(folder)):
        raise UserError(f"{folder} has no checkpoint yet")
    if checkpoint not in ("best", "latest", *steps):
        raise UserError(f"checkpoint must be best, latest or one of the steps {steps}, not {checkpoint!r}")
    paths = [folder / CHECKPOINTS / str(step) for step in reversed(steps)]
    path = _best(paths) if checkpoint == "best" else paths[0 if checkpoint == "latest" else ~steps.index(checkpoint)]
    with _naming_damage(path):
        return _read_tree(path / "model", saved_checksums(path).get("model"))


def checksum(arrays: Iterable[Any], numpy: Any = np) -> Any:
    """The sum of their 32-bit words. It needs no order, so devices can each add their own part."""
    sums = [numpy.ravel(each).view(f"u{min(each.dtype.itemsize, 4)}").sum(dtype="u4") for each in arrays]
    return numpy.array(sums, "u4").sum(dtype="u4")


def saved_checksums(checkpoint: Path) -> dict[str, int]:
    """For each item. A checkpoint may have none."""
    return (read_json(checkpoint / "_CHECKPOINT_METADATA").get("custom_metadata") or {}).get(CHECKSUMS, {})


def _best(newest_first: list[Path]) -> Path:
    """The newest knows the best score, so others need not be whole: a kill can leave one half deleted."""
    with _naming_damage(newest_first[0]):
        best = float(read_json(newest_first[0] / PROGRESS)["best_score"])
    scores, faults = {}, []
    for path in newest_first:
        try:
            with _naming_damage(path):
                scores[path] = float(read_json(path / PROGRESS)["score"])
        except UserError as fault:
            faults.append(fault)
    if faults and best not in scores.values():
        raise faults[0]
    return max(scores, key=scores.__getitem__)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"the checkpoint {path} is damaged: {str(error)[:200]}. Delete it to use another of this run's checkpoints"
        ) from error


def _read_tree(path: Path, expected: int | None) -> dict[str, Any]:
    about, context, reading = read_json(path / "_METADATA"), tensorstore.Context(), []
    base = f"{path}/" if is_remote(path) else {"driver": "file", "path": f"{path.resolve()}/"}
    for entry in about["tree_metadata"].values():
        keys, array = (
            [int(part["key"]) if part["key_type"] == _INDEX else part["key"] for part in entry["key_metadata"]],
            None,
        )
        if not entry["value_metadata"]["skip_deserialize"]:
            store = {"driver": "ocdbt", "base": base, "path": ".".join(map(str, keys))}
            spec = {
                "driver": "zarr3" if about["use_zarr3"] else "zarr",
                "kvstore": store,
                "fill_missing_data_reads": False,
            }
            array = tensorstore.open(spec, open=True, read=True, context=context).result().read()
        reading.append((keys, array))
    if expected not in (None, checksum(array.result() for _, array in reading if array is not None)):
        raise ValueError("it fails its checksum")
    tree: dict[Any, Any] = {}
    for (*parents, name), array in reading:
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = {} if array is None else array.result()
    return _with_lists(tree)


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    return (
        [_with_lists(tree[index]) for index in sorted(tree)]
        if 0 in tree
        else {key: _with_lists(part) for key, part in tree.items()}
    )
