"""What kernels need to know of the devices: the type of activations, and how a mesh splits a batch."""

import math

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh
from jax.typing import DTypeLike

ROW_AXES = "data", "fsdp"
"""The axes of a mesh over which a batch's rows are split."""


def activation_type(dtype: DTypeLike) -> jnp.dtype:
    """`dtype` on an accelerator, where memory traffic limits speed. Float32 on a CPU, where casts only cost time."""
    return jnp.dtype(jnp.float32 if jax.default_backend() == "cpu" else dtype)


def as_activations(array: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`array` in the `activation_type`. XLA would skip a cast that is soon undone, and store the wide array."""
    narrow = activation_type(dtype)
    return array if array.dtype == narrow else jax.lax.optimization_barrier(array.astype(narrow))


def mesh_of(array: jax.Array) -> AbstractMesh:
    """The mesh that is set, or else the one that the program's inputs are on. It is empty if there is neither."""
    mesh = jax.sharding.get_abstract_mesh()
    return jax.typeof(array).sharding.mesh if mesh.empty else mesh


def row_axes(mesh: Mesh | AbstractMesh) -> tuple[str, ...]:
    return tuple(axis for axis in ROW_AXES if axis in mesh.shape)


def row_parts(mesh: Mesh | AbstractMesh) -> int:
    return math.prod(mesh.shape[axis] for axis in row_axes(mesh))


def split_rows(rows: jax.Array, microbatches: int, parts: int = 1) -> jax.Array:
    """Add a first axis of microbatches. Rows of zeros are added until each microbatch divides into `parts`.

    Microbatch `i` has rows `i`, `i + microbatches`..., so no rows move between devices.
    """
    rows = jnp.pad(rows, [(0, -len(rows) % (microbatches * parts))] + [(0, 0)] * (rows.ndim - 1))
    return rows.reshape(-1, microbatches, *rows.shape[1:]).swapaxes(0, 1)
