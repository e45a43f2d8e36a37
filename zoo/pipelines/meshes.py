"""From the `mesh` setting to a mesh, and from a parameter's role to its sharding."""

import logging
import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ..configs.checks import SettingError
from ..configs.mesh import MESH_AXES, parse_mesh
from ..kernels.int8 import Int8Matrix
from ..layers.roles import MATRICES, Role, map_with_roles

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
    try:
        sizes = parse_mesh(setting or "data")
    except SettingError as error:
        raise UserError(str(error)) from None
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


def network_shardings(tree: PyTree, mesh: Mesh | AbstractMesh, fully: bool = True) -> PyTree:
    """`tensor` follows `TENSOR_AXES`, and with `fully`, `fsdp` takes the longest other axis that it divides.

    An optimizer's state is split as its parameters are, since its paths end in theirs.
    """

    def sharding(role: Role, leaf: Array | Int8Matrix) -> PyTree:
        shape, ruled = leaf.shape, TENSOR_AXES.get(role)
        spec: list[str | None] = [None] * len(shape)
        # A table whose rows do not divide is split by its columns.
        choices = (ruled, -1) if ruled is not None and shape and mesh.shape["tensor"] > 1 else ()
        if fitting := [axis for axis in choices if shape[axis] % mesh.shape["tensor"] == 0]:
            spec[fitting[0]] = "tensor"
        free = [axis for axis, size in enumerate(shape) if not spec[axis] and size % mesh.shape["fsdp"] == 0]
        if fully and free and mesh.shape["fsdp"] > 1:
            spec[max(free, key=shape.__getitem__)] = "fsdp"
        if isinstance(leaf, Int8Matrix):  # Its values are transposed, and its scales are small.
            whole = jax.tree.map(lambda _: NamedSharding(mesh, PartitionSpec()), leaf)
            return whole.replace(values=NamedSharding(mesh, PartitionSpec(*reversed(spec))))
        return NamedSharding(mesh, PartitionSpec(*spec))

    return map_with_roles(sharding, tree)


def mesh_for(params: PyTree, setting: str) -> Mesh:
    """A mesh of all devices, for running a model."""
    check_fit(params, mesh := make_mesh(setting, jax.devices()))
    return mesh


def check_fit(params: PyTree, mesh: Mesh) -> None:
    """Refuse an axis that splits nothing, and warn of one that leaves most of the model replicated."""
    leaves, shardings = jax.tree.leaves(params), jax.tree.leaves(network_shardings(params, mesh))
    for axis in (axis for axis in ("fsdp", "tensor") if mesh.shape[axis] > 1):
        split = sum(
            math.prod(leaf.shape) for leaf, sharding in zip(leaves, shardings, strict=True) if axis in sharding.spec
        )
        problem = f"--mesh has {axis}={mesh.shape[axis]}, which divides the sizes of"
        if not split:
            raise UserError(f"{problem} none of this model's parameters")
        if (share := split / sum(math.prod(leaf.shape) for leaf in leaves)) < 0.5:
            log.warning(f"{problem} only {share:.0%} of this model's parameters. Each device holds all of the rest")
