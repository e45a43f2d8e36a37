"""From a text or a pair to a class or a number, with BERT."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Array

from ...data.examples.encoding import encode_lines
from ...data.tokenizers.bert import BertTokenizer
from ...zoo.pipelines.encoders.classifier import Classifier
from ...zoo.pipelines.encoders.encoder import encode_packed, packed
from ..engine.job import Batch, Job
from ..recipes.pretrained import BertClassifyRecipe, TaskDefault
from .labels import LabelledSplits, first_token_loss
from .networks import network_job, resolve_batch_size, row_multiple, starting_point, training_length

log = logging.getLogger("lexax")


def label_loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
    # In a packed row an example may start anywhere, and the head costs little beside the layers under it.
    return first_token_loss(model.class_logits(encode_packed(model, batch, train), train), batch)


def prepare(recipe: BertClassifyRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    sets = LabelledSplits(recipe, data, valid, resumed)
    if isinstance(dropout := recipe.model.dropout, TaskDefault):
        # Dropout changes the spread of the states, which shifts a predicted number once it is turned off.
        if sets.known is None:
            log.info("Taking model.dropout = 0, since the model predicts a number")
        recipe = replace(recipe, model=replace(recipe.model, dropout=0.0 if sets.known is None else float(dropout)))
    parts = tuple(sets.labelled.parts)
    initial = starting_point(recipe, parts, resumed, BertTokenizer, head="classes", classes=sets.classes)
    exact, tokenizer = initial.exact, initial.tokenizer

    sides = [encode_lines(part, tokenizer) for part in parts]
    sets.report_blanks(np.any([side.lengths == 0 for side in sides], axis=0))
    examples = ([side[index] for side in sides] for index in range(len(sets.targets)))
    framed = tokenizer.build_inputs(examples, training_length(recipe, exact.config.max_length), "examples")
    order: dict[str, Any] = {"examples": sets.chosen, "seed": recipe.seed, "row_multiple": row_multiple(recipe)}
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(framed.tokens.values), resumed)
    batches = packed(framed, batch_tokens, {"label": sets.targets}, **order)
    options = sets.job_options(lambda params: Classifier(exact, params, tokenizer, sets.known), samples=12)
    return network_job(recipe, initial, label_loss, batches, batches.steps_per_epoch, **options)
