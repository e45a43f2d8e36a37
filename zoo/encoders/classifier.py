"""A BERT that gives a text, or a pair, a class or a number."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree
from scipy.special import softmax

from ...data.errors import UserError
from ...data.framing import FramingTokenizer
from ...data.sources import as_strings
from .encoder import Encoder, Input


class Classifier(Encoder):
    """`labels` is None if it predicts a number. `pairs` is whether it was trained on pairs, if that is known."""

    def __init__(
        self,
        module: Any,
        params: PyTree,
        tokenizer: FramingTokenizer,
        labels: Sequence[str] | None,
        pairs: bool | None = None,
    ) -> None:
        super().__init__(module, params, tokenizer)
        self.labels, self.pairs = labels, pairs

    def classify(self, inputs: Iterable[Input]) -> list[Any]:
        """Each input's likeliest label, or its number. A pair is a tuple, or a line with a tab between its texts."""
        logits = self.logits(inputs)
        return logits[:, 0].tolist() if self.labels is None else [self.labels[index] for index in logits.argmax(1)]

    def probabilities(self, inputs: Iterable[Input]) -> np.ndarray:
        """A row for each input, in the order of `labels`."""
        if self.labels is None:
            raise UserError("this model predicts a number, not classes")
        return softmax(self.logits(inputs), axis=1)

    def logits(self, inputs: Iterable[Input]) -> np.ndarray:
        framed = self.frame(inputs if isinstance(inputs, str) else list(map(self._texts, inputs)))
        logits = np.zeros((len(framed.second), self.module.classes), np.float32)
        for number, outputs in self.read(framed, "class_logits"):
            logits[number] = outputs[0]
        return logits

    def _texts(self, given: Any) -> Any:
        texts = given.split("\t", 0 if self.pairs is False else 1) if isinstance(given, str) else given
        if self.pairs is not None and isinstance(texts, list | tuple) and len(texts) != 1 + self.pairs:
            wanted = "two texts, with a tab between them" if self.pairs else "single texts"
            raise UserError(f"this model takes {wanted}, but got {given!r:.60}")
        # Training drops the white space around a text too.
        return [text.strip() for text in as_strings(texts)] if isinstance(texts, list | tuple) else texts
