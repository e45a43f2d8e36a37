"""A trained CNN, ready for image files."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ...data.io.images import as_bytes, decode
from ...data.io.threads import map_ahead
from .placement import shard_batch, to_host

log = logging.getLogger("lexax")


class ImageEncoder:
    """`module.apply({"params": params}, pixels)` is the pure function underneath. It takes pixels from 0 to 255."""

    def __init__(self, module: Any, params: PyTree, size: int = 224) -> None:
        self.module, self.params, self.size = module, jax.device_put(params), size

    def embed(self, images: Iterable[Any]) -> np.ndarray:
        """The mean of each image's feature map, or zeros for one that cannot be read."""
        zeros = np.zeros(self.module.config.widths[-1], np.float32)
        means = [zeros if found is None else found.mean(0) for found in self.feature_maps(images)]
        return np.reshape(means, (-1, len(zeros)))

    def feature_maps(self, images: Iterable[Any]) -> Iterator[np.ndarray | None]:
        """For each path, bytes, Pillow image or array, its (places, features). None is for a blank or a bad file."""
        images, faults, good = as_images(images), [], 0

        def read(image: Any) -> np.ndarray | None:
            try:
                return None if isinstance(image, str) and not image.strip() else decode(as_bytes(image), self.size)
            except UserError as error:
                named = isinstance(image, str | os.PathLike) and os.fspath(image) not in str(error)
                faults.append(f"{image} ({error})" if named else str(error))
                return None

        decoded, most = map_ahead(read, images), 8 if jax.default_backend() == "cpu" else 64
        rows = most if len(images) > 1 else 1  # Each height costs a compilation.
        while block := list(islice(decoded, rows)):
            pixels = np.zeros((rows, self.size, self.size, 3), np.uint8)
            for row, each in enumerate(block):
                pixels[row], good = (0, good) if each is None else (each, good + 1)
            yield from (
                None if each is None else found for each, found in zip(block, self.encode(pixels), strict=False)
            )
        if faults:
            problem = f"{len(faults):,} of {len(images):,} images cannot be read: {', '.join(faults[:5])}"
            if not good:
                raise UserError(problem)
            log.warning(problem)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        return to_host(_places(self.module, self.params, shard_batch(self.params, pixels)))[: len(pixels)]


def as_images(images: Iterable[Any]) -> list[Any]:
    if isinstance(images, str | bytes) or not isinstance(images, Iterable) or getattr(images, "ndim", 4) != 4:
        raise UserError("give a list of images, one for each input")
    return list(images)


@partial(jax.jit, static_argnums=0)
def _places(module: Any, params: PyTree, pixels: Array) -> Array:
    return jax.lax.collapse(module.apply({"params": params}, pixels), 1, 3)
