"""What the pipelines that give a text a class, or a number, share."""

from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np
from jaxtyping import PyTree

from ...data.errors import UserError
from ...data.readers.sources import as_strings
from ...data.readers.tabular.tables import is_frame
from ...data.types import Json
from ..abilities import TextOrPair

_MAX_LOGITS = 2**26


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

    def classify(self, inputs: Iterable[TextOrPair]) -> list[str] | list[float]:
        """Each input's best label, or its number. A pair is a tuple, or a line with a tab between its texts."""
        if self.labels is None:
            numbers = self.logits(inputs)[:, 0]
            return (np.exp(-np.logaddexp(0, -numbers)) if self.sigmoid else numbers).tolist()
        if isinstance(inputs, str) or is_frame(inputs):
            raise UserError("give a list of strings, one for each input")
        given = [tuple(each) if isinstance(each, list) else each for each in inputs]
        if len(given) * len(self.labels) <= _MAX_LOGITS:
            return [self.labels[index] for index in self.logits(given).argmax(1)]
        blocks = batched(distinct := dict.fromkeys(given), _MAX_LOGITS // len(self.labels) + 1)
        best = dict(zip(distinct, (index for block in blocks for index in self.logits(block).argmax(1)), strict=True))
        return [self.labels[best[each]] for each in given]

    def probabilities(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        """A row for each input, in the order of `labels`."""
        if self.labels is None:
            raise UserError("this model predicts a number, not classes")
        return softmax(self.logits(inputs))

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


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def unstandardized(params: PyTree, record: dict[str, Json]) -> PyTree:
    """Training predicts standardized numbers. This folds their mean and deviation into the last layer."""
    if record["labels"] is not None:
        return params
    (mean, deviation), last = record["scale"], params["classifier"]
    return params | {"classifier": {"kernel": last["kernel"] * deviation, "bias": last["bias"] * deviation + mean}}
