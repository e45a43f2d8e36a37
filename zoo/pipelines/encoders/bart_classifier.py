"""A BART that gives a text, or a pair, a class. The usual model for classifying with no training is one."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from ....data.readers.sources import as_strings
from ....data.tokenizers.bert import BertTokenizer
from ....data.types import PathLike
from ...abilities import TextOrPair
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.export import export
from ...formats.huggingface.tokenizer import encoder_special_tokens, tokenizer_settings
from ...models.bart import Bart
from ..batching import Batch
from ..classification import BaseClassifier
from ..network import TextNetwork
from .classifier import head_settings, read_head
from .encoder import inference_batches


class BartClassifier(TextNetwork, BaseClassifier):
    module: Bart
    tokenizer: BertTokenizer
    start: int
    """The decoder's first token."""

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        model = cls(checkpoint.module, checkpoint.params, BertTokenizer(checkpoint.tokenizer()))
        model.start = checkpoint.settings.get("decoder_start_token_id", model.tokenizer.end)
        read_head(model, checkpoint)
        return model

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        examples = [as_strings(inputs)] if isinstance(inputs, str) else list(map(self._texts, inputs))
        tokens = self.tokenizer.build_inputs(map(self.tokenizer.ids, examples), self.max_length, "inputs").tokens
        logits, lengths = np.zeros((len(tokens), self.module.classes), np.float32), tokens.lengths

        def arrays(batch: Batch) -> list[np.ndarray]:
            return [batch.tokens, batch.segments, np.full_like(batch.tokens, self.start)]

        for batch, outputs in self._run(inference_batches(tokens, self.module.config), arrays, Bart.class_logits):
            rows, columns = batch.starts()
            chosen = batch.examples[rows, columns]
            logits[chosen] = outputs[rows, columns + lengths[chosen] - 1]
        return logits

    def save(self, path: PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens."""
        backend, special = self.tokenizer.backend, self.tokenizer.special
        ids = {"pad_token_id": special.pad, "eos_token_id": self.tokenizer.end, "decoder_start_token_id": self.start}
        reading = tokenizer_settings(backend, self.max_length) | encoder_special_tokens(backend)
        files = {"config.json": head_settings(self) | ids, "tokenizer_config.json": reading}
        export(path, format, self.module, self.params, self.tokenizer, files)

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        return super()._example_inputs(length) * 2
