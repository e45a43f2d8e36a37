"""Classification and regression with the text CNN."""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from ...data.batching.batches import Batches
from ...data.errors import UserError
from ...data.examples.encoding import encode_lines
from ...data.tokenizers.learned import UNKNOWN, Tokenizer
from ...data.types import Source
from ...zoo.configs.text_cnn import TextCNNConfig
from ...zoo.kernels.dropout import dropout
from ...zoo.layers.basic import batch_key
from ...zoo.pipelines.phrase_classifier import PhraseClassifier, prepend_start
from ...zoo.vectors.words import WordVectors
from ..engine.job import Batch, Job
from ..recipes.labels import TextCNNRecipe
from .initialization.pretrained import inherit_settings
from .initialization.starting_point import starting_point
from .parts.labels import LabelledSplits
from .parts.plan import TrainingPlan


def prepare(recipe: TextCNNRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    splits = LabelledSplits(recipe, data, valid, resumed)
    text, *others = splits.train.parts
    if others:
        raise UserError(f"{text.name} holds pairs, which bert-classify takes; or choose one text with --fields")
    fit = partial(_fit_to_vectors, recipe)
    start = starting_point(
        recipe, [text], resumed, Tokenizer, fit_to_vectors=fit, reuse_head=splits.reuse_head, classes=splits.classes
    )
    module, tokenizer = start.eval_module, start.tokenizer
    tokens = prepend_start(encode_lines(text, tokenizer), module.config.max_length, "examples")
    splits.report_blanks(tokens.lengths == 1)
    plan = TrainingPlan(start, len(tokens.values))
    batches = Batches(
        {"tokens": tokens},
        plan.batch_tokens,
        examples=splits.examples,
        # A convolution costs no more in a wide row, so one wide shape serves most texts.
        narrowest=max(16, plan.batch_tokens // 8),
        values={"label": splits.targets},
        **plan.batch_options,
    )

    def loss(model: nn.Module, batch: Batch, train: bool) -> tuple[Array, Array]:
        tokens, segments = batch["tokens"], batch["tokens_segments"]
        if train and recipe.word_dropout:
            kept = dropout(jnp.ones(tokens.shape), recipe.word_dropout, batch_key(model)) > 0
            tokens = jnp.where(kept | (tokens <= tokenizer.end), tokens, UNKNOWN)
        logits = model.class_logits(tokens, segments, train)
        return splits.loss(jnp.take_along_axis(logits, jnp.maximum(segments - 1, 0)[..., None], axis=1), batch)

    pipeline = partial(PhraseClassifier, module, tokenizer=tokenizer, labels=splits.labels)
    return splits.job(plan, loss, batches, pipeline, samples=1000, quoted=1_000_000)


def _fit_to_vectors(
    recipe: TextCNNRecipe, tokenizer: Tokenizer, vectors: WordVectors
) -> tuple[TextCNNConfig, Tokenizer]:
    if recipe.model.embedding == "one-hot":
        raise UserError("one-hot embeddings cannot start from the word vectors in --init")
    if recipe.vocab.kind == "word":  # A pretrained vector helps even for a word that is not in the training data.
        tokenizer = tokenizer.with_words(vectors.index_to_key, recipe.vocab.size)
    return inherit_settings(recipe.model, dim=vectors.vector_size), tokenizer
