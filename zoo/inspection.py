"""Every layer's states and attention weights, from any model."""

from collections import OrderedDict
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, PyTree

from .layers.attention import Attention
from .layers.basic import Dropout
from .layers.embeddings import CharacterCNN
from .layers.recurrent import Bidirectional, RecurrentBase
from .layers.recurrent_text import Readout
from .layers.transformer import TransformerLayer
from .models.bert import Bert
from .models.gpt2 import GPT2
from .models.llama import Llama
from .models.modernbert import ModernBert
from .models.resnet import Block

# These count as one layer each, so the modules inside them are not listed.
_WHOLE_LAYERS = TransformerLayer, RecurrentBase, Bidirectional, Attention, Readout, CharacterCNN, Block


class Layers[Arrays](NamedTuple):
    """Two stacked arrays for BERT, GPT-2 and Llama. For any other model, two dicts by layer name."""

    states: Arrays
    """Stacked as (layers + 1, batch, length, dim): the embeddings, and then each layer's output."""
    weights: Arrays
    """Stacked as (layers, batch, heads, queries, keys)."""


@partial(jax.jit, static_argnums=0)
def all_layers(module: nn.Module, params: PyTree, *inputs: PyTree) -> Layers[Array] | Layers[dict[str, Array]]:
    """`inputs` are those of `module.apply`. It is pure, so it can be differentiated.

    A layer's name is its path among the parameters, such as `encoder_0`. Its second call is named `encoder_0#2`.
    The model's own result is `output`. Any array that a module sows into `intermediates` is listed too.
    """
    states, weights = _named_layers(module, params, inputs)
    if not isinstance(module, Bert | GPT2 | Llama):
        return Layers(states, weights)
    names = ["embeddings", *(f"layers_{index}" for index in range(module.config.layers))]
    if isinstance(module, GPT2 | Llama | ModernBert):  # As in transformers, the last states follow the final norm.
        names[-1] = "norm"
    return Layers(jnp.stack([states[name].astype(jnp.float32) for name in names]), jnp.stack(list(weights.values())))


def inspect_row(module: nn.Module, params: PyTree, *row: PyTree) -> list[np.ndarray]:
    """The stacked states and weights of one example, with no batch axis."""
    return [part[:, 0] for part in jax.device_get(all_layers(module, params, *(jnp.array([each]) for each in row)))]


def _named_layers(module: nn.Module, params: PyTree, inputs: PyTree) -> Layers[dict[str, Array]]:
    _, sown = module.apply({"params": params}, *inputs, capture_intermediates=_is_layer, mutable="intermediates")
    layers = Layers[dict[str, Array]](OrderedDict(), OrderedDict())  # `jit` would sort a plain dict.
    for (*path, kind), calls in flatten_dict(sown["intermediates"]).items():
        is_weights = kind in ("weights", "attention_weights")
        name = "/".join(path if is_weights or kind == "__call__" else [*path, kind]) or "output"
        for count, result in enumerate(calls, 1):
            # A layer that also returns its cache or its last state has its outputs first.
            for array in jax.tree.leaves(result)[:1]:
                (layers.weights if is_weights else layers.states)[name if count == 1 else f"{name}#{count}"] = array
    return layers


def _is_layer(module: nn.Module, method: str) -> bool:
    parent = module.parent
    while isinstance(parent, nn.Module) and not isinstance(parent, _WHOLE_LAYERS):
        parent = parent.parent
    return method == "__call__" and not isinstance(parent, nn.Module) and not isinstance(module, Dropout | nn.Dropout)
