"""What the pipelines that give a text a class, several labels or a number share."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import PyTree

from ...data.errors import UserError
from ...data.readers.sources import as_strings
from ...data.readers.tabular.tables import is_frame
from ...data.types import Json
from ..abilities import Classifies, Pipeline, Predictions, TextOrPair
from ..formats.saved_run import SavedRun

TEMPLATE = "This example is {}."
_MAX_LOGITS = 2**26


class Calibration(NamedTuple):
    """It turns logits into `logits * scale + bias`."""

    scale: float
    bias: list[float]
    thresholds: list[float] | None = None


class BaseClassifier:
    """A subclass defines `logits`, and has the ability `Classifies`."""

    labels: Sequence[str] | None
    """None if it predicts a number."""
    pairs: bool | None
    """Whether it was trained on pairs, if that is known."""
    numbered = False
    """Whether the labels' indices mean something, as in a Hugging Face checkpoint."""
    sigmoid = False
    """Whether its number goes through a sigmoid, as a cross-encoder's score does."""
    thresholds: Sequence[float] | None = None
    """If a text can have several labels, the probability from which it gets each."""

    def classify(self, inputs: Iterable[TextOrPair]) -> Predictions:
        """Each input's best label, its list of labels, or its number.

        A pair is a tuple, or a line with a tab between its texts.
        """
        if self.labels is None:
            numbers = self.logits(inputs)[:, 0]
            return (sigmoid(numbers) if self.sigmoid else numbers).tolist()
        if isinstance(inputs, str) or is_frame(inputs):
            raise UserError("give a list of strings, one for each input")
        given = [tuple(each) if isinstance(each, list) else each for each in inputs]
        if len(given) * len(self.labels) <= _MAX_LOGITS:
            return decide(self, self.probabilities(given))
        blocks = batched(distinct := dict.fromkeys(given), _MAX_LOGITS // len(self.labels) + 1)
        found = (labels for block in blocks for labels in decide(self, self.probabilities(block)))
        best = dict(zip(distinct, found, strict=True))
        return cast(Predictions, [best[each] for each in given])

    def probabilities(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        """A row for each input, in the order of `labels`."""
        if self.labels is None:
            raise UserError("this model predicts a number, not classes")
        return (softmax if self.thresholds is None else sigmoid)(self.logits(inputs))

    def zero_shot(
        self, labels: Sequence[str], template: str = TEMPLATE, multi_label: bool = False
    ) -> "ZeroShotClassifier":
        """From a model of entailment, a classifier for any `labels`. Each takes the place of {} in `template`."""
        return ZeroShotClassifier(self, labels, template, multi_label)

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        raise NotImplementedError

    def _texts(self, given: TextOrPair) -> list[str]:
        if not isinstance(given, str | list | tuple):
            raise UserError(f"each input must be a string, or a pair of strings, not {given!r:.40}")
        texts = given.split("\t", 0 if self.pairs is False else 1) if isinstance(given, str) else given
        if self.pairs is not None and len(texts) != 1 + self.pairs:
            wanted = "two texts, with a tab between them" if self.pairs else "single texts"
            raise UserError(f"this model takes {wanted}, but got {given!r:.60}")
        # Training strips the white space around a text too.
        return [text.strip() for text in as_strings(texts)]


class ZeroShotClassifier(Pipeline, BaseClassifier):
    """A text has a label if it entails a sentence that says so (Yin et al. 2019)."""

    pairs: bool | None = False

    def __init__(self, model: BaseClassifier, labels: Sequence[str], template: str, multi_label: bool) -> None:
        names = [label.lower() for label in model.labels or ()]
        if model.pairs is False or not (entailed := [n for n, name in enumerate(names) if name.startswith("entail")]):
            raise UserError(
                "--labels needs a model of entailment, such as facebook/bart-large-mnli. "
                f"This one predicts {', '.join((model.labels or ['a number'])[:10])}"
            )
        self.labels = labels = as_strings(labels)
        if not labels or len(set(labels)) < len(labels) or not all(map(str.strip, labels)):
            raise UserError("--labels takes one or more labels, each different and not blank")
        if "{}" not in template:
            raise UserError(f"--template must have {{}} where the label goes, as in {TEMPLATE!r}")
        self._model, self._hypotheses = model, [template.replace("{}", label) for label in labels]
        self._entailed = entailed[0]
        self._contradicted = next((n for n, name in enumerate(names) if name.startswith("contra")), -(entailed[0] == 0))
        self.thresholds = [0.5] * len(labels) if multi_label or len(labels) == 1 else None

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        texts = as_strings(inputs if isinstance(inputs, str) else [self._texts(each)[0] for each in inputs])
        logits = self._model.logits([(text, hypothesis) for text in texts for hypothesis in self._hypotheses])
        against = 0 if self.thresholds is None else logits[:, self._contradicted]
        return (logits[:, self._entailed] - against).reshape(len(texts), len(self._hypotheses))


def thresholds_of(model: Classifies) -> Sequence[float] | None:
    return model.thresholds if isinstance(model, BaseClassifier) else None


def decide(model: Classifies, probabilities: np.ndarray) -> list[str] | list[list[str]]:
    """Each row's likeliest label; or its labels that reach their thresholds, the likeliest first."""
    labels = model.labels or ()
    if (thresholds := thresholds_of(model)) is None:
        return [labels[index] for index in probabilities.argmax(1)]
    reached = (np.flatnonzero(row) for row in probabilities >= thresholds)
    return [
        [labels[i] for i in chosen[np.argsort(-row[chosen])]]
        for row, chosen in zip(probabilities, reached, strict=True)
    ]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def unstandardized(params: PyTree, record: dict[str, Json]) -> PyTree:
    """Training predicts standardized numbers. This folds their mean and deviation into the last layer."""
    return params if record["labels"] is not None else _rescaled(params, *record["scale"][::-1])


def calibrated(run: SavedRun) -> tuple[PyTree, list[float] | None]:
    """A run's parameters with its calibration in the last layer, where an export keeps it; and its thresholds."""
    params = unstandardized(run.params, run.record)
    if run.calibration is None:
        return params, [0.5] * len(run.record["labels"]) if run.record.get("multi_label") else None
    scale, bias, thresholds = Calibration(**run.calibration)
    return _rescaled(params, scale, np.array(bias, np.float32)), thresholds


def _rescaled(params: PyTree, scale: float, shift: float | np.ndarray) -> PyTree:
    last = params["classifier"]
    return params | {"classifier": {"kernel": last["kernel"] * scale, "bias": last["bias"] * scale + shift}}
