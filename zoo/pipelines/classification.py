"""What every trained model that gives a text a class, or a number, can do."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from jaxtyping import PyTree
from scipy.special import expit, softmax

from ...data.errors import UserError
from ...data.readers.sources import as_strings
from ...data.readers.tabular.tables import is_frame

_MOST_LOGITS = 2**26


class BaseClassifier:
    labels: Sequence[str] | None
    """None if it predicts a number."""
    pairs: bool | None
    """Whether it was trained on pairs, if that is known."""
    numbered = False
    """Whether its classes come with numbers, as a checkpoint's do."""
    sigmoid = False
    """Whether its number is squashed into 0 to 1, as a cross-encoder's score is."""
    cross_validation: dict[str, Any] | None = None
    """The scores of its settings, when it comes from `fit` with `folds`."""

    def classify(self, inputs: Iterable[Any]) -> list[Any]:
        """Each input's likeliest label, or its number. A pair is a tuple, or a line with a tab between its texts."""
        if self.labels is None:
            return (expit if self.sigmoid else np.asarray)(self.logits(inputs)[:, 0]).tolist()
        if isinstance(inputs, str) or is_frame(inputs):
            raise UserError("give a list of strings, one for each input")
        given = [tuple(each) if isinstance(each, list) else each for each in inputs]
        if len(given) * len(self.labels) <= _MOST_LOGITS:
            return [self.labels[index] for index in self.logits(given).argmax(1)]
        blocks = batched(distinct := dict.fromkeys(given), _MOST_LOGITS // len(self.labels) + 1)
        best = dict(zip(distinct, (index for block in blocks for index in self.logits(block).argmax(1)), strict=True))
        return [self.labels[best[each]] for each in given]

    def probabilities(self, inputs: Iterable[Any]) -> np.ndarray:
        """A row for each input, in the order of `labels`."""
        if self.labels is None:
            raise UserError("this model predicts a number, not classes")
        return softmax(self.logits(inputs), axis=1)

    def logits(self, inputs: Iterable[Any]) -> np.ndarray:
        raise NotImplementedError

    def _texts(self, given: Any) -> Any:
        if not isinstance(given, str | list | tuple):
            raise UserError(f"each input must be a string, or a pair of strings, not {given!r:.40}")
        texts = given.split("\t", 0 if self.pairs is False else 1) if isinstance(given, str) else given
        if self.pairs is not None and len(texts) != 1 + self.pairs:
            wanted = "two texts, with a tab between them" if self.pairs else "single texts"
            raise UserError(f"this model takes {wanted}, but got {given!r:.60}")
        # Training drops the white space around a text too.
        return [text.strip() for text in as_strings(texts)]


def unstandardized(params: PyTree, saved: dict[str, Any]) -> PyTree:
    """Training predicts standardized numbers. Folded into the last layer, their scale goes wherever the weights go."""
    if saved["labels"] is not None:
        return params
    (mean, deviation), last = saved["scale"], params["classifier"]
    return params | {"classifier": {"kernel": last["kernel"] * deviation, "bias": last["bias"] * deviation + mean}}
