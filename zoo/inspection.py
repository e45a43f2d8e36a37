"""Every layer's states and attention weights, from BERT or GPT-2."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..data.errors import UserError


class Layers(NamedTuple):
    states: Float[Array, "layers_and_one batch length dim"]
    """The embeddings, and then each layer's output."""
    weights: Float[Array, "layers batch heads length length"]


class Inspection(NamedTuple):
    """`Layers` for one text, with no batch axis."""

    tokens: list[str]
    states: Any
    weights: Any


@partial(jax.jit, static_argnums=0)
def all_layers(module: Any, params: PyTree, *inputs: Any) -> Layers:
    """`inputs` are those of `module.apply`. It is pure, so it can be differentiated."""
    if not hasattr(module.config, "variant"):
        raise UserError(
            f"all_layers is for BERT and GPT-2. Apply a {type(module).__name__} with mutable='intermediates'"
        )
    seen = module.apply({"params": params}, *inputs, mutable="intermediates")[1]["intermediates"]
    weights = [seen[f"layers_{index}"]["self_attention"]["weights"][0] for index in range(module.config.layers)]
    return Layers(jnp.stack(seen["states"]), jnp.stack(weights))


def inspect_row(module: Any, params: PyTree, tokens: list[str], *row: Any) -> Inspection:
    layers = all_layers(module, params, *(jnp.array([each]) for each in row))
    return Inspection(tokens, *(part[:, 0] for part in jax.device_get(layers)))
