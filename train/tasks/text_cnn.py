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
from ...zoo.pipelines.phrase_classifier import PhraseClassifier, after_start, packed
from ...zoo.vectors.words import WordVectors
from ..engine.job import Batch, Job
from ..recipes.labels import TextCNNRecipe
from .initialization.pretrained import adopt
from .labels import LabelledSets, first_token_loss
from .networks import begin, network_job, row_multiple, settle


def prepare(recipe: TextCNNRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    sets = LabelledSets(recipe, data, valid, resumed)
    text, *others = sets.labelled.parts
    if others:
        raise UserError(f"{text.name} holds pairs, which bert-classify takes; or choose one text with --fields")
    beginning = begin(recipe, (text,), resumed, make_room=_make_room, classes=sets.classes)
    exact, tokenizer = beginning.exact, beginning.tokenizer
    tokens = after_start(encode_lines(text, tokenizer), exact.config.max_length, "examples")
    sets.report_blanks(tokens.lengths == 1)
    order: dict[str, Any] = {"examples": sets.chosen, "seed": recipe.seed, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = settle(recipe, beginning, len(tokens.values), resumed)
    batches = packed(tokens, batch_tokens, {"label": sets.targets}, **order)

    def loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
        tokens, segments = batch["tokens"], batch["tokens_segments"]
        if train and recipe.word_dropout:
            kept = dropout(jnp.ones(tokens.shape), recipe.word_dropout, batch_key(model)) > 0
            tokens = jnp.where(kept | (tokens <= END), tokens, UNKNOWN)
        logits = model.class_logits(tokens, segments, train)
        return first_token_loss(jnp.take_along_axis(logits, jnp.maximum(segments - 1, 0)[..., None], axis=1), batch)

    options = sets.job_options(lambda params: PhraseClassifier(exact, params, tokenizer, sets.known), samples=1000)
    return network_job(recipe, beginning, loss, batches, batches.steps_per_epoch, **options)


def _make_room(recipe: TextCNNRecipe, tokenizer: Tokenizer, vectors: WordVectors) -> tuple[TextCNNRecipe, Tokenizer]:
    if recipe.model.embedding == "one-hot":
        raise UserError("one-hot embeddings cannot start from the word vectors in --init")
    if recipe.vocab.kind == "word":  # A word's vector serves a classifier even if training never meets the word.
        tokenizer = tokenizer.with_words(vectors.index_to_key, recipe.vocab.size)
    return replace(recipe, model=adopt(recipe.model, dim=vectors.vector_size)), tokenizer
