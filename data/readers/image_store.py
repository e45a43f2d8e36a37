"""Random access to a set of image files."""

import json
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash
from tqdm.auto import tqdm

from ..batching.prefetch import prefetch
from ..errors import UserError
from ..io.cache import cache_folder, cached
from ..io.images import STRETCH, Resizing, decode

_BATCH_SIZE = 8  # images


class ImageStore:
    """Keeps the files, still compressed, in one temporary file, so that even an archive allows random access."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._file = tempfile.TemporaryFile(dir=cache_folder("data"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._hashes, self._indices = [0], list[str](), dict[str, int]()

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> bytes:
        return self._contents[self._offsets[index] : self._offsets[index + 1]]

    def add(self, name: str, content: bytes) -> int:
        """Return the image's index. Duplicates share one, so they never fall on both sides of a split."""
        if (digest := xxhash.xxh3_128_hexdigest(content)) not in self._indices:
            self._indices[digest] = len(self)
            self.names.append(name)
            self._hashes.append(digest)
            self._offsets.append(self._offsets[-1] + self._file.write(content))
        return self._indices[digest]

    def digest(self, indices: Iterable[int]) -> str:
        return xxhash.xxh3_128_hexdigest("".join(self._hashes[index] for index in indices).encode())

    def faults(self) -> dict[int, str]:
        """What is wrong with each image that cannot be decoded."""

        def build(folder: Path) -> None:
            found = []
            for index in range(len(self)):
                try:
                    decode(self[index], 32)
                except UserError as error:
                    found.append([index, str(error)])
            (folder / "faults.json").write_text(json.dumps(found))

        return dict(json.loads((cached(["faults", self.digest(range(len(self)))], build) / "faults.json").read_text()))

    def features(
        self,
        indices: np.ndarray,
        size: int,
        encode: Callable[[np.ndarray], np.ndarray],
        key: object,
        resizing: Resizing = STRETCH,
    ) -> np.ndarray:
        """`encode` of each image, cached under `key` and memory-mapped in float16."""
        faults = self.faults()

        def pixels(step: int) -> np.ndarray:
            block = np.zeros((_BATCH_SIZE, size, size, 3), np.uint8)
            for row, index in enumerate(indices[step * _BATCH_SIZE : (step + 1) * _BATCH_SIZE]):
                block[row] = 0 if index in faults else decode(self[index], size, resizing=resizing)
            return block

        def build(folder: Path) -> None:
            steps = range(0, len(indices), _BATCH_SIZE)
            progress = tqdm(steps, "Image features", unit_scale=_BATCH_SIZE, disable=None, leave=False)
            with open(folder / "features", "wb") as file:
                for _, block in zip(progress, prefetch(pixels), strict=False):
                    file.write((found := encode(block).astype(np.float16)).data)
            (folder / "shape.json").write_text(json.dumps([len(indices), *found.shape[1:]]))

        folder = cached(["features", self.digest(indices), size, key], build)
        shape = tuple(json.loads((folder / "shape.json").read_text()))
        return np.memmap(folder / "features", np.float16, "r", shape=shape)

    @cached_property
    def _contents(self) -> mmap.mmap:
        """Threads can share a memory map, but not a file position. One byte is added, since a map cannot be empty."""
        self._file.write(b"\0")
        self._file.flush()
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
