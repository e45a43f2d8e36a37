"""Running a list of Transformer layers: unrolled, or as a scan that compiles one layer for all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ..kernels.attention import KeyValueCache, attention
from ..kernels.devices import as_activations
from ..kernels.dropout import current_microbatch, in_microbatch
from ..kernels.gathering import SHARDS, Sharded
from .basic import DENSE_OUTPUT, is_recording
from .transformer import Bias, LayerConfig, Memory, Padding, Positions, States, TransformerLayer

type _Outputs = tuple[States, KeyValueCache | None]

REMATERIALIZING = ContextVar("rematerializing", default=False)
"""Whether each layer already keeps nothing but its inputs for the backward pass."""
_shared_layer = ContextVar[Callable[..., _Outputs] | None]("shared_layer", default=None)


def should_scan(layers: int, train: bool) -> bool:
    """A scan compiles faster, but copies all weights at each call. Only a training step is long enough to hide that.

    On a CPU, 12 layers of width 512 compile 3 seconds sooner as a scan, but each step then takes 8% longer.
    """
    return train and layers > 12


def run_layers(
    layers: Sequence[TransformerLayer],
    states: States,
    padding: Padding,
    sources: Sequence[Memory | None] | None = None,
    *,
    positions: Positions | None = None,
    bias: Bias | None = None,
    train: bool = False,
    scan: bool | None = None,
) -> States:
    """The last layer's output. `sources` has one entry for each layer. If `scan` is None, `should_scan` decides.

    Parameter names, outputs, gradients and dropout masks are the same with and without the scan.
    """
    first, memories = layers[0], sources or [None] * len(layers)
    keys = [layer.dropout_keys(sources is not None) if train else {} for layer in layers]
    scan = should_scan(len(layers), train) if scan is None else scan
    alike = all(type(layer) is type(first) and layer.config == first.config for layer in layers)
    if not (scan and alike) or first.is_initializing() or is_recording(first):
        for layer, source, own_keys in zip(layers, memories, keys, strict=True):
            states, _ = _call(layer, states, padding, source, None, positions, bias, own_keys)
        return states

    def run_one(states: States, own: PyTree) -> tuple[States, None]:
        variables, source, own_keys = own
        if SHARDS in variables:
            variables = variables | {"params": _gathered(variables[SHARDS])}
        inputs = states, padding, source, None, positions, bias, own_keys
        return _apply(first.clone(parent=None, name=None), variables, inputs)[0].astype(states.dtype), None

    # Under fsdp only the shards are stacked, so that no device holds the whole stack.
    variables = [{SHARDS: each[SHARDS]} if SHARDS in each else dict(each) for each in (x.variables for x in layers)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *zip(variables, memories, keys, strict=True))
    # Left alone, a scan stores every intermediate array, which for SmolLM2 triples the memory of a step.
    policy = jax.checkpoint_policies.save_only_these_names(DENSE_OUTPUT)
    body = run_one if REMATERIALIZING.get() else jax.checkpoint(run_one, prevent_cse=False, policy=policy)
    return jax.lax.scan(body, as_activations(states, first.config.dtype), stacked)[0]


def run_cached_layers(
    layers: Sequence[TransformerLayer],
    states: States,
    caches: Sequence[KeyValueCache],
    sources: Sequence[Memory | None] | None = None,
    *,
    positions: Positions | None = None,
    bias: Bias | None = None,
) -> tuple[States, list[KeyValueCache]]:
    """For decoding: `states` follow what the caches hold. It also returns the caches with these positions added."""
    extended = []
    for layer, cache, source in zip(layers, caches, sources or [None] * len(layers), strict=True):
        states, longer = _call(layer, states, None, source, cache, positions, bias, {})
        assert longer is not None
        extended.append(longer)
    return states, extended


@contextmanager
def sharing_traces() -> Iterator[None]:
    """Within it, layers with equal settings are traced once. Flax's interceptors could not tell them apart."""
    # A new function has a new cache, so no trace outlives the settings that it was made under.
    before = _shared_layer.set(jax.jit(partial(_apply_new), static_argnums=(0, 1)))
    try:
        yield
    finally:
        _shared_layer.reset(before)


def _call(layer: TransformerLayer, *inputs: PyTree) -> _Outputs:
    shared = _shared_layer.get()
    ours = type(layer) is TransformerLayer and layer.config.attention_fn is attention
    if not (shared and ours) or REMATERIALIZING.get() or layer.is_initializing() or is_recording(layer):
        return layer(*inputs)
    index, microbatches = current_microbatch()
    return shared(layer.config, microbatches, index, dict(layer.variables), inputs)


def _apply_new(config: LayerConfig, microbatches: int, index: Array, variables: PyTree, inputs: PyTree) -> _Outputs:
    with in_microbatch(index, microbatches):
        return _apply(TransformerLayer(config, parent=None), variables, inputs)


def _apply(layer: TransformerLayer, variables: PyTree, inputs: PyTree) -> _Outputs:
    nested = {collection: {"layer": tree} for collection, tree in variables.items()}
    return nn.apply(lambda model: model.layer(*inputs), _Parent(layer, parent=None))(nested)


class _Parent(nn.Module):
    """`--remat` rematerializes the children of a model, so the scanned layer has to be a child too."""

    layer: TransformerLayer


def _gathered(shards: PyTree) -> PyTree:
    return jax.tree.map(lambda shard: shard.gather(jnp.float32), shards, is_leaf=lambda node: isinstance(node, Sharded))
