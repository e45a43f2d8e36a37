"""Moving a batch to wherever a model's parameters are, and its results back. On one device there is nothing to do."""

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree
from numpy.typing import ArrayLike, DTypeLike

from ..formats.huggingface.files import release
from ..kernels.devices import row_axes, row_parts

_CPU_MEMORY = 16 * 10**9  # bytes. A CPU is no faster with more in use at once.


def device_memory() -> int:
    """Bytes that JAX may use on each device. A CPU counts for no more than a small accelerator."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return min(psutil.virtual_memory().total, _CPU_MEMORY)


def mesh_holding(params: PyTree) -> Mesh | None:
    """None if they are on the host or on one device."""
    mesh = getattr(getattr(jax.tree.leaves(params)[0], "sharding", None), "mesh", None)
    return None if mesh is None or mesh.size == 1 else mesh


def shard_batch(params: PyTree, batch: PyTree, pad: bool = True) -> PyTree:
    """Split the rows among the devices of `params`, after adding rows of zeros if they do not divide.

    Without `pad`, every device gets the whole of such a batch.
    """
    if (mesh := mesh_holding(params)) is None:
        return batch
    axes, parts = row_axes(mesh), row_parts(mesh)

    def place(rows: np.ndarray) -> jax.Array:
        rows = np.pad(rows, [(0, pad * (-len(rows) % parts))] + [(0, 0)] * (np.ndim(rows) - 1))
        return put(rows, NamedSharding(mesh, PartitionSpec(None if len(rows) % parts else axes)))

    return jax.tree.map(place, batch)


def put(array: ArrayLike, sharding: jax.sharding.Sharding | None, dtype: DTypeLike | None = None) -> jax.Array:
    """An array that every host has. Each device gets a copy of its part, which a step may then donate."""
    whole = np.asarray(array)
    if sharding is None:
        placed = jax.device_put(np.array(whole, dtype))
    else:
        placed = jax.make_array_from_callback(whole.shape, sharding, lambda part: np.array(whole[part], dtype))
    release(array)
    return placed


def to_host(tree: PyTree) -> PyTree:
    """NumPy arrays. With several hosts, all must call it together."""

    def whole(leaf: object) -> object:
        here = not isinstance(leaf, jax.Array) or leaf.is_fully_addressable or leaf.is_fully_replicated
        return leaf if here else multihost_utils.process_allgather(leaf, tiled=True)

    return jax.device_get(jax.tree.map(whole, tree))
