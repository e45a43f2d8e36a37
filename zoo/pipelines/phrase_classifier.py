"""A trained text CNN, ready for text."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.examples.encoding import truncate
from ...data.ragged import Ragged
from ...data.readers.sources import as_strings
from ...data.tokenizers.learned import START, Tokenizer
from ..formats import run_folder
from .batching import in_few_heights
from .classification import BaseClassifier, unstandardized
from .placement import shard_batch, to_host


class Filter(NamedTuple):
    height: int
    weights: np.ndarray
    """What a unit of its response adds to each class's logit."""
    phrases: list[tuple[str, float]]
    """The windows that excite it most, with its response to each."""


class PhraseClassifier(BaseClassifier):
    """`module.apply({"params": params}, ids)` is the pure function underneath. A start symbol leads the ids."""

    pairs = False

    def __init__(self, module: Any, params: PyTree, tokenizer: Tokenizer, labels: Sequence[str] | None) -> None:
        self.module, self.params, self.tokenizer, self.labels = module, jax.device_put(params), tokenizer, labels

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(
            module, unstandardized(params, saved), Tokenizer.load(folder / run_folder.TOKENIZER), saved["labels"]
        )

    def logits(self, inputs: Iterable[Any]) -> np.ndarray:
        texts = as_strings(inputs if isinstance(inputs, str) else [self._texts(each)[0] for each in inputs])
        logits = np.zeros((len(texts), self.module.classes), np.float32)
        for batch, outputs in self._read(texts, "class_logits"):
            row, position = np.nonzero(segments := batch["tokens_segments"])
            logits[batch["number"][row, position]] = outputs[row, segments[row, position] - 1]
        return logits

    def filters(self, texts: Iterable[str], top: int = 3) -> list[Filter]:
        """Each filter, with the `top` different phrases of `texts` that it responds to most."""
        config = self.module.config
        heights = np.repeat(config.heights, config.filters).tolist()
        found: list[dict[tuple[int, ...], float]] = [{} for _ in heights]
        for batch, outputs in self._read([text.strip() for text in as_strings(texts)], "responses"):
            tokens, number = batch["tokens"].ravel(), np.where(batch["tokens"], batch["number"], -1).ravel()
            responses = np.where(tokens, outputs.reshape(len(tokens), -1).T, 0)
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

    def _read(self, texts: list[str], method: str) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
        if not texts:
            return
        tokens = prepend_start(Ragged.of(self.tokenizer.encode(texts)), self.module.config.max_length, "inputs")
        room = 4096 if jax.default_backend() == "cpu" else 65536
        room = max(min(room, 2**26 // self.module.classes), 64)  # Any place in a row may get logits.
        for batch in in_few_heights(packed(tokens, room, {"number": np.arange(len(texts))})):
            inputs = shard_batch(self.params, [batch["tokens"], batch["tokens_segments"]])
            yield batch, to_host(_apply(self.module, method, self.params, *inputs))[: len(batch["tokens"])]


def prepend_start(encoded: Ragged, most: int, what: str) -> Ragged:
    """Each text with a start symbol in place of its end symbol. Filters see an end by the zeros that follow it."""
    values = np.roll(encoded.values, 1)
    values[encoded.offsets[:-1]] = START
    return truncate(Ragged(values, encoded.offsets), most, what)


def packed(tokens: Ragged, room: int, values: dict[str, np.ndarray], **options: Any) -> Batches:
    """A convolution costs no more in a wide row, so rows are wide enough for one shape to serve most texts."""
    return Batches({"tokens": tokens}, room, narrowest=max(16, room // 8), values=values, **options)


@partial(jax.jit, static_argnums=(0, 1))
def _apply(module: Any, method: str, params: PyTree, tokens: Array, segments: Array) -> Array:
    return module.apply({"params": params}, tokens, segments, method=method)
