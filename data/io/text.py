"""The lines of a data source, stored on disk so that they can be read many times."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ..errors import UserError
from ..types import Json
from .cache import TOKENS, cache_folder, cached, copy_entry, entry_name, is_cached, is_intact
from .files import MAX_LINE
from .paths import is_remote, reading

log = logging.getLogger("lexax")


class _Block(NamedTuple):
    start: int
    size: int
    lines: int
    tokens: bool


class Text:
    """Lines, or lists of tokens, in a temporary file. Even a pipe can then be read again."""

    def __init__(self, name: str, file: IO[bytes] | None = None) -> None:
        self.name = name
        self._file = file or tempfile.TemporaryFile(dir=cache_folder("data"))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[_Block] = []
        self._lines = 0
        # One hash for each kind of content keeps the digest independent of where blocks begin.
        self._characters, self._string_lengths, self._list_lengths = (xxhash.xxh3_128() for _ in range(3))
        self._saved_digest: str | None = None
        self._saved_in: Path | None = None
        self.derived: set[Path] = set()
        """The cache's entries that have been made from it."""

    @classmethod
    def open(cls, path: Path, described: Json) -> Self:
        """Open what `save` wrote. Lines are read lazily."""
        text = cls(described["name"], path.open("rb"))
        text._blocks = [_Block(*block) for block in described["blocks"]]
        text._lines = sum(block.lines for block in text._blocks)
        text._saved_digest, text._saved_in = described["digest"], path.parent
        return text

    def save(self, path: Path) -> Json:
        """Write the lines to `path`, and return the description that `open` needs."""
        self._file.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._file, file, 2**24)
        return {"name": self.name, "digest": self.digest, "blocks": self._blocks}

    def cached(self, key: object, build: Callable[[Path], None], wait: bool = True) -> Path:
        """`cache.cached` for data derived from this text. An entry that was saved with the text is reused."""
        saved = self._saved_entry(key)
        if saved and not is_remote(saved) and not is_intact(saved):
            raise UserError(f"{saved} is damaged; tokenize the corpus again")

        def fill(folder: Path) -> None:
            if saved is None:
                if self._saved_in:
                    log.warning(f"{self._saved_in} was tokenized with other settings, so its text is read again")
                return build(folder)
            with reading(saved):
                copy_entry(saved, folder)
            if not is_intact(folder):
                raise UserError(f"{saved} is damaged; tokenize the corpus again")

        self.derived.add(folder := saved if saved and not is_remote(saved) else cached(key, fill, wait))
        return folder

    def fingerprints(self) -> np.ndarray:
        """A hash of each line that ignores letter case and spacing, to find duplicates."""

        def build(folder: Path) -> None:
            lines = ("".join(line.casefold().split()).encode() for line in self)
            np.save(folder / "lines.npy", np.fromiter(map(xxhash.xxh3_64_intdigest, lines), np.uint64, len(self)))

        return np.load(self.cached(["fingerprints", self.digest], build) / "lines.npy")

    def has_cached(self, key: object) -> bool:
        return is_cached(key) or self._saved_entry(key) is not None

    def _saved_entry(self, key: object) -> Path | None:
        entry = self._saved_in and self._saved_in / TOKENS / entry_name(key)
        return entry if entry and entry.exists() else None

    def __len__(self) -> int:
        return self._lines

    @property
    def block_sizes(self) -> list[int]:
        """In bytes."""
        return [block.size for block in self._blocks]

    @property
    def digest(self) -> str:
        """A hash of the lines, which does not depend on how they were stored."""
        return self._saved_digest or xxhash.xxh3_128_hexdigest(
            self._characters.digest() + self._string_lengths.digest() + self._list_lengths.digest()
        )

    def append(self, lines: Sequence[object], tokens: bool = False) -> None:
        """Add strings, or with `tokens` lists of strings."""
        try:
            block = pa.array(lines, _type(tokens))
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
        self._blocks.append(_Block(start, self._file.write(batch.serialize()), len(block), tokens))
        self._lines += len(block)

    def extend(self, lines: Iterable[object]) -> None:
        """Add any number of strings, a block at a time."""
        for block in in_blocks(lines):
            self.append(block)

    def blocks(self) -> Iterator[pa.Array]:
        return map(self._read, self._blocks)

    def strings(self) -> Iterator[list[str]]:
        """Blocks of strings, for a caller that tokenizes them itself."""
        for block in self.blocks():
            if not pa.types.is_string(block.type):
                raise UserError(f"{self.name}: this recipe takes each text as one string, not as a list of tokens")
            yield block.to_pylist()

    def take(self, indices: np.ndarray) -> list[str]:
        """The lines at ascending `indices`."""
        lines, start = [], 0
        for block in self._blocks:
            if len(inside := indices[slice(*np.searchsorted(indices, [start, start + block.lines]))]):
                stored = self._read(block)  # Its own `take` would import pandas, which takes half a second.
                lines += [stored[index].as_py() for index in (inside - start).tolist()]
            start += block.lines
        return lines

    def __iter__(self) -> Iterator[str]:
        return (line for block in self.blocks() for line in block.to_pylist())

    def _read(self, block: _Block) -> pa.Array:
        self._file.seek(block.start)
        return pa.ipc.read_record_batch(self._file.read(block.size), pa.schema({"line": _type(block.tokens)}))[0]


def _type(tokens: bool) -> pa.DataType:
    return pa.list_(pa.string()) if tokens else pa.string()


_BLOCK = 8192  # records


def in_blocks[Record](records: Iterable[Record]) -> Iterator[list[Record]]:
    block, size = [], 0
    for record in records:
        block.append(record)
        size += len(record) if isinstance(record, Sized) else 0
        if len(block) == _BLOCK or size > MAX_LINE:
            yield block
            block, size = [], 0
    if block:
        yield block
