"""What classification and regression share: reading labels, validating, and keeping a pretrained head."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import xxhash
from jaxtyping import Array, PyTree

from ....data.batching.batches import Batches
from ....data.errors import UserError
from ....data.readers.label_sets import LabelSet, names_in
from ....data.readers.labelled import Labelled, read_labelled
from ....data.readers.splits import task_metric
from ....data.types import Source
from ....zoo.abilities import Classifies
from ....zoo.formats import run_folder
from ....zoo.pipelines.classification import BaseClassifier, Calibration, decide, sigmoid, unstandardized
from ....zoo.pipelines.network import Network
from ...engine.dense import LossWithMetrics
from ...engine.job import Batch, Calibrated, Job
from ...metrics.calibration import calibrate_classes, calibrate_labels
from ...metrics.label_scores import Labels, as_numbers, label_scores, match_labels
from ...recipes.labels import LabelRecipe
from .plan import TrainingPlan
from .predictions import MAX_LOGITS, as_labels, classify_examples, inputs_of
from .targets import class_weights, first_token_loss, learn_targets
from .validation import hold_out

log = logging.getLogger("lexax")

_MAX_VALIDATED = 5000
_UNEVEN = 0.8
"""If one class has this share, then accuracy hardly tells a good model from one that always predicts it."""


def as_labelled(data: Source, encoding: str, fields: Sequence[str], several: bool | None = False) -> Labelled:
    return data if isinstance(data, Labelled) else read_labelled(data, encoding, fields, several)


def read_for(recipe: LabelRecipe, data: Source, resumed: Path | None = None) -> Labelled:
    """A run that resumes reads its labels as it did before."""
    several = recipe.predict and recipe.predict == "labels"
    if resumed:
        several = run_folder.read_config(resumed)["model"].get("multi_label", False)
    return as_labelled(data, recipe.encoding, recipe.fields, several)


def true_labels(known: Sequence[str] | None, labelled: Labelled, numbered: bool = False) -> Labels:
    """The labels as a model with the classes `known` would predict them."""
    if known is None:
        return as_numbers(labelled.labels, labelled.name).tolist()
    return match_labels(known, labelled.labels, labelled.name, numbered)


class LabelledSplits:
    """Labelled text, read and split for training and validation.

    Attributes:
        train: All of `data`. `train.parts` has one text, or two for pairs.
        examples: The indices in `train` to train on. The rest are held out.
        targets: Each example's class index, its standardized number, or a row of its labels' indices from 1.
        labels: The names of the classes, or None for regression.
        classes: The number of logits, which is 1 for regression.
    """

    def __init__(self, recipe: LabelRecipe, data: Source, valid: Source | None, resumed: Path | None) -> None:
        self.train = train = read_for(recipe, data, resumed)
        self._several = isinstance(train.labels[0], LabelSet)
        self._valid = train if valid is None else as_labelled(valid, recipe.encoding, recipe.fields, self._several)
        if len(self._valid.parts) != len(train.parts):
            raise UserError("--data and --valid must both hold single texts, or both pairs")
        saved = run_folder.read_config(resumed)["model"] if resumed else {}
        self.labels, self.targets, self._scale = learn_targets(train, recipe.predict, saved.get("labels"))
        self.classes, self._balanced = len(self.labels or [0]), recipe.class_weights == "balanced"
        self.examples, count = np.arange(len(self.targets)), len(self._valid.labels)
        self._held_out = np.arange(0, count, count // _MAX_VALIDATED + 1)
        if valid is None:
            self.examples, self._held_out = hold_out(self.examples, train.fingerprints())
        self._held_out = self._held_out[:: len(self._held_out) * self.classes // MAX_LOGITS + 1]
        sizes = f"{len(self.examples):,} examples to train on, {len(self._held_out):,} to validate on"
        outputs = f"any of {self.classes:,} labels" if self._several else f"{self.classes:,} classes"
        log.info(f"{sizes}, to predict {outputs if self.labels else 'a number'}")
        if self.labels and not len(self._held_out):
            log.warning("With no examples to validate on, the probabilities cannot be calibrated. Give some as --valid")
        self._weights = None
        # A run from before classes had weights goes on as it began.
        is_older = bool(resumed) and "multi_label" not in saved
        if self.labels and not is_older:
            self._weights = class_weights(self.targets, self.classes, recipe.class_weights)
        if self._weights is not None and not self._several:
            rarest, ratio = self._weights.argmax(), self._weights.max() / self._weights.min()
            log.info(f"Rare classes weigh more in training: {(self.labels or ())[rarest]!r} {ratio:.1f} times as much")
        commonest = max(Counter(train.labels).values()) / len(train.labels)
        self._metric = _metric(
            recipe.metric, train.name, self.labels, self._several, commonest > _UNEVEN and not is_older
        )

    def loss(self, logits: Array, batch: Batch) -> tuple[Array, Array]:
        """From logits at every token of a packed batch."""
        return first_token_loss(logits, batch, self._weights)

    def odds(self) -> np.ndarray:
        """Of each class against the commonest, or of each label against its absence, as the loss weighs them."""
        weights = 1 if self._weights is None else self._weights
        counts = np.bincount(self.targets.ravel(), minlength=self.classes + self._several)[self._several :] + 1
        return weights * counts / (len(self.targets) + 2 - counts if self._several else (weights * counts).max())

    def report_blanks(self, blank: np.ndarray) -> None:
        name, first = self.train.name, blank.argmax() + 1
        if blank.all():
            raise UserError(f"{name}: every example has a blank text")
        if blank.any():
            log.warning(f"{name}: {blank.sum():,} examples have a blank text, the first being number {first}")

    def reuse_head(self, init: Network) -> PyTree:
        """The last layer of `init` if it predicts the same labels, converted to this run's order or scale."""
        # A score that goes through a sigmoid is not linear in the last layer, so no rescaling would preserve it.
        if isinstance(init, BaseClassifier) and not init.sigmoid and "classifier" in init.params:
            kernel, bias = (np.asarray(init.params["classifier"][name], np.float32) for name in ("kernel", "bias"))
            if self._scale and init.labels is None:
                mean, deviation = self._scale
                log.info("Keeping the head of --init, which also predicts a number")
                return {"classifier": {"kernel": kernel / deviation, "bias": (bias - mean) / deviation}}
            if self.labels and init.labels and (columns := _matching_columns(init.labels, self.labels)):
                log.info("Keeping the head of --init, which has the same labels")
                return {"classifier": {"kernel": kernel[:, columns], "bias": bias[columns]}}
        log.info("Starting a new head, since --init has none for these labels")
        return {}

    def job(
        self,
        plan: TrainingPlan,
        loss: LossWithMetrics,
        batches: Batches,
        pipeline: Callable[[PyTree], Classifies],
        samples: int = 200,
        quoted: int = 50_000,
    ) -> Job:
        """A job that validates and calibrates `pipeline(params)`.

        For the report, the run folder keeps up to `samples` examples, with about `quoted` characters in all.
        """
        metadata = {"labels": self.labels, "scale": self._scale, "pairs": len(self.train.parts) == 2}
        metadata |= {"multi_label": self._several}
        held_out, labels = take(self._valid, self._held_out), true_labels(self.labels, self._valid)
        truth = cast(Labels, [labels[index] for index in self._held_out.tolist()])

        def scores(predicted: Labels) -> dict[str, float]:
            return {name: value or 0.0 for name, value in label_scores(self.labels, predicted, truth).items()}

        def validate(params: PyTree) -> dict[str, float] | Calibrated:
            model = pipeline(unstandardized(params, metadata))
            if isinstance(model, BaseClassifier) and self._several:
                model.thresholds = [0.5] * self.classes
            if not (self.labels and isinstance(model, BaseClassifier) and "classifier" in params):
                return scores(classify_examples(model, held_out))
            logits = model.logits(inputs_of(model, held_out))
            fitted = self._calibration(logits, truth)
            model.thresholds, logits = fitted.thresholds, logits * fitted.scale + np.array(fitted.bias)
            predicted = decide(model, sigmoid(logits) if self._several else logits)
            return Calibrated(scores(as_labels(predicted)), fitted._asdict())

        shown = held_out or take(self.train, self.examples)
        size = sum(len(text) for example in shown for text in example)
        return plan.job(
            loss,
            batches,
            batches.steps_per_epoch,
            digests=[_digest(self.train), None if self._valid is self.train else _digest(self._valid)],
            validate=validate if held_out else None,
            score=lambda metrics: metrics[self._metric],
            samples=shown[:: max((len(shown) - 1) // samples, size // quoted) + 1],
            metadata=metadata,
            unit="examples",
        )

    def _calibration(self, logits: np.ndarray, truth: Labels) -> Calibration:
        columns, has = {label: index for index, label in enumerate(self.labels or ())}, np.zeros(logits.shape)
        for row, each in enumerate(truth):
            has[row, [columns[name] for name in names_in(each) if name in columns]] = 1
        if self._several:
            return calibrate_labels(logits, has, np.ones(self.classes) if self._weights is None else self._weights)
        known, weights = has.any(1), self._weights if self._balanced else None
        if not known.any():
            return Calibration(1.0, [0.0] * self.classes)
        return calibrate_classes(logits[known], has[known], self._weights is not None, weights)


def _matching_columns(old: Sequence[str], new: Sequence[str]) -> list[int] | None:
    """Where each new label is among the old ones, if the two sets are equal apart from order and letter case."""
    if sorted(old) != sorted(new):
        old, new = ([label.casefold() for label in labels] for labels in (old, new))
    columns = {label: index for index, label in enumerate(old)}
    return [columns[label] for label in new] if sorted(columns) == sorted(old) == sorted(new) else None


def take(labelled: Labelled, indices: np.ndarray) -> list[tuple[str, ...]]:
    """Each example as its texts and then its label."""
    labels = [labelled.labels[index] for index in indices]
    return list(zip(*(part.take(indices) for part in labelled.parts), labels, strict=True))


def _metric(asked: str | None, name: str, known: list[str] | None, several: bool, uneven: bool) -> str:
    suitable = ["spearman", "pearson"]
    if known and several:
        suitable = ["macro_f1", "micro_f1", "accuracy"]
    elif known:
        suitable = [*["accuracy", "macro_f1"][:: -1 if uneven else 1], "matthews", *["f1"] * (len(known) == 2)]
    if asked and asked not in suitable:
        raise UserError(f"--metric {asked} does not suit these labels; choose from {', '.join(suitable)}")
    return next(metric for metric in (asked, task_metric(name), suitable[0]) if metric in suitable)


def _digest(labelled: Labelled) -> list[str]:
    return [*(part.digest for part in labelled.parts), xxhash.xxh3_128_hexdigest(json.dumps(labelled.labels).encode())]
