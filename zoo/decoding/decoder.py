"""What a search needs from a model, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Bool, Float, Int, PyTree


@dataclass(frozen=True)
class Decoder:
    """A model as a token-by-token process. Every leaf of the context and of the carry leads with the batch axis."""

    start: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
    """`(params, inputs) -> (context, carry)`. The context stays fixed; the carry changes with each token."""
    advance: Callable[[PyTree, PyTree, PyTree, Array], tuple[Array, PyTree]]
    """`(params, context, carry, tokens) -> (logits, carry)`."""
    steps: int
    """The most tokens that the carry has room for."""
    start_token: int | Int[Array, " batch"]
    """What `advance` is given first. For a language model, it is each prompt's last token."""
    end_token: int | Sequence[int]
    """One id or several. Any of them ends an output."""
    attend: Callable[[PyTree, PyTree, PyTree, Array], tuple[Array, PyTree, Array]] | None = None
    """`advance`, also giving the attention to the source, of shape (batch, source)."""
    padding_token: int = 0
    """What fills an output after its end."""

    def is_end(self, tokens: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (tokens[..., None] == jnp.ravel(jnp.asarray(self.end_token))).any(-1)


class Hypotheses(NamedTuple):
    """For each input, its outputs from best to worst. Where there are too few, the rest score minus infinity."""

    tokens: Int[Array, "batch n steps"]
    """Padding follows the end token. An output that reached its limit has no end token."""
    lengths: Int[Array, "batch n"]
    """The end token counts."""
    scores: Float[Array, "batch n"]
    """Log-probabilities, which beam search divides by its length penalty."""


def decoder_of(
    module: nn.Module,
    steps: int,
    start_token: int | Int[Array, " batch"],
    end_token: int | Sequence[int],
    suppressed: Sequence[int] | None = None,
    padding_token: int = 0,
) -> Decoder:
    """The Decoder of a module with methods `start(inputs, steps)` and `advance(context, carry, tokens)`.

    `suppressed` tokens are never generated. By default they are padding and a start token that all rows share, because
    label smoothing gives those some probability. The default never includes an end token.
    """
    if suppressed is None:
        special = [padding_token, start_token] if np.ndim(start_token) == 0 else [padding_token]
        suppressed = np.setdiff1d(np.array(special), end_token).tolist()
    suppressed_ids = np.array(suppressed)

    def allowed(logits: Array) -> Array:
        return jnp.where(np.isin(np.arange(logits.shape[-1]), suppressed_ids), -jnp.inf, logits)

    def start(params: PyTree, inputs: PyTree) -> PyTree:
        return module.apply({"params": params}, inputs, steps, method="start")

    def advance(params: PyTree, *arguments: PyTree) -> tuple[Array, PyTree]:
        logits, carry = module.apply({"params": params}, *arguments, method="advance")
        return allowed(logits), carry

    def attend(params: PyTree, *arguments: PyTree) -> tuple[Array, PyTree, Array]:
        (logits, carry), seen = module.apply({"params": params}, *arguments, method="advance", mutable="intermediates")
        return allowed(logits), carry, source_weights(seen)[-1].mean(1)[:, 0]

    return Decoder(start, advance, steps, start_token, end_token, attend, padding_token)


def source_weights(variables: PyTree) -> list[Float[Array, "batch heads target source"]]:
    """The weights that modules named `source_attention` have sown, from the lowest layer up."""
    sown = {
        path[0]: each[0]
        for path, each in flatten_dict(variables["intermediates"]).items()
        if "source_attention" in path
    }
    return [sown[name] for name in sorted(sown, key=lambda name: (len(name), name))]


def row_limits(decoder: Decoder, limits: Int[Array, " batch"] | None, batch: int) -> Int[Array, " batch"]:
    return jnp.full(batch, decoder.steps) if limits is None else jnp.minimum(limits, decoder.steps)
