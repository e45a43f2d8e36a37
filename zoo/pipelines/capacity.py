"""Refusing a model that the devices cannot hold, from its shapes alone."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import flax.linen as nn
import jax
import psutil
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import PyTree

from ...data.errors import UserError
from ..abilities import Precision
from ..configs.mesh import MESH_AXES
from .meshes import network_shardings
from .weights import TransformerWriter, inference_types

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_limit() -> int:
    """The bytes of one accelerator; or on a CPU, of the host or of this process's container."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # With no limit, it says "max".
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def require_room_to_run(module: nn.Module, params: PyTree, precision: Precision, mesh: Mesh | None) -> None:
    others: list[Precision] = ["bfloat16", "int8"] if isinstance(module, TransformerWriter) else ["bfloat16"]
    choices = {f"--precision {each}": inference_types(module, params, each) for each in others}
    require_room(f"in {precision}", inference_types(module, params, precision), choices, mesh, "tensor")


def require_room(purpose: str, arrays: PyTree, choices: Mapping[str, PyTree], mesh: Mesh | None, axis: str) -> None:
    """`choices` are other flags, each with the abstract arrays that it would need. `axis` is the one to suggest."""
    limit, on_cpu = memory_limit(), jax.default_backend() == "cpu"
    # A CPU's devices share the host's memory.
    copies = len(mesh.local_devices) if mesh and on_cpu else 1
    if (needed := copies * _bytes_per_device(arrays, mesh)) <= limit:
        return
    sizes = {flags: copies * _bytes_per_device(other, mesh) for flags, other in choices.items()}
    fitting = [f"{flags} ({_gigabytes(size)})" for flags, size in sizes.items() if size <= limit]
    for count in () if on_cpu else (2**power for power in range(1, 11)):
        split = AbstractMesh(tuple(count if name == axis else 1 for name in MESH_AXES), MESH_AXES)
        if (size := _bytes_per_device(arrays, split)) <= limit:
            fitting.append(f"{count} devices with --mesh {axis}={count} ({_gigabytes(size)} on each)")
            break
    place = "this machine has" if on_cpu else "each device has"
    advice = f"It would fit with {', or with '.join(fitting)}"
    if not fitting:
        least, flags = min([(needed, "these settings"), *((size, flags) for flags, size in sizes.items())])
        advice = f"The least that it needs is {_gigabytes(least)}, with {flags}"
    raise UserError(f"it needs at least {_gigabytes(needed)} {purpose}, and {place} {_gigabytes(limit)}. {advice}")


def _bytes_per_device(arrays: PyTree, mesh: Mesh | AbstractMesh | None) -> int:
    leaves = jax.tree.leaves(arrays)
    shapes = [leaf.shape for leaf in leaves]
    if mesh is not None:
        shardings = jax.tree.leaves(network_shardings(arrays, mesh))
        shapes = [sharding.shard_shape(shape) for sharding, shape in zip(shardings, shapes, strict=True)]
    return sum(math.prod(shape) * leaf.dtype.itemsize for shape, leaf in zip(shapes, leaves, strict=True))


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
