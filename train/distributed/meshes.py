"""What training adds to a mesh: each host's share of a batch, and the shardings of a step and of word tables."""

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

from ...data.batching.shares import Share
from ...data.errors import UserError
from ...zoo.kernels.gathering import SHARDS, Sharded
from ...zoo.pipelines.meshes import mesh_for, network_shardings
from ...zoo.pipelines.network import Network
from ...zoo.pipelines.weights import put_params


def describe(mesh: Mesh) -> str:
    axes = ",".join(f"{axis}={size}" for axis, size in mesh.shape.items() if size > 1)
    hosts = f" of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}{hosts}" + (f", as {axes}" if axes else "")


def own_share(mesh: Mesh) -> Share:
    by_part = mesh.devices.reshape(-1, mesh.shape["tensor"])
    parts = tuple(part for part, devices in enumerate(by_part) if set(devices) & set(mesh.local_devices))
    return Share() if len(parts) == len(by_part) else Share(parts, len(by_part))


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


def shard[Model](model: Model, mesh: str = "data") -> Model:
    """Put a loaded network on all devices, and return it. They then share each batch, and under `tensor` each layer."""
    if not isinstance(model, Network):
        raise UserError(f"--mesh is for networks, and this is a {type(model).__name__} model")
    model.params = put_params(model.params, mesh_for(model.params, mesh))
    return model
