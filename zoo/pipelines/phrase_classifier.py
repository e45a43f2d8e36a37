"""A trained text CNN, ready for text."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ...data.examples.encoding import truncate
from ...data.ragged import Ragged
from ...data.readers.sources import as_strings
from ...data.tokenizers.base import BaseTokenizer
from ...data.tokenizers.learned import START
from ..abilities import TextOrPair
from ..formats.saved_run import SavedRun
from ..models.text_cnn import TextCNN
from .batching import Batch, Batcher
from .classification import BaseClassifier, calibrated
from .network import Method, TextNetwork


class Filter(NamedTuple):
    height: int
    weights: np.ndarray
    """What a unit of its response adds to each class's logit."""
    phrases: list[tuple[str, float]]
    """The windows that excite it most, with its response to each."""


class PhraseClassifier(TextNetwork, BaseClassifier):
    """`module.apply({"params": params}, ids)` is the pure function underneath. The ids begin with a start token."""

    module: TextCNN
    pairs: bool | None = False

    def __init__(
        self, module: nn.Module, params: PyTree, tokenizer: BaseTokenizer, labels: Sequence[str] | None
    ) -> None:
        super().__init__(module, params, tokenizer)
        self.labels = labels

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        params, thresholds = calibrated(run)
        model = cls(run.module, params, cls.load_tokenizer(run), run.record["labels"])
        model.thresholds = thresholds
        return model

    def logits(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        texts = as_strings(inputs if isinstance(inputs, str) else [self._texts(each)[0] for each in inputs])
        logits = np.zeros((len(texts), self.module.classes), np.float32)
        for batch, outputs in self._outputs(texts, type(self.module).class_logits):
            starts = batch.starts()
            logits[batch.examples[starts]] = outputs[starts[0], batch.segments[starts] - 1]
        return logits

    def filters(self, texts: Iterable[str], top: int = 3) -> list[Filter]:
        """Each filter, with the `top` different phrases of `texts` that it responds to most."""
        config = self.module.config
        heights = np.repeat(config.heights, config.filters).tolist()
        found: list[dict[tuple[int, ...], float]] = [{} for _ in heights]
        for batch, outputs in self._outputs([text.strip() for text in as_strings(texts)], type(self.module).responses):
            tokens, number = batch.tokens.ravel(), batch.examples.ravel()
            responses = np.where(tokens, outputs[: len(batch.tokens)].reshape(len(tokens), -1).T, 0)
            # A common phrase can take many of the first places.
            for index, starts in enumerate(np.argsort(-responses, axis=1)[:, : 4 * top]):
                for start in starts[responses[index, starts] > 0]:
                    window = slice(start, start + heights[index])
                    phrase = tuple(tokens[window][number[window] == number[start]].tolist())
                    found[index][phrase] = float(responses[index, start])

        def strongest(responses: dict[tuple[int, ...], float]) -> list[tuple[str, float]]:
            phrases = heapq.nlargest(top, responses, key=responses.__getitem__)
            return list(zip(self.tokenizer.decode(phrases), map(responses.__getitem__, phrases), strict=True))

        weights = np.asarray(self.params["classifier"]["kernel"], np.float32)
        return list(map(Filter, heights, weights, map(strongest, found)))

    def _outputs(self, texts: list[str], method: Method) -> Iterator[tuple[Batch, np.ndarray]]:
        tokens = prepend_start(Ragged.of(self.tokenizer.encode(texts)), self.max_length, "inputs")
        # Any place in a row may get logits. A convolution costs no more in a wide row, so one width serves most texts.
        floats = sum(self.module.config.heights) * self.module.config.filters + 16 * self.module.classes
        width = 512 if self.module.classes < 2**16 else 32
        batches = Batcher(lambda rows, width: 4 * rows * width * floats, min_width=width, packs=True)(tokens)
        return self._run(batches, lambda batch: (batch.tokens, batch.segments), method)


def prepend_start(encoded: Ragged, most: int, what: str) -> Ragged:
    """Each text with a start symbol in place of its end symbol. Filters see an end by the zeros that follow it."""
    values = np.roll(encoded.values, 1)
    values[encoded.offsets[:-1]] = START
    return truncate(Ragged(values, encoded.offsets), most, what)
