"""From the `mesh` setting to a mesh, and from a parameter's role to its sharding."""

import logging
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from ...data.batching.shares import Share
from ...data.errors import UserError
from ...zoo.kernels.gathering import SHARDS, Sharded
from ...zoo.layers.roles import MATRICES, Role, map_with_roles
from ...zoo.pipelines.network import Network
from ...zoo.pipelines.placement import put
from ..recipes.base import MESH_AXES, parse_mesh

log = logging.getLogger("lexax")

# The axis that `tensor` splits. Splitting one layer's outputs and the next one's inputs leaves a single sum between
# devices for the pair (Shoeybi et al. 2019). Parameters with other roles are replicated.
TENSOR_AXES = (
    dict.fromkeys(MATRICES | {Role.WIDE_BIAS}, -1)
    | dict.fromkeys([Role.ATTENTION_OUTPUT, Role.FEED_FORWARD_OUTPUT], 0)
    | dict.fromkeys([Role.TOKEN_EMBEDDING, Role.STATIC_EMBEDDING], 0)
)


def make_mesh(setting: str | None, devices: Sequence[jax.Device]) -> Mesh:
    """Devices that the setting leaves over go to its axis with no size, or else to `data`."""
    sizes = parse_mesh(setting or "data")
    if None not in sizes.values():
        sizes.setdefault("data", None)
    fixed = math.prod(size or 1 for size in sizes.values())
    shape = [sizes.get(axis, 1) or len(devices) // fixed for axis in MESH_AXES]
    if math.prod(shape) != len(devices):
        needed = f"a multiple of {fixed}" if None in sizes.values() else fixed
        raise UserError(f"--mesh {setting} needs {needed} devices, and there are {len(devices)}")
    # On a TPU, neighbours on the mesh should be neighbours on its links.
    linked = devices[0].platform == "tpu" and len(devices) == jax.device_count()
    grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True) if linked else devices
    return Mesh(np.reshape(grid, shape), MESH_AXES, axis_types=(AxisType.Auto,) * len(shape))


def describe(mesh: Mesh) -> str:
    axes = ",".join(f"{axis}={size}" for axis, size in mesh.shape.items() if size > 1)
    hosts = f" of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}{hosts}" + (f", as {axes}" if axes else "")


def own_share(mesh: Mesh) -> Share:
    by_part = mesh.devices.reshape(-1, mesh.shape["tensor"])
    parts = tuple(part for part, devices in enumerate(by_part) if set(devices) & set(mesh.local_devices))
    return Share() if len(parts) == len(by_part) else Share(parts, len(by_part))


def network_shardings(tree: PyTree, mesh: Mesh | AbstractMesh, fully: bool = True) -> PyTree:
    """`tensor` follows `TENSOR_AXES`, and with `fully`, `fsdp` takes the longest other axis that it divides.

    An optimizer's state is split as its parameters are, since its paths end in theirs.
    """

    def sharding(role: Role, leaf: Array) -> NamedSharding:
        shape, ruled = leaf.shape, TENSOR_AXES.get(role)
        spec: list[str | None] = [None] * len(shape)
        # A table whose rows do not divide is split by its columns.
        choices = (ruled, -1) if ruled is not None and shape and mesh.shape["tensor"] > 1 else ()
        if fitting := [axis for axis in choices if shape[axis] % mesh.shape["tensor"] == 0]:
            spec[fitting[0]] = "tensor"
        free = [axis for axis, size in enumerate(shape) if not spec[axis] and size % mesh.shape["fsdp"] == 0]
        if fully and free and mesh.shape["fsdp"] > 1:
            spec[max(free, key=shape.__getitem__)] = "fsdp"
        return NamedSharding(mesh, PartitionSpec(*spec))

    return map_with_roles(sharding, tree)


def step_variables(params: PyTree) -> dict[str, PyTree]:
    """The variables that a loss reads, under the mesh that is set.

    Under `fsdp`, lexax's layers read the shards, and gather their own weights as they run. `params` are gathered at the
    start for any other layer, since XLA might otherwise move the activations to the weights. XLA drops unused gathers.
    """
    if (mesh := jax.sharding.get_abstract_mesh()).shape.get("fsdp", 1) == 1:
        return {"params": params}
    stored, used = network_shardings(params, mesh), network_shardings(params, mesh, fully=False)
    shards = jax.tree.map(Sharded, params, stored, used)
    return {"params": jax.lax.with_sharding_constraint(params, used), SHARDS: shards}


def table_shardings(tree: PyTree, mesh: Mesh) -> PyTree:
    """Word tables are split by their columns. Rows then stay where they are, and only scores pass between devices."""
    parts = mesh.shape["fsdp"] * mesh.shape["tensor"]

    def sharding(leaf: Array) -> NamedSharding:
        if leaf.ndim == 2 and leaf.shape[1] % parts:
            raise UserError(f"vectors of {leaf.shape[1]} numbers (--model.dim) do not divide among {parts} devices")
        return NamedSharding(mesh, PartitionSpec(None, ("fsdp", "tensor")) if leaf.ndim == 2 else PartitionSpec())

    return jax.tree.map(sharding, tree)


def check_fit(params: PyTree, mesh: Mesh) -> None:
    """Refuse an axis that splits nothing, and warn of one that leaves most of the model replicated."""
    leaves, shardings = jax.tree.leaves(params), jax.tree.leaves(network_shardings(params, mesh))
    for axis in (axis for axis in ("fsdp", "tensor") if mesh.shape[axis] > 1):
        split = sum(leaf.size for leaf, sharding in zip(leaves, shardings, strict=True) if axis in sharding.spec)
        problem = f"--mesh has {axis}={mesh.shape[axis]}, which divides the sizes of"
        if not split:
            raise UserError(f"{problem} none of this model's parameters")
        if (share := split / sum(leaf.size for leaf in leaves)) < 0.5:
            log.warning(f"{problem} only {share:.0%} of this model's parameters. Each device holds all of the rest")


def shard[Model](model: Model, mesh: str = "data") -> Model:
    """Put a loaded network on all devices, and return it. They then share each batch, and under `tensor` each layer."""
    if not isinstance(model, Network):
        raise UserError(f"--mesh is for networks, and this is a {type(model).__name__} model")
    grid = make_mesh(mesh, jax.devices())
    check_fit(model.params, grid)
    model.params = jax.tree.map(put, model.params, network_shardings(model.params, grid, fully=False))
    return model
