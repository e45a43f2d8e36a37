"""A source's lines, once read."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from .cache import cache_folder
from .errors import UserError


class Text:
    """Lines, or lists of tokens, held in a nameless temporary file so that even a stream can be read again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._file = tempfile.TemporaryFile(dir=cache_folder("data"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, int, pa.Schema]] = []
        self._lines = 0
        # One hash for each kind of content keeps the digest independent of where blocks begin.
        self._characters, self._string_lengths, self._list_lengths = (xxhash.xxh3_128() for _ in range(3))

    def __len__(self) -> int:
        return self._lines

    @property
    def digest(self) -> str:
        """The same for the same lines, however they were stored."""
        return xxhash.xxh3_128_hexdigest(
            self._characters.digest() + self._string_lengths.digest() + self._list_lengths.digest()
        )

    def append(self, lines: Sequence[Any], tokens: bool = False) -> None:
        """Add strings, or with `tokens` lists of strings."""
        try:
            block = pa.array(lines, pa.list_(pa.string()) if tokens else pa.string())
        except (pa.ArrowException, UnicodeError, TypeError) as error:
            expected = "a list of strings" if tokens else "a string"
            raise UserError(f"{self.name}: each item must be {expected}, in UTF-8 if it is bytes ({error})") from None
        strings = block.flatten() if tokens else block
        if block.null_count or strings.null_count:
            raise UserError(f"{self.name}: None stands where text should be")
        if tokens:
            self._list_lengths.update(pc.list_value_length(block).to_numpy())
        lengths = pc.binary_length(strings).to_numpy()
        self._string_lengths.update(lengths)
        self._characters.update(memoryview(strings.buffers()[2] or b"")[: lengths.sum()])

        batch = pa.record_batch([block], ["line"])
        start = self._file.seek(0, 2)
        self._blocks.append((start, self._file.write(batch.serialize()), batch.schema))
        self._lines += len(block)

    def blocks(self) -> Iterator[pa.Array]:
        for start, size, schema in self._blocks:
            self._file.seek(start)
            yield pa.ipc.read_record_batch(self._file.read(size), schema)[0]

    def strings(self) -> Iterator[list[str]]:
        """The blocks, for a reader that splits text itself."""
        for block in self.blocks():
            if not pa.types.is_string(block.type):
                raise UserError(f"{self.name}: this recipe takes each text as one string, not as a list of tokens")
            yield block.to_pylist()

    def take(self, indices: np.ndarray) -> list[str]:
        """The lines at ascending `indices`."""
        lines, start = [], 0
        for block in self.blocks():
            lines += block.take(indices[(start <= indices) & (indices < start + len(block))] - start).to_pylist()
            start += len(block)
        return lines

    def __iter__(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in block.to_pylist())
