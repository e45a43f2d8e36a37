"""A trained CNN or ViT, ready for image files."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Self

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ...data.errors import UserError
from ...data.io.images import STRETCH, Resizing, as_bytes, decode
from ...data.io.threads import map_ahead
from ...data.tallies import Tally
from ..formats.huggingface.checkpoint import Checkpoint
from ..models.vit import ViT
from ..retrieval.searcher import Searcher
from .batching import Batcher
from .network import Network


class ImageEncoder(Network, Searcher):
    """`module.apply({"params": params}, pixels)` is the pure function underneath. It takes pixels from 0 to 255."""

    def __init__(self, module: nn.Module, params: PyTree, size: int = 224) -> None:
        super().__init__(module, params)
        self.size, self.resizing = size, resizing_of(module)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        module, params = checkpoint.module, checkpoint.params
        return cls(module, params, module.config.image_size) if isinstance(module, ViT) else cls(module, params)

    def embed(self, images: Iterable[object]) -> np.ndarray:
        """A ViT's class token, or the mean of a CNN's feature map. An image that cannot be read gets zeros."""
        if isinstance(self.module, ViT):
            dim, found = (
                self.module.config.dim,
                self._encode_all(images, lambda pixels: self._apply([pixels], ViT.embed)),
            )
        else:
            dim, found = (
                self.module.config.widths[-1],
                self._encode_all(images, lambda pixels: self.encode(pixels).mean(1)),
            )
        return np.reshape([np.zeros(dim, np.float32) if each is None else each for each in found], (-1, dim))

    def feature_maps(self, images: Iterable[object]) -> Iterator[np.ndarray | None]:
        """For each path, bytes, Pillow image or array, its (places, features). None is for a blank or a bad file."""
        return self._encode_all(images, self.encode)

    def pixels(self, image: object) -> np.ndarray:
        """An image as the encoder sees it."""
        return decode(as_bytes(image), self.size, resizing=self.resizing)

    def _encode_all(
        self, images: Iterable[object], encode: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[np.ndarray | None]:
        images, faults, good = as_images(images), [], 0

        def read(image: object) -> np.ndarray | None:
            try:
                return None if isinstance(image, str) and not image.strip() else self.pixels(image)
            except UserError as error:
                named = isinstance(image, str | os.PathLike) and os.fspath(image) not in str(error)
                faults.append(f"{image} ({error})" if named else str(error))
                return None

        decoded, batcher = map_ahead(read, images), Batcher(lambda rows, _: 512 * rows * self.size**2, cpu_tokens=8)
        rows = batcher.height(1, 64 if len(images) > 1 else 1)  # Two heights, since each is compiled.
        while block := list(islice(decoded, rows)):
            pixels = np.zeros((rows, self.size, self.size, 3), np.uint8)
            for row, each in enumerate(block):
                pixels[row], good = (0, good) if each is None else (each, good + 1)
            yield from (None if each is None else found for each, found in zip(block, encode(pixels), strict=False))
        Tally(len(faults), len(faults) + good, "images cannot be read", ", ".join(faults[:5]), fatal=True).report()

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        maps = self._apply([pixels])[: len(pixels)]
        return maps.reshape(len(maps), -1, maps.shape[-1])

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        return [np.zeros((self.size, self.size, 3), np.uint8)]


def resizing_of(encoder: nn.Module) -> Resizing:
    return Resizing(encoder.config.resample, encoder.config.crop) if isinstance(encoder, ViT) else STRETCH


def as_images(images: Iterable[object]) -> list[object]:
    if isinstance(images, str | bytes) or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4:
        raise UserError("give a list of images, one for each input")
    return list(images)
