"""The loss of a decoder's output layer: exact, or over a few of a large vocabulary's tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...data.batching.sub_vocabularies import with_sub_vocabularies
from ...data.errors import UserError
from ...data.examples.encoding import count_tokens
from ...zoo.kernels.cross_entropy import summed_cross_entropy
from ...zoo.kernels.sampled_softmax import draw_candidates, partial_cross_entropy, sampled_cross_entropy
from ...zoo.layers.basic import batch_key
from ..engine.job import Batch
from ..recipes.text import TextRecipe

OutputLoss = Callable[[Any, Array, Array, Array, Batch], Array]
"""`(bound module, features, labels, scored, batch) -> the sum of the scored positions' losses`."""


def exact_loss(
    model: Any, features: Array, labels: Array, scored: Array, batch: Batch, smoothing: float = 0.0
) -> Array:
    return summed_cross_entropy(features, model.output_embedding, labels, scored, smoothing, model.dtype)


def choose_softmax(
    recipe: TextRecipe, module: Any, tokens: np.ndarray, batches: Any, fields: Sequence[str], smoothing: float = 0.0
) -> tuple[OutputLoss, Callable[..., Batch]]:
    """The training loss, and the batches with what it needs. `tokens` are all the labels, found in `fields`."""
    kind, size, vocab_size = recipe.softmax.kind, recipe.softmax.candidates, module.vocab_size
    if kind == "exact" or size >= vocab_size:
        return partial(exact_loss, smoothing=smoothing), batches
    counts = count_tokens(tokens, vocab_size) + 0.5
    # Flatter than the frequencies, so that the commonest tokens do not take most of the draws.
    proposal = (counts**0.75 / (counts**0.75).sum()).astype(np.float32)
    cumulative = proposal.cumsum(dtype=float).astype(np.float32)

    def sampled(model: Any, features: Array, labels: Array, scored: Array, batch: Batch) -> Array:
        key = model.make_rng("params") if model.is_initializing() else batch_key(model)
        candidates, table = draw_candidates(key, cumulative, size), model.output_embedding
        losses = sampled_cross_entropy(features, table, labels, candidates, proposal, smoothing, model.dtype)
        return jnp.where(scored, losses, 0).sum()

    def bucketed(model: Any, features: Array, labels: Array, scored: Array, batch: Batch) -> Array:
        vocabulary, steps = batch["vocabulary"][0], batch["part_steps"][0]
        expected = jnp.asarray(counts * len(fields) / batches.steps_per_epoch, jnp.float32)[vocabulary] * steps
        # A rare token is in few parts, so it is weighted up where it is, or the exact softmax would overrate it.
        weights = jnp.where(vocabulary < 0, 0, -1 / jnp.expm1(-expected))
        table = model.output_embedding
        losses = partial_cross_entropy(features, table, labels, vocabulary, weights, smoothing, model.dtype)
        return jnp.where(scored, losses, 0).sum()

    if kind == "sampled":
        return sampled, batches
    longest = module.config.context if hasattr(module.config, "context") else module.config.max_length
    if size < (labels := max(recipe.batch_tokens or 0, longest) * len(fields)):
        raise UserError(f"a part must hold at least one batch's tokens: raise --softmax.candidates to {labels}")
    return bucketed, with_sub_vocabularies(batches, fields, size, batches.steps_per_epoch)
