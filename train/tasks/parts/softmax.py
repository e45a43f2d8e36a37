"""The loss of a decoder's output layer: exact, or over a subset of a large vocabulary."""

from collections.abc import Callable, Sequence
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ....data.batching.batches import Batches
from ....data.batching.streams import StreamBatches
from ....data.batching.sub_vocabularies import with_sub_vocabularies
from ....data.errors import UserError
from ....data.examples.encoding import count_tokens
from ....zoo.kernels.cross_entropy import summed_cross_entropy
from ....zoo.kernels.sampled_softmax import draw_candidates, partial_cross_entropy, sampled_cross_entropy
from ....zoo.layers.basic import batch_key
from ...engine.job import Batch
from ...recipes.text import Softmax
from .plan import TrainingPlan

OutputLoss = Callable[[nn.Module, Array, Array, Array, Batch], Array]
"""`(bound module, features, labels, scored, batch) -> the sum of the scored positions' losses`."""


def exact_loss(
    model: nn.Module, features: Array, labels: Array, scored: Array, batch: Batch, smoothing: float = 0.0
) -> Array:
    bias: Array | None = model.get_variable("params", "output_bias")
    return summed_cross_entropy(features, model.output_embedding, labels, scored, smoothing, model.dtype, bias)


def choose_softmax(
    softmax: Softmax,
    plan: TrainingPlan,
    batches: Batches | StreamBatches,
    tokens: np.ndarray,
    fields: Sequence[str],
    max_length: int,
    smoothing: float = 0.0,
) -> tuple[OutputLoss, Callable[..., Batch]]:
    """The training loss, and batches that have what it needs. `tokens` are all labels of the batches' `fields`."""
    kind, size, vocab_size = softmax.kind, softmax.candidates, plan.start.module.vocab_size
    if kind == "exact" or size >= vocab_size:
        return partial(exact_loss, smoothing=smoothing), batches
    counts = count_tokens(tokens, vocab_size) + 0.5
    # Flatter than the frequencies, so that the commonest tokens do not take most of the draws.
    proposal = (counts**0.75 / (counts**0.75).sum()).astype(np.float32)
    cumulative = proposal.cumsum(dtype=float).astype(np.float32)

    def sampled(model: nn.Module, features: Array, labels: Array, scored: Array, batch: Batch) -> Array:
        key = model.make_rng("params") if model.is_initializing() else batch_key(model)
        candidates, table = draw_candidates(key, cumulative, size), model.output_embedding
        losses = sampled_cross_entropy(features, table, labels, candidates, proposal, smoothing, model.dtype)
        return jnp.where(scored, losses, 0).sum()

    def bucketed(model: nn.Module, features: Array, labels: Array, scored: Array, batch: Batch) -> Array:
        vocabulary, steps = batch["vocabulary"][0], batch["part_steps"][0]
        expected = jnp.asarray(counts * len(fields) / batches.steps_per_epoch, jnp.float32)[vocabulary] * steps
        # A rare token is in few partitions, so it is weighted up where it is, or the exact softmax would overrate it.
        weights = jnp.where(vocabulary < 0, 0, -1 / jnp.expm1(-expected))
        table = model.output_embedding
        losses = partial_cross_entropy(features, table, labels, vocabulary, weights, smoothing, model.dtype)
        return jnp.where(scored, losses, 0).sum()

    if kind == "sampled":
        return sampled, batches
    if size < (labels := max(plan.batch_tokens, max_length) * len(fields)):
        raise UserError(f"a partition must hold at least one batch's tokens: raise --softmax.candidates to {labels}")
    return bucketed, with_sub_vocabularies(batches, fields, size, batches.steps_per_epoch)
