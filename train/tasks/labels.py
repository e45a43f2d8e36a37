"""What the tasks that learn a class or a number share: reading the labels, validating, and the run's record."""

import json
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
import xxhash
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ...data.readers.labelled import Labelled, read_labelled
from ...data.readers.splits import Split, take_split, task_metric
from ...zoo.formats import run_folder
from ...zoo.layers.positions import positions_in_segments
from ...zoo.pipelines.classification import BaseClassifier, unstandardized
from ..engine.job import Batch
from ..metrics.label_scores import as_numbers, is_number, label_scores, match_labels
from ..recipes.labels import LabelRecipe
from .networks import hold_out

log = logging.getLogger("lexax")

_MOST_VALIDATED, _MOST_QUOTED = 5000, 1_000_000  # examples; characters


def first_token_loss(logits: Array, batch: Batch) -> tuple[Array, Array]:
    """In a packed batch, each example's logits are those at its first token."""
    if logits.shape[-1] == 1:
        losses = jnp.square(logits[..., 0] - batch["label"])
    else:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
    first = (batch["tokens_segments"] != 0) & (positions_in_segments(batch["tokens_segments"]) == 0)
    return jnp.where(first, losses, 0).sum(), first.sum()


def read_split(data: Any, split: Split, encoding: str, fields: Any) -> Labelled:
    return data if isinstance(data, Labelled) else read_labelled(take_split(data, split), encoding, fields)


def true_labels(known: Any, labelled: Labelled, numbered: bool = False) -> Any:
    """The labels as a model with the classes `known` would predict them."""
    if known is None:
        return as_numbers(labelled.labels, labelled.name)
    return match_labels(known, labelled.labels, labelled.name, numbered)


class LabelledSplits:
    """The examples to train on, `chosen` from `labelled`, and those to validate on, `held_out` from `checked`."""

    def __init__(self, recipe: LabelRecipe, data: Any, valid: Any, resumed: Path | None) -> None:
        self.labelled = labelled = read_split(data, "train", recipe.encoding, recipe.fields)
        self.checked = labelled if valid is None else read_split(valid, "dev", recipe.encoding, recipe.fields)
        if len(self.checked.parts) != len(labelled.parts):
            raise UserError("--data and --valid must both hold single texts, or both pairs")
        order = run_folder.read_config(resumed)["model"]["labels"] if resumed else None
        self.known, self.targets, self.scale = learn_targets(labelled, recipe.predict, order)
        self.metric, self.classes = _metric(recipe.metric, labelled.name, self.known), len(self.known or [0])
        self.chosen, count = np.arange(len(self.targets)), len(self.checked.labels)
        self.held_out = np.arange(0, count, count // _MOST_VALIDATED + 1)
        if valid is None:
            self.chosen, self.held_out = hold_out(self.chosen, labelled.fingerprints())
        what = "a number" if self.known is None else f"{self.classes:,} classes"
        log.info(f"{len(self.chosen):,} examples to train on, {len(self.held_out):,} to validate on, to predict {what}")

    def report_blanks(self, blank: np.ndarray) -> None:
        name = self.labelled.name
        if blank.all():
            raise UserError(f"{name}: every example has a blank text")
        if blank.any():
            log.warning(
                f"{name}: {blank.sum():,} examples have a blank text, the first being number {blank.argmax() + 1}"
            )

    def job_options(self, classifier: Callable[[PyTree], BaseClassifier], samples: int) -> dict[str, Any]:
        """Keywords of `network_job`. The run folder quotes up to `samples` examples, for the report."""
        saved = {"labels": self.known, "scale": self.scale, "pairs": len(self.labelled.parts) == 2}
        examples = take(self.checked, self.held_out)
        truth = np.array(true_labels(self.known, self.checked))[self.held_out].tolist()

        def validate(params: PyTree) -> dict[str, float]:
            predicted = classifier(unstandardized(params, saved)).classify([example[:-1] for example in examples])
            return {name: value or 0.0 for name, value in label_scores(self.known, predicted, truth).items()}

        shown = examples or take(self.labelled, self.chosen)
        size = sum(len(text) for example in shown for text in example)
        shown = shown[:: max((len(shown) - 1) // samples, size // _MOST_QUOTED) + 1]
        return {
            "unit": "examples",
            "validate": validate if examples else None,
            "score": lambda figures: figures[self.metric],
            "data": {
                "data": _digest(self.labelled),
                "valid": None if self.checked is self.labelled else _digest(self.checked),
            },
            "model": saved,
            "files": {run_folder.SAMPLES: json.dumps(shown)},
        }


def take(labelled: Labelled, indices: np.ndarray) -> list[tuple[str, ...]]:
    """Each example as its texts and then its label."""
    labels = [labelled.labels[index] for index in indices]
    return list(zip(*(part.take(indices) for part in labelled.parts), labels, strict=True))


def learn_targets(
    labelled: Labelled, predict: str | None, order: list[str] | None = None
) -> tuple[list[str] | None, np.ndarray, list[float] | None]:
    """The classes and each example's index; or standardized numbers, with their mean and deviation."""
    known = sorted(set(labelled.labels))
    if order and sorted(order) == known:
        known = order
    elif all(map(is_number, known)):
        known.sort(key=float)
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
    spellings = {label.casefold(): label for label in known}
    if predict is None and (twin := next((label for label in known if label != spellings[label.casefold()]), None)):
        raise UserError(
            f"{labelled.name} has both the labels {twin!r} and {spellings[twin.casefold()]!r}. "
            "Spell them alike, or add --predict class if they are different classes"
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


def _digest(labelled: Labelled) -> list[str]:
    return [*(part.digest for part in labelled.parts), xxhash.xxh3_128_hexdigest(json.dumps(labelled.labels).encode())]
