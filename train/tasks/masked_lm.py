"""BERT's pretraining: masked words, and optionally whether one text follows another."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ...data.examples.masking import MaskedBatches
from ...data.tokenizers.bert import BertTokenizer
from ...zoo.kernels.cross_entropy import summed_cross_entropy
from ...zoo.kernels.devices import as_activations
from ...zoo.kernels.matmul import matmul
from ...zoo.pipelines.placement import shard_batch, to_host
from ..engine.job import Batch, Job
from ..recipes.pretrained import BertRecipe
from .language_modelling import read_streams
from .networks import network_job, resolve_batch_size, row_multiple, training_length


def masked_loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
    """The mean over masked words. Each row's next-sentence loss counts as often as the row has them."""
    (states, features), scored, table = _read(model, batch, train), batch["scored"], model.output_embedding
    total = summed_cross_entropy(features, table, batch["target"], scored, dtype=model.dtype, bias=model.words_bias)
    if "unrelated" in batch:
        logits = model.next_sentence_logits(states[:, 0])
        total += (optax.softmax_cross_entropy_with_integer_labels(logits, batch["unrelated"]) * scored.sum(1)).sum()
    return total, scored.sum()


def _read(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
    """All the states, and the features of the chosen places. No other place gets logits."""
    states = model.encode(batch["tokens"], batch["segments"].sum(1), batch["types"], train)
    states = as_activations(states, model.dtype)
    return states, model.word_features(jnp.take_along_axis(states, batch["places"][..., None], axis=1))


def masked_scorer(module: Any) -> Callable[[PyTree, MaskedBatches], dict[str, float]]:
    def sums(model: Any, batch: Batch) -> dict[str, tuple[Array, Array]]:
        (states, features), scored = _read(model, batch, False), batch["scored"]
        logits = matmul(features, model.output_embedding.T, bias=model.words_bias)
        figures = {
            "loss": (optax.softmax_cross_entropy_with_integer_labels(logits, batch["target"]), scored),
            "accuracy": (logits.argmax(-1) == batch["target"], scored),
        }
        if "unrelated" in batch:
            right = model.next_sentence_logits(states[:, 0]).argmax(-1) == batch["unrelated"]
            figures["next_sentence_accuracy"] = right, scored.any(1)
        return {name: (jnp.where(counts, values, 0).sum(), counts.sum()) for name, (values, counts) in figures.items()}

    apply = jax.jit(nn.apply(sums, module))

    def score(params: PyTree, batches: MaskedBatches) -> dict[str, float]:
        placed = (shard_batch(params, batches(step)) for step in range(batches.steps_per_epoch))
        parts = [to_host(apply({"params": params}, batch)) for batch in placed]
        return {name: float(np.divide(*np.sum([part[name] for part in parts], 0))) for name in parts[0]}

    return score


def prepare(recipe: BertRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    initial, stream, held_out, record = read_streams(recipe, data, valid, resumed, BertTokenizer, head="words")
    exact, tokenizer = initial.exact, initial.tokenizer
    if recipe.next_sentence and exact.config.token_types < 2:
        raise UserError("--next-sentence needs a model with two token types")
    shape = tokenizer, training_length(recipe, exact.config.max_length)
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(stream), resumed)
    batches = MaskedBatches(stream, *shape, batch_tokens, recipe.next_sentence, recipe.seed, row_multiple(recipe))
    score = masked_scorer(exact)

    def validate(params: PyTree) -> dict[str, float]:
        return score(params, MaskedBatches(held_out, *shape, 2048, recipe.next_sentence))

    validating = validate if len(held_out) > 1 else None
    options = {"unit": "masked_tokens", **record}
    return network_job(recipe, initial, masked_loss, batches, batches.steps_per_epoch, validate=validating, **options)
