"""A BERT that gives a text, or a pair, a class, several labels or a number."""

from collections.abc import Iterable, Sequence
from typing import Self

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.tokenizers.base import BaseTokenizer
from ....data.types import Json
from ...abilities import TextOrPair
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.family import label_settings, labels_of
from ...formats.huggingface.sentence_transformers import has_sigmoid
from ...formats.saved_run import SavedRun
from ..classification import BaseClassifier, calibrated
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
        (params, thresholds), record = calibrated(run), run.record
        model = cls(run.module, params, cls.load_tokenizer(run), record["labels"], record["pairs"])
        model.thresholds = thresholds
        return model

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        model = super().from_checkpoint(checkpoint)
        model.pooling = None
        read_head(model, checkpoint)
        return model

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        tokens = self.tokenize(inputs if isinstance(inputs, str) else list(map(self._texts, inputs)))
        logits = np.zeros((len(tokens.second), self.module.classes), np.float32)
        for index, outputs in self.token_outputs(tokens, type(self.module).class_logits):
            logits[index] = outputs[0]
        return logits

    def _head_settings(self) -> dict[str, Json]:
        return head_settings(self)


def read_head(model: BaseClassifier, checkpoint: Checkpoint) -> None:
    """Give `model` the meaning of a checkpoint's outputs."""
    theirs, count = checkpoint.settings, checkpoint.module.classes
    several = theirs.get("problem_type") == "multi_label_classification" and count > 1
    model.labels = labels_of(theirs) if count > 1 else None
    model.thresholds = theirs.get("lexax_thresholds", [0.5] * count) if several else None
    if several and len(model.thresholds or ()) != count:
        raise UserError(f"its lexax_thresholds are not one for each of its {count} labels")
    model.pairs, model.numbered = theirs.get("lexax_pairs"), "lexax_pairs" not in theirs
    model.sigmoid = not model.labels and has_sigmoid(checkpoint.folder, theirs)


def head_settings(model: BaseClassifier) -> dict[str, Json]:
    """What `read_head` reads from config.json."""
    settings = label_settings(model.labels or ["LABEL_0"]) | {"lexax_pairs": model.pairs}
    if model.thresholds is not None:
        settings |= {"problem_type": "multi_label_classification", "lexax_thresholds": list(model.thresholds)}
    elif not model.sigmoid:  # With no problem type, the pipelines of transformers apply one to a single output.
        settings["problem_type"] = "single_label_classification" if model.labels else "regression"
    if not model.labels:
        activation = "activation.Sigmoid" if model.sigmoid else "linear.Identity"
        settings["sentence_transformers"] = {"activation_fn": f"torch.nn.modules.{activation}"}
    return settings
