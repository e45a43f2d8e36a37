"""A trained captioner, ready for image files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Unpack

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ... import decoding
from ...abilities import Output
from ...configs.search import Search, SearchOptions
from ...models.recurrent.captioning import Captioning, vision_of
from ..image_encoder import ImageEncoder
from .generator import Generator

_HELD_AT_ONCE = 256  # feature maps


class ImageAttention(NamedTuple):
    pixels: np.ndarray
    """The image as the model sees it."""
    words: list[str]
    weights: np.ndarray
    """The attention at the first token of each word, of shape (words, rows, columns)."""


class Captioner(Generator):
    """`generate` takes paths, bytes, Pillow images or arrays, and gives a blank for an image that cannot be read.

    `module.apply({"params": params}, pixels, target)` is the pure function underneath.
    """

    module: Captioning
    cpu_tokens = 256

    @property
    def encoder(self) -> ImageEncoder:
        return ImageEncoder(vision_of(self.module), self.params["vision"], self.module.config.image_size)

    def decode(self, lines: Iterable[object], search: Search, n: int = 1, first_line: int = 0) -> list[list[Output]]:
        return self.decode_features(self.encoder.feature_maps(lines), search, n, first_line)

    def decode_features(
        self, maps: Iterable[np.ndarray | None], search: Search, n: int = 1, first_line: int = 0
    ) -> list[list[Output]]:
        """`decode`, from the encoder's feature maps."""
        maps, found = iter(maps), list[list[Output]]()
        while block := list(islice(maps, _HELD_AT_ONCE)):
            # All maps have one shape, so each is batched as a single token.
            inputs = [np.zeros(0) if each is None else each[None].astype(np.float32) for each in block]
            found += self._decode(inputs, search, n, first_line + len(found))
        return found

    def stream(self, line: object, *, first_line: int = 0, **search: Unpack[SearchOptions]) -> Iterator[str]:
        yield self.n_best([line], 1, first_line=first_line, **search)[0][0].text

    def align(self, image: object, caption: str) -> ImageAttention:
        """The model's attention to `image` as it generates `caption`."""
        if not self.module.config.attends:
            raise UserError("this model has no attention to show")
        pixels, (ids,) = self.encoder.pixels(image), self.tokenizer.ids([caption.strip()])
        target = np.zeros((1, max(len(ids) + 1, self.module.config.max_length)), np.int32)
        target[0, : len(ids) + 1] = np.array([self.special.start, *ids])
        weights = np.asarray(_weights(self.module, self.params, self.encoder.encode(pixels[None]), target))[0, 0]
        texts = self.tokenizer.decode(ids[:length] for length in range(len(ids) + 1))
        words = texts[-1].split()
        starts = np.searchsorted([len(text.split()) for text in texts[1:]], np.arange(1, len(words) + 1))
        side = round(weights.shape[1] ** 0.5)
        return ImageAttention(pixels, words, weights[starts].reshape(-1, side, side))

    def _with_defaults(self, search: Search) -> Search:
        return replace(super()._with_defaults(search), beam=search.beam or (1 if search.samples else 3))

    def _limit(self, length: int, search: Search) -> int:
        return search.max_new_tokens or self.max_length

    def _min_width(self, hypotheses: int) -> int:
        return 1

    def _decoder(self, steps: int, tokens: Array, lengths: Array) -> tuple[decoding.Decoder, PyTree]:
        return super()._decoder(steps, tokens[:, 0], lengths)

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        side = self.module.config.image_size
        return [np.zeros((side, side, 3), np.uint8), *super()._example_inputs(length)]


@partial(jax.jit, static_argnums=0)
def _weights(module: nn.Module, params: PyTree, places: Array, target: Array) -> Array:
    return decoding.source_weights(module.apply({"params": params}, places, target, mutable="intermediates")[1])[0]
