"""Low-rank adapters (Hu et al. 2021), kept outside the models: a frozen matrix W acts as W + A B.

An adapted model's variables are `frozen`, its own parameters, and `params`: the adapters and the task's head.
"""

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree

from .layers.roles import MASKED_LM_HEAD, TASK_HEADS, Role, role_of


def add_adapters(params: PyTree, rank: int, key: PRNGKeyArray, word_head: bool = True) -> dict[str, PyTree]:
    """Adapters for the attention's queries and values. At first they leave the model's outputs unchanged."""
    trained: dict[tuple[str, ...], Array] = {}
    frozen: dict[tuple[str, ...], Array] = {}
    for index, (path, leaf) in enumerate(flatten_dict(params).items()):
        (trained if path[0] in TASK_HEADS + MASKED_LM_HEAD * word_head else frozen)[path] = leaf
        if role_of("/".join(path)) in (Role.QUERY, Role.VALUE):
            rows, columns = leaf.shape
            trained[*path[:-1], "down"] = jax.random.normal(jax.random.fold_in(key, index), (rows, rank)) * rows**-0.5
            trained[*path[:-1], "up"] = jnp.zeros((rank, columns))
    return {"params": unflatten_dict(trained), "frozen": unflatten_dict(frozen)}


def merged(variables: dict[str, PyTree]) -> PyTree:
    """Plain parameters, whether or not there are adapters."""
    if "frozen" not in variables:
        return variables["params"]
    flat = flatten_dict(variables["frozen"]) | flatten_dict(variables["params"])
    for *place, _ in [path for path in flat if path[-1] == "up"]:
        change = jnp.matmul(flat.pop((*place, "down")), flat.pop((*place, "up")), precision="highest")
        flat[*place, "kernel"] = flat[*place, "kernel"] + change
    return unflatten_dict(flat)
