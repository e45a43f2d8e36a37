"""Classification and regression with BERT, on texts or pairs."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Array

from ...data.batching.batches import Batches
from ...data.batching.shapes import packing_width
from ...data.examples.encoding import encode_lines
from ...data.ragged import Ragged
from ...data.tokenizers.bert import BertInputs, BertTokenizer
from ...data.types import Arrays, Source
from ...zoo.models.bert import Bert
from ...zoo.pipelines.encoders.classifier import Classifier
from ...zoo.pipelines.encoders.encoder import encode_packed
from ..engine.job import Batch, Job
from ..recipes.pretrained import BertClassifyRecipe, TaskDefault
from .initialization.heads import with_new_head
from .initialization.starting_point import starting_point
from .parts.labels import LabelledSplits
from .parts.plan import TrainingPlan

log = logging.getLogger("lexax")


def packed_batches(
    plan: TrainingPlan, inputs: BertInputs, values: Arrays, examples: np.ndarray | None = None, **others: Ragged
) -> Batches:
    width = packing_width(inputs.tokens.lengths, plan.batch_tokens)
    tokens, values = {"tokens": inputs.tokens, **others}, values | {"second": inputs.second}
    return Batches(tokens, plan.batch_tokens, examples=examples, narrowest=width, values=values, **plan.batch_options)


def prepare(recipe: BertClassifyRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    splits = LabelledSplits(recipe, data, valid, resumed)
    if isinstance(dropout := recipe.model.dropout, TaskDefault):
        # Dropout changes the spread of the states, which shifts a predicted number once it is turned off.
        if splits.labels is None:
            log.info("Taking model.dropout = 0, since the model predicts a number")
        recipe = replace(recipe, model=replace(recipe.model, dropout=0.0 if splits.labels is None else float(dropout)))
    parts = splits.train.parts
    start = starting_point(
        recipe, parts, resumed, BertTokenizer, reuse_head=splits.reuse_head, head="classes", classes=splits.classes
    )
    module, tokenizer = start.eval_module, start.tokenizer
    sides = [encode_lines(part, tokenizer) for part in parts]
    splits.report_blanks(np.any([side.lengths == 0 for side in sides], axis=0))
    examples = ([side[index].tolist() for side in sides] for index in range(len(splits.targets)))
    inputs = tokenizer.build_inputs(examples, recipe.training_length(module.config.max_length), "examples")
    if splits.labels:
        start = with_new_head(start, splits.odds())
    plan = TrainingPlan(start, len(inputs.tokens.values))
    batches = packed_batches(plan, inputs, {"label": splits.targets}, splits.examples)

    def loss(model: Bert, batch: Batch, train: bool) -> tuple[Array, Array]:
        # In a packed row an example may start anywhere, and the head costs little beside the layers under it.
        return splits.loss(model.class_logits(encode_packed(model, batch, train), train), batch)

    return splits.job(plan, loss, batches, lambda params: Classifier(module, params, tokenizer, splits.labels))
