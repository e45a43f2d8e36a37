"""What classification and regression share: reading labels, validating, and keeping a pretrained head."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import xxhash
from jaxtyping import Array, PyTree

from ....data.batching.batches import Batches
from ....data.errors import UserError
from ....data.readers.labelled import Labelled, read_labelled
from ....data.readers.splits import task_metric
from ....data.types import Source
from ....zoo.abilities import Classifies
from ....zoo.formats import run_folder
from ....zoo.layers.positions import positions_in_segments
from ....zoo.pipelines.classification import BaseClassifier, unstandardized
from ....zoo.pipelines.network import Network
from ...engine.dense import LossWithMetrics
from ...engine.job import Batch, Job
from ...metrics.label_scores import Labels, as_numbers, is_number, label_scores, match_labels
from ...recipes.labels import LabelRecipe
from .plan import TrainingPlan
from .validation import hold_out

log = logging.getLogger("lexax")

_MAX_VALIDATED, _MAX_QUOTED = 5000, 1_000_000  # examples; characters


def first_token_loss(logits: Array, batch: Batch) -> tuple[Array, Array]:
    """In a packed batch, each example's logits are those at its first token."""
    if logits.shape[-1] == 1:
        losses = jnp.square(logits[..., 0] - batch["label"])
    else:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
    first = (batch["tokens_segments"] != 0) & (positions_in_segments(batch["tokens_segments"]) == 0)
    return jnp.where(first, losses, 0).sum(), first.sum()


def as_labelled(data: Source, encoding: str, fields: Sequence[str]) -> Labelled:
    return data if isinstance(data, Labelled) else read_labelled(data, encoding, fields)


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
        targets: Each example's class index, or its standardized number.
        labels: The names of the classes, or None for regression.
        classes: The number of logits, which is 1 for regression.
    """

    def __init__(self, recipe: LabelRecipe, data: Source, valid: Source | None, resumed: Path | None) -> None:
        self.train = train = as_labelled(data, recipe.encoding, recipe.fields)
        self._valid = train if valid is None else as_labelled(valid, recipe.encoding, recipe.fields)
        if len(self._valid.parts) != len(train.parts):
            raise UserError("--data and --valid must both hold single texts, or both pairs")
        order = run_folder.read_config(resumed)["model"]["labels"] if resumed else None
        self.labels, self.targets, self._scale = learn_targets(train, recipe.predict, order)
        self._metric, self.classes = _metric(recipe.metric, train.name, self.labels), len(self.labels or [0])
        self.examples, count = np.arange(len(self.targets)), len(self._valid.labels)
        self._held_out = np.arange(0, count, count // _MAX_VALIDATED + 1)
        if valid is None:
            self.examples, self._held_out = hold_out(self.examples, train.fingerprints())
        sizes = f"{len(self.examples):,} examples to train on, {len(self._held_out):,} to validate on"
        log.info(f"{sizes}, to predict {f'{self.classes:,} classes' if self.labels else 'a number'}")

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
        samples: int = 12,
    ) -> Job:
        """A job that validates `pipeline(params)`. The run folder keeps up to `samples` examples, for the report."""
        metadata = {"labels": self.labels, "scale": self._scale, "pairs": len(self.train.parts) == 2}
        held_out, labels = take(self._valid, self._held_out), true_labels(self.labels, self._valid)
        truth = np.array(labels)[self._held_out].tolist()

        def validate(params: PyTree) -> dict[str, float]:
            predicted = classify_examples(pipeline(unstandardized(params, metadata)), held_out)
            return {name: value or 0.0 for name, value in label_scores(self.labels, predicted, truth).items()}

        shown = held_out or take(self.train, self.examples)
        size = sum(len(text) for example in shown for text in example)
        return plan.job(
            loss,
            batches,
            batches.steps_per_epoch,
            digests=[_digest(self.train), None if self._valid is self.train else _digest(self._valid)],
            validate=validate if held_out else None,
            score=lambda metrics: metrics[self._metric],
            samples=shown[:: max((len(shown) - 1) // samples, size // _MAX_QUOTED) + 1],
            metadata=metadata,
            unit="examples",
        )


def _matching_columns(old: Sequence[str], new: Sequence[str]) -> list[int] | None:
    """Where each new label is among the old ones, if the two sets are equal apart from order and letter case."""
    if sorted(old) != sorted(new):
        old, new = ([label.casefold() for label in labels] for labels in (old, new))
    columns = {label: index for index, label in enumerate(old)}
    return [columns[label] for label in new] if sorted(columns) == sorted(old) == sorted(new) else None


def classify_examples(model: Classifies, examples: Iterable[Sequence[str]]) -> list[str] | list[float]:
    """Each example is its texts and then its label. A model that may take pairs gets tuples, so no tab is misread."""
    return model.classify([texts[0] if len(texts) == 1 and model.pairs is False else texts for *texts, _ in examples])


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
    suitable = (
        ["spearman", "pearson"] if known is None else ["accuracy", "macro_f1", "matthews", *["f1"] * (len(known) == 2)]
    )
    if asked and asked not in suitable:
        raise UserError(f"--metric {asked} does not suit these labels; choose from {', '.join(suitable)}")
    return next(metric for metric in (asked, task_metric(name), suitable[0]) if metric in suitable)


def _digest(labelled: Labelled) -> list[str]:
    return [*(part.digest for part in labelled.parts), xxhash.xxh3_128_hexdigest(json.dumps(labelled.labels).encode())]
