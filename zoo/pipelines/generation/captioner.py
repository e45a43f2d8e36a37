"""A trained captioner, ready for image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.io.images import as_bytes, decode
from ....data.tokenizers.learned import END, START, Tokenizer
from ... import decoding
from ...configs.search import Search
from ...formats import run_folder
from ...models.recurrent.captioning import vision_of
from ..batching import Padded, padded_batches
from ..image_encoder import ImageEncoder
from .generator import Generator, Hypothesis, Memory, Output, check_new_tokens

_HELD_AT_ONCE = 256  # feature maps


class ImageAttention(NamedTuple):
    pixels: np.ndarray
    """The image as the model sees it."""
    words: list[str]
    weights: np.ndarray
    """Where it looked as it began each word, of shape (words, rows, columns)."""


class Captioner(Generator):
    """`generate` takes paths, bytes, Pillow images or arrays, and gives a blank for an image that cannot be read.

    `module.apply({"params": params}, pixels, target)` is the pure function underneath.
    """

    @classmethod
    def from_run(cls, folder: Path, saved: dict[str, Any], module: Any, params: PyTree) -> Self:
        return cls(module, params, Tokenizer.load(folder / run_folder.TOKENIZER))

    @property
    def encoder(self) -> ImageEncoder:
        return ImageEncoder(vision_of(self.module), self.params["vision"], self.module.config.image_size)

    def search(self, lines: Iterable[Any], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        return self.search_features(self.encoder.feature_maps(lines), search, n, first_line)

    def search_features(
        self, maps: Iterable[np.ndarray | None], search: Search, n: int = 1, first_line: int = 0
    ) -> list[list[Output]]:
        """`search`, for images that the encoder has already seen."""
        maps, found = iter(maps), list[list[Output]]()
        while block := list(islice(maps, _HELD_AT_ONCE)):
            found += self._search(block, search, n, first_line + len(found))
        return found

    def stream(self, line: Any, *, first_line: int = 0, **search: Any) -> Iterator[str]:
        yield self.n_best([line], 1, first_line=first_line, **search)[0][0].text

    def align(self, image: Any, caption: str) -> ImageAttention:
        """Where the model looks in `image` as it writes `caption`."""
        if not self.module.config.attends:
            raise UserError("this model has no attention to show")
        pixels, (ids,) = decode(as_bytes(image), self.module.config.image_size), self.tokenizer.ids([caption.strip()])
        target = np.zeros((1, max(len(ids) + 1, self.module.config.max_length)), np.int32)
        target[0, : len(ids) + 1] = START, *ids
        weights = np.asarray(_weights(self.module, self.params, self.encoder.encode(pixels[None]), target))[0, 0]
        texts = self.tokenizer.decode(ids[:length] for length in range(len(ids) + 1))
        words = texts[-1].split()
        starts = np.searchsorted([len(text.split()) for text in texts[1:]], np.arange(1, len(words) + 1))
        side = round(weights.shape[1] ** 0.5)
        return ImageAttention(pixels, words, weights[starts].reshape(-1, side, side))

    def _settle(self, search: Search) -> Search:
        check_new_tokens(search, self.module.config.max_length)
        if search.coverage_penalty:
            raise UserError("--coverage-penalty needs a translator that attends to its source")
        return replace(search, beam=search.beam or (1 if search.samples else 3))

    def _inputs(self, lines: list[Any]) -> Sequence[Any]:
        # All maps have one shape, so each is batched as a single token would be.
        return [[] if places is None else places[None] for places in lines]

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or self.module.config.max_length

    def _task(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, Any]:
        return decoding.decoder_of(self.module, steps, START, END), tokens[:, 0]

    def _batches(self, inputs: list[Any], copies: int, memory: Memory) -> Iterator[Padded]:
        return padded_batches(inputs, 1, 16 * copies, np.float32, memory)

    def _output(self, tokens: Any, hypothesis: Hypothesis) -> Output:
        return Output(self.tokenizer.decode([hypothesis.tokens])[0], hypothesis.score, END not in hypothesis.tokens)


@partial(jax.jit, static_argnums=0)
def _weights(module: Any, params: PyTree, places: Array, target: Array) -> Array:
    return decoding.source_weights(module.apply({"params": params}, places, target, mutable="intermediates")[1])[0]
