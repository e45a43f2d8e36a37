"""A BERT that gives a text, or a pair, a class or a number."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import PyTree

from ....data.tokenizers.bert import BertTokenizer
from ..classification import BaseClassifier
from .encoder import Encoder, Input


class Classifier(Encoder, BaseClassifier):
    def __init__(
        self,
        module: Any,
        params: PyTree,
        tokenizer: BertTokenizer,
        labels: Sequence[str] | None,
        pairs: bool | None = None,
    ) -> None:
        super().__init__(module, params, tokenizer)
        self.labels, self.pairs = labels, pairs

    def logits(self, inputs: Iterable[Input]) -> np.ndarray:
        framed = self.frame(inputs if isinstance(inputs, str) else list(map(self._texts, inputs)))
        logits = np.zeros((len(framed.second), self.module.classes), np.float32)
        for number, outputs in self.read(framed, "class_logits"):
            logits[number] = outputs[0]
        return logits
