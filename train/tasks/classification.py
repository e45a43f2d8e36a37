"""From a text or a pair to a class or a number, with BERT."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
import xxhash
from jaxtyping import Array, PyTree

from ...data.encoding import encode_lines
from ...data.errors import UserError
from ...data.framing import FramingTokenizer
from ...data.glue import task_files, task_metric
from ...data.labelled import Labelled, read_labelled
from ...zoo import run_folder
from ...zoo.encoders.encoder import encode_packed, packed
from ...zoo.encoders.heads import trained_classifier
from ...zoo.layers.positions import positions_in_segments
from ..job import Batch, Job
from ..label_scores import as_numbers, in_terms_of, is_number, label_scores
from ..recipes.pretrained import BertClassifyRecipe
from .networks import begin, hold_out, network_job, row_multiple, training_length

log = logging.getLogger("lexax")

_SAMPLES, _MOST_VALIDATED = 12, 5000


def label_loss(model: Any, batch: Batch, train: bool) -> tuple[Array, Array]:
    # In a packed row an example may start anywhere, and the head costs little beside the layers under it.
    logits, segments = model.class_logits(encode_packed(model, batch, train), train), batch["tokens_segments"]
    if model.classes == 1:
        losses = jnp.square(logits[..., 0] - batch["label"])
    else:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
    first = (segments != 0) & (positions_in_segments(segments) == 0)
    return jnp.where(first, losses, 0).sum(), first.sum()


def truth_for(known: Any, labelled: Labelled) -> Any:
    """The labels as a model with the classes `known` would predict them."""
    return (
        as_numbers(labelled.labels, labelled.name)
        if known is None
        else in_terms_of(known, labelled.labels, labelled.name)
    )


def prepare(recipe: BertClassifyRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    labelled = read_labelled(task_files(data, "train"), recipe.encoding, recipe.fields)
    checked = labelled if valid is None else read_labelled(task_files(valid, "dev"), recipe.encoding, recipe.fields)
    if len(checked.parts) != len(labelled.parts):
        raise UserError("--data and --valid must both hold single texts, or both pairs")
    known, targets, scale = _targets(labelled, recipe.predict)
    metric = _metric(recipe.metric, labelled.name, known)
    if known is None and recipe.model.dropout == BertClassifyRecipe().model.dropout:
        # Dropout changes the spread of the states, which shifts a predicted number once it is turned off.
        log.info("Taking model.dropout = 0, since the model predicts a number")
        recipe = replace(recipe, model=replace(recipe.model, dropout=0.0))
    beginning = begin(
        recipe, tuple(labelled.parts), resumed, FramingTokenizer, head="classes", classes=len(known or [0])
    )
    exact, tokenizer = beginning.exact, beginning.tokenizer

    sides = [encode_lines(part, tokenizer) for part in labelled.parts]
    if (blank := np.any([side.lengths == 0 for side in sides], axis=0)).all():
        raise UserError(f"{labelled.name}: every example has a blank text")
    if blank.any():
        log.warning(
            f"{labelled.name}: {blank.sum():,} examples have a blank text, the first being number {blank.argmax() + 1}"
        )
    examples = ([side[index] for side in sides] for index in range(len(targets)))
    framed = tokenizer.frame_all(examples, training_length(recipe, exact.config.max_length), "examples")
    chosen, held_out = hold_out(np.arange(len(targets)))
    if valid is not None:
        chosen, held_out = (
            np.arange(len(targets)),
            np.arange(0, len(checked.labels), len(checked.labels) // _MOST_VALIDATED + 1),
        )
    what = "a number" if known is None else f"{len(known):,} classes"
    log.info(f"{len(chosen):,} examples to train on, {len(held_out):,} to validate on, to predict {what}")
    options: dict[str, Any] = {"examples": chosen, "seed": recipe.seed, "row_multiple": row_multiple(recipe)}
    batches = packed(framed, recipe.batch_tokens, {"label": targets}, **options)

    saved = {"labels": known, "scale": scale, "pairs": len(sides) == 2}
    inputs, truth = _take(checked, held_out), np.array(truth_for(known, checked))[held_out].tolist()

    def validate(params: PyTree) -> dict[str, float]:
        predicted = trained_classifier(saved, exact, params, tokenizer).classify(inputs)
        return {name: value or 0.0 for name, value in label_scores(known, predicted, truth).items()}

    shown = held_out if len(held_out) else chosen
    shown = shown[:: len(shown) // _SAMPLES + 1]
    samples = [[*texts, checked.labels[index]] for index, texts in zip(shown, _take(checked, shown), strict=True)]
    return network_job(
        recipe,
        beginning,
        label_loss,
        batches,
        batches.steps_per_epoch,
        unit="examples",
        validate=validate if len(held_out) else None,
        score=lambda figures: figures[metric],
        data={"data": _digest(labelled), "valid": None if valid is None else _digest(checked)},
        model=saved,
        files={run_folder.SAMPLES: json.dumps(samples)},
    )


def _targets(labelled: Labelled, predict: str | None) -> tuple[list[str] | None, np.ndarray, list[float] | None]:
    """The classes and each example's index; or standardized numbers, with their mean and deviation."""
    known = sorted(set(labelled.labels))
    if len(known) < 2:
        raise UserError(f"{labelled.name}: every label is {known[0]!r}, so there is nothing to tell apart")
    commas = [label for label in known if re.fullmatch(r"[-+]?\d+,\d+", label)]
    if predict is None and len(commas) > len(known) / 4:
        raise UserError(
            f"{labelled.name} has labels such as {commas[0]}. Write numbers with a point, or add --predict class"
        )
    fractions = sum(is_number(label) and not float(label).is_integer() for label in known)
    if predict == "number" or (predict is None and fractions > len(known) / 4):
        numbers = as_numbers(labelled.labels, labelled.name)
        return None, (numbers - numbers.mean()) / (numbers.std() or 1), [numbers.mean(), numbers.std() or 1]
    if predict is None and len(known) > max(20, len(labelled.labels) / 2):
        raise UserError(
            f"{labelled.name} has {len(known):,} different labels in {len(labelled.labels):,} examples, such as "
            f"{known[0][:40]!r}. Name the label's column with --fields, or add --predict class or --predict number"
        )
    index = {label: number for number, label in enumerate(known)}
    return known, np.array([index[label] for label in labelled.labels]), None


def _metric(asked: str | None, name: str, known: list[str] | None) -> str:
    fitting = (
        ["spearman", "pearson"] if known is None else ["accuracy", "macro_f1", "matthews", *["f1"] * (len(known) == 2)]
    )
    if asked and asked not in fitting:
        raise UserError(f"--metric {asked} does not suit these labels; choose from {', '.join(fitting)}")
    return next(metric for metric in (asked, task_metric(name), fitting[0]) if metric in fitting)


def _take(labelled: Labelled, indices: np.ndarray) -> list[Any]:
    return list(zip(*(part.take(indices) for part in labelled.parts), strict=True))


def _digest(labelled: Labelled) -> list[str]:
    return [*(part.digest for part in labelled.parts), xxhash.xxh3_128_hexdigest(json.dumps(labelled.labels).encode())]
