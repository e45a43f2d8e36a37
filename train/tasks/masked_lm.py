"""BERT pretraining: masked language modelling, and optionally next-sentence prediction."""

from pathlib import Path

import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ...data.examples.masking import MaskedBatches
from ...data.tokenizers.bert import BertTokenizer
from ...data.types import Source
from ...zoo.kernels.cross_entropy import summed_cross_entropy
from ...zoo.kernels.devices import as_activations
from ...zoo.kernels.matmul import matmul
from ...zoo.models.bert import Bert
from ..engine.dense import LossOutput, mean_metrics
from ..engine.job import Batch, Job
from ..recipes.pretrained import BertRecipe
from .language_modelling import read_streams
from .parts.plan import TrainingPlan


def masked_loss(model: Bert, batch: Batch, train: bool) -> tuple[Array, Array]:
    """Summed over masked tokens. A row's next-sentence loss is weighted by its number of masked tokens."""
    (states, features), scored, table = _encode(model, batch, train), batch["scored"], model.output_embedding
    total = summed_cross_entropy(features, table, batch["target"], scored, dtype=model.dtype, bias=model.words_bias)
    if "unrelated" in batch:
        logits = model.next_sentence_logits(states[:, 0])
        total += (optax.softmax_cross_entropy_with_integer_labels(logits, batch["unrelated"]) * scored.sum(1)).sum()
    return total, scored.sum()


def _encode(model: Bert, batch: Batch, train: bool) -> tuple[Array, Array]:
    """All the states, and the features at the masked positions. Only those get logits."""
    states = model.encode(batch["tokens"], batch["segments"].sum(1), batch["types"], train)
    states = as_activations(states, model.dtype)
    return states, model.word_features(jnp.take_along_axis(states, batch["places"][..., None], axis=1))


def masked_metrics(model: Bert, batch: Batch, train: bool) -> LossOutput:
    """The masked-token loss alone, with accuracies."""
    (states, features), scored = _encode(model, batch, train), batch["scored"]
    logits = matmul(features, model.output_embedding.T, bias=model.words_bias)
    metrics = {"accuracy": (((logits.argmax(-1) == batch["target"]) & (scored != 0)).sum(), scored.sum())}
    if "unrelated" in batch:
        right = model.next_sentence_logits(states[:, 0]).argmax(-1) == batch["unrelated"]
        metrics["next_sentence_accuracy"] = (right & scored.any(1)).sum(), scored.any(1).sum()
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["target"])
    return jnp.where(scored, losses, 0).sum(), scored.sum(), metrics


def prepare(recipe: BertRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    start, stream, held_out, digests, samples = read_streams(recipe, data, valid, resumed, BertTokenizer, head="words")
    module, tokenizer = start.eval_module, start.tokenizer
    if recipe.next_sentence and module.config.token_types < 2:
        raise UserError("--next-sentence needs a model with two token types")
    shape = tokenizer, recipe.training_length(module.config.max_length)
    plan = TrainingPlan(start, len(stream))
    batches = MaskedBatches(stream, *shape, plan.batch_tokens, recipe.next_sentence, **plan.batch_options)
    evaluate = mean_metrics(module, masked_metrics)

    def validate(params: PyTree) -> dict[str, float]:
        valid_batches = MaskedBatches(held_out, *shape, 2048, recipe.next_sentence)
        return evaluate({"params": params}, map(valid_batches, range(valid_batches.steps_per_epoch)))

    return plan.job(
        masked_loss,
        batches,
        batches.steps_per_epoch,
        digests=digests,
        validate=validate if len(held_out) > 1 else None,
        samples=samples,
        unit="masked_tokens",
    )
