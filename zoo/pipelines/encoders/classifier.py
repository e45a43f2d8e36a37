"""A BERT that gives a text, or a pair, a class or a number."""

from collections.abc import Iterable, Sequence
from typing import Self

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ....data.tokenizers.base import BaseTokenizer
from ....data.types import Json
from ...abilities import TextOrPair
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.family import labels_of
from ...formats.huggingface.sentence_transformers import has_sigmoid
from ...formats.saved_run import SavedRun
from ..classification import BaseClassifier, unstandardized
from .encoder import Encoder


class Classifier(Encoder, BaseClassifier):
    def __init__(
        self,
        module: nn.Module,
        params: PyTree,
        tokenizer: BaseTokenizer,
        labels: Sequence[str] | None = None,
        pairs: bool | None = None,
    ) -> None:
        super().__init__(module, params, tokenizer)
        self.labels, self.pairs = labels, pairs

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        tokenizer, record = cls.load_tokenizer(run), run.record
        return cls(run.module, unstandardized(run.params, record), tokenizer, record["labels"], record["pairs"])

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        model, theirs = super().from_checkpoint(checkpoint), checkpoint.settings
        model.labels = labels_of(theirs) if model.module.classes > 1 else None
        model.pairs, model.numbered, model.pooling = theirs.get("lexax_pairs"), "lexax_pairs" not in theirs, None
        model.sigmoid = not model.labels and has_sigmoid(checkpoint.folder, theirs)
        return model

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        tokens = self.tokenize(inputs if isinstance(inputs, str) else list(map(self._texts, inputs)))
        logits = np.zeros((len(tokens.second), self.module.classes), np.float32)
        for index, outputs in self.token_outputs(tokens, type(self.module).class_logits):
            logits[index] = outputs[0]
        return logits

    def _head_settings(self) -> dict[str, Json]:
        labels = self.labels or ["LABEL_0"]
        settings: dict[str, Json] = {"id2label": dict(enumerate(labels)), "lexax_pairs": self.pairs}
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
        if not self.sigmoid:  # With no problem type, the pipelines of transformers apply one to a single output.
            settings["problem_type"] = "single_label_classification" if self.labels else "regression"
        if not self.labels:
            activation = "activation.Sigmoid" if self.sigmoid else "linear.Identity"
            settings["sentence_transformers"] = {"activation_fn": f"torch.nn.modules.{activation}"}
        return settings
