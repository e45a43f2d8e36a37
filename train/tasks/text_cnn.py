"""From a text to a class or a number, by the phrases that a CNN finds in it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ...data.errors import UserError
from ...data.examples.encoding import encode_lines
from ...data.tokenizers.learned import END, UNKNOWN, Tokenizer
from ...zoo.kernels.dropout import dropout
from ...zoo.layers.basic import batch_key
from ...zoo.pipelines.phrase_classifier import PhraseClassifier, packed, prepend_start
from ...zoo.vectors.words import WordVectors
from ..engine.job import Batch, Job
from ..recipes.labels import TextCNNRecipe
from .initialization.pretrained import adopt
from .labels import LabelledSplits, first_token_loss
from .networks import network_job, resolve_batch_size, row_multiple, starting_point


def prepare(recipe: TextCNNRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    sets = LabelledSplits(recipe, data, valid, resumed)
    text, *others = sets.labelled.parts
    if others:
        raise UserError(f"{text.name} holds pairs, which bert-classify takes; or choose one text with --fields")
    initial = starting_point(recipe, (text,), resumed, extend_vocabulary=_make_room, classes=sets.classes)
    exact, tokenizer = initial.exact, initial.tokenizer
    tokens = prepend_start(encode_lines(text, tokenizer), exact.config.max_length, "examples")
    sets.report_blanks(tokens.lengths == 1)
    order: dict[str, Any] = {"examples": sets.chosen, "seed": recipe.seed, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(tokens.values), resumed)
    batches = packed(tokens, batch_tokens, {"label": sets.targets}, **order)

    def loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
        tokens, segments = batch["tokens"], batch["tokens_segments"]
        if train and recipe.word_dropout:
            kept = dropout(jnp.ones(tokens.shape), recipe.word_dropout, batch_key(model)) > 0
            tokens = jnp.where(kept | (tokens <= END), tokens, UNKNOWN)
        logits = model.class_logits(tokens, segments, train)
        return first_token_loss(jnp.take_along_axis(logits, jnp.maximum(segments - 1, 0)[..., None], axis=1), batch)

    options = sets.job_options(lambda params: PhraseClassifier(exact, params, tokenizer, sets.known), samples=1000)
    return network_job(recipe, initial, loss, batches, batches.steps_per_epoch, **options)


def _make_room(recipe: TextCNNRecipe, tokenizer: Tokenizer, vectors: WordVectors) -> tuple[TextCNNRecipe, Tokenizer]:
    if recipe.model.embedding == "one-hot":
        raise UserError("one-hot embeddings cannot start from the word vectors in --init")
    if recipe.vocab.kind == "word":  # A word's vector serves a classifier even if training never meets the word.
        tokenizer = tokenizer.with_words(vectors.index_to_key, recipe.vocab.size)
    return replace(recipe, model=adopt(recipe.model, dim=vectors.vector_size)), tokenizer
