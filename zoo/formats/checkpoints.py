"""Reading a run's Orbax checkpoints. The item `model` holds the Flax variables to use.

Importing Orbax and jax takes longer than most queries. So a plain dict of arrays is read directly with TensorStore, and
verified against the checksum in lexax's own record. Orbax reads everything else, and every checkpoint without a record.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import tensorstore

from ...data.errors import UserError
from ...data.io.paths import as_path, is_remote
from ...data.types import Json, PathLike
from .run_folder import CHECKPOINTS, RECORD, Checkpoint, orbax_path, read_config, read_json, saved_steps

if TYPE_CHECKING:
    from jaxtyping import Array, PyTree

CHECKSUMS, PLAIN = "checksums", "plain"  # keys of the record


def load_variables(folder: PathLike, checkpoint: Checkpoint = "best") -> "dict[str, PyTree]":
    """A run's Flax variables as NumPy arrays, whatever devices wrote them. With no validation, best means latest."""
    return read_checkpoint(find_checkpoint(folder, checkpoint))[0]


def find_checkpoint(folder: PathLike, checkpoint: Checkpoint) -> Path:
    read_config(folder := as_path(folder))
    if not (steps := saved_steps(folder)):
        raise UserError(f"{folder} has no checkpoint yet")
    if checkpoint not in ("best", "latest", *steps):
        raise UserError(f"checkpoint must be best, latest or one of the steps {steps}, not {checkpoint!r}")
    paths = [folder / CHECKPOINTS / str(step) for step in reversed(steps)]
    return _best(paths) if checkpoint == "best" else paths[0 if checkpoint == "latest" else ~steps.index(checkpoint)]


def read_checkpoint(path: Path) -> "tuple[dict[str, PyTree], dict[str, Json] | None]":
    """Its variables, and its calibration if it has one."""
    with _naming_damage(path):
        expected, record = saved_checksums(path).get("model"), read_json(path / RECORD)
        if record.get(PLAIN):
            with suppress(ValueError):  # Orbax may have changed its layout. If not, it finds the same damage.
                return _read_with_tensorstore(path / "model", expected), record.get("calibration")
        return _read_with_orbax(path / "model", expected), record.get("calibration")


def is_plain(tree: object) -> bool:
    """Whether the stored array names, which are paths joined by dots, are enough to rebuild `tree`."""
    return (
        isinstance(tree, dict)
        and bool(tree)
        and all(isinstance(key, str) and key and "." not in key for key in tree)
        and all(is_plain(value) or hasattr(value, "__array__") for value in tree.values())
    )


def checksum(arrays: "Iterable[np.ndarray | Array]", numpy: ModuleType = np) -> "np.ndarray | Array":
    """The sum of their 32-bit words. Order does not matter, so each device can add up its own shard."""
    sums = [numpy.ravel(each).view(f"u{min(each.dtype.itemsize, 4)}").sum(dtype="u4") for each in arrays]
    return numpy.array(sums, "u4").sum(dtype="u4")


def saved_checksums(checkpoint: Path) -> dict[str, int]:
    """The checksum of each item. lexax 0.4 kept them in Orbax's custom metadata, and 0.3 kept none."""
    if CHECKSUMS in (record := read_json(checkpoint / RECORD)):
        return record[CHECKSUMS]
    from orbax.checkpoint.metadata import get_step_metadata

    return (get_step_metadata(checkpoint).custom_metadata or {}).get(CHECKSUMS, {})


def _best(newest_first: list[Path]) -> Path:
    """The newest record has the best score, so a checkpoint that a kill left half deleted can be skipped."""
    with _naming_damage(newest_first[0]):
        best = float(read_json(newest_first[0] / RECORD)["best_score"])
    scores, faults = {}, []
    for path in newest_first:
        try:
            with _naming_damage(path):
                scores[path] = float(read_json(path / RECORD)["score"])
        except UserError as fault:
            faults.append(fault)
    if faults and best not in scores.values():
        raise faults[0]
    return max(scores, key=scores.__getitem__)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore report damage through many types.
        raise UserError(
            f"the checkpoint {path} is damaged: {str(error)[:200]}. Delete it to use another of this run's checkpoints"
        ) from error


def _open_store(path: Path) -> tuple[tensorstore.KvStore, set[str]]:
    """An item's OCDBT store, and the names of the zarr arrays in it."""
    base = f"{path}/" if is_remote(path) else {"driver": "file", "path": f"{path.resolve()}/"}
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
    keys = [key.decode().rpartition("/") for key in store.list().result()]
    return store, {name for name, _, file in keys if file in (".zarray", "zarr.json")}


def _read_with_tensorstore(path: Path, expected: int | None) -> "dict[str, PyTree]":
    store, names = _open_store(path)
    spec = {"driver": "zarr", "fill_missing_data_reads": False}
    opening = {name: tensorstore.open(spec, kvstore=store / f"{name}/", open=True, read=True) for name in sorted(names)}
    reading = {name: array.result().read() for name, array in opening.items()}
    if not names or expected != checksum(array.result() for array in reading.values()):
        raise ValueError("it fails its checksum")
    tree: dict[str, PyTree] = {}
    for name, array in reading.items():
        *parents, last = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = array.result()
    return tree


def _read_with_orbax(path: Path, expected: int | None) -> "dict[str, PyTree]":
    import jax
    import orbax.checkpoint as ocp
    from etils import epath

    # A handler, unlike a checkpointer, does not wait for other hosts.
    handler, folder = ocp.PyTreeCheckpointHandler(), epath.Path(orbax_path(path))
    _, names = _open_store(path)
    arrays = handler.metadata(folder).tree if names else {}
    # A name like `../x` would make Orbax read outside the run.
    if not names or {array.name for array in jax.tree.leaves(arrays)} != names:
        raise ValueError("arrays are missing")
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), arrays)
    tree = handler.restore(folder, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
    if expected not in (None, checksum(jax.tree.leaves(tree))):
        raise ValueError("it fails its checksum")
    return tree
