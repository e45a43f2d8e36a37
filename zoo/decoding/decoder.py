"""What a search needs from a model, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree


@dataclass(frozen=True)
class Decoder:
    """A model as a token-by-token process. Every leaf of the context and of the carry leads with the batch axis."""

    start: Callable[[PyTree, Any], tuple[PyTree, PyTree]]
    """`(params, inputs) -> (context, carry)`. The context stays fixed; the carry changes with each token."""
    advance: Callable[[PyTree, PyTree, PyTree, Array], tuple[Array, PyTree]]
    """`(params, context, carry, tokens) -> (logits, carry)`."""
    steps: int
    """The most tokens that the carry has room for."""
    start_token: int
    end_token: int


class Hypotheses(NamedTuple):
    """For each input, its outputs from best to worst. Where there are too few, the rest score minus infinity."""

    tokens: Int[Array, "batch n steps"]
    """Zeros follow the end token. An output that reached its limit has no end token."""
    lengths: Int[Array, "batch n"]
    """The end token counts."""
    scores: Float[Array, "batch n"]
    """Log-probabilities, which beam search divides by its length penalty."""


def decoder_of(module: nn.Module, steps: int, start_token: int, end_token: int) -> Decoder:
    """The Decoder of a module with methods `start(inputs, steps)` and `advance(context, carry, tokens)`."""

    def start(params: PyTree, inputs: Any) -> Any:
        return module.apply({"params": params}, inputs, steps, method="start")

    def advance(params: PyTree, context: PyTree, carry: PyTree, tokens: Array) -> tuple[Array, PyTree]:
        logits, carry = module.apply({"params": params}, context, carry, tokens, method="advance")
        # Label smoothing gives padding and the start symbol some probability, but neither is ever an output.
        token = jnp.arange(logits.shape[-1])
        return jnp.where((token == 0) | (token == start_token), -jnp.inf, logits), carry

    return Decoder(start, advance, steps, start_token, end_token)


def row_limits(decoder: Decoder, limits: Int[Array, " batch"] | None, batch: int) -> Int[Array, " batch"]:
    return jnp.full(batch, decoder.steps) if limits is None else jnp.minimum(limits, decoder.steps)
