"""fastText's .bin: its settings, a dictionary, the input table and the output table, all little-endian."""

import struct
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ....data.errors import UserError
from ....data.io.files import open_binary
from ...configs.vectors import FastTextConfig
from .contents import Ngrams, VectorFile
from .word2vec import ESCAPED, MAX_DIM, MAX_WORD_BYTES, check_sizes, report_undecoded

_MAGIC, _VERSION = struct.pack("<i", 793712314), 12
_NEGATIVE_SAMPLING, _SKIPGRAM, _SUPERVISED = 2, 2, 3
_ROWS_AT_ONCE = 2**14
_EMPTY_BUCKETS = 2**32  # bytes. Unused buckets are zeros, which compress past any limit on expansion.


class _Settings(NamedTuple):
    dim: int
    window: int = 5
    epochs: int = 5
    min_count: int = 5
    negatives: int = 5
    word_ngrams: int = 1
    loss: int = _NEGATIVE_SAMPLING
    model: int = _SKIPGRAM
    buckets: int = 0
    min_n: int = 0
    max_n: int = 0
    rate_updates: int = 100
    threshold: float = 1e-4


_SETTINGS = struct.Struct("<12id")


def recognizes(head: bytes) -> bool:
    """The earliest files have no magic number, and are known by plausible settings."""
    if head.startswith(_MAGIC) or len(head) < _SETTINGS.size:
        return head.startswith(_MAGIC)
    settings = _Settings(*_SETTINGS.unpack_from(head))
    return 0 < settings.dim <= MAX_DIM and 0 < settings.loss <= 4 and 0 < settings.model <= 3


class _Reader:
    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path, self._buffer = file, path, bytearray()

    def take(self, size: int, part: str) -> bytearray:
        """Memory grows with what is really there, whatever size a header asks for."""
        while len(self._buffer) < size:
            self._fill(part)
        if size < 2**16:
            taken = self._buffer[:size]
            del self._buffer[:size]
        else:
            taken, self._buffer = self._buffer, self._buffer[size:]
            del taken[size:]
        return taken

    def unpack(self, layout: str, part: str = "header") -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), part))

    def word(self) -> bytearray:
        while (end := self._buffer.find(0)) < 0:
            if len(self._buffer) > MAX_WORD_BYTES:
                raise UserError(f"{self._path} is damaged: a word of its dictionary never ends")
            self._fill("dictionary")
        return self.take(end + 1, "dictionary")[:-1]

    def table(self, rows: int, dim: int, flagged: bool, part: str) -> np.ndarray:
        if flagged and self.unpack("<?", part)[0]:
            raise UserError(f"{self._path} is quantized (.ftz), which lexax does not read; use the model's .bin")
        if (shape := self.unpack("<2q", part)) != (rows, dim):
            raise UserError(f"{self._path} is damaged: its {part} claims the shape {shape}, not {(rows, dim)}")
        return np.frombuffer(self.take(4 * rows * dim, part), "<f4").reshape(rows, dim)

    def _fill(self, part: str) -> None:
        if not (more := self._file.read(2**20)):
            raise UserError(f"{self._path} is truncated: it ends inside its {part}")
        self._buffer += more


def read(path: Path, encoding: str) -> VectorFile:
    with open_binary(path, allowance=_EMPTY_BUCKETS) as file:
        reader = _Reader(file, path)
        start = reader.take(8, "header")
        version = struct.unpack("<4xi", start)[0] if start.startswith(_MAGIC) else 0
        if version > _VERSION:
            raise UserError(f"{path} has fastText's format version {version}; lexax reads up to {_VERSION}")
        start = bytearray() if version else start
        settings = _Settings(*_SETTINGS.unpack(start + reader.take(_SETTINGS.size - len(start), "header")))
        entries, count, labels, _ = reader.unpack("<3iq")
        pruned = reader.unpack("<q")[0] if version else -1
        check_sizes(path, count, settings.dim)
        check_sizes(path, count + settings.buckets, settings.dim)
        if entries != count + labels or min(labels, settings.buckets, settings.min_n, settings.max_n) < 0:
            raise UserError(f"{path} is damaged: the sizes in its header do not agree")

        dictionary = [(reader.word(), reader.unpack("<qb", "dictionary")[0]) for _ in range(entries)][:count]
        words = [word.decode(encoding, ESCAPED) for word, _ in dictionary]
        report_undecoded(path, words, encoding)
        reader.take(8 * max(pruned, 0), "dictionary")
        supervised = settings.model == _SUPERVISED
        inputs = reader.table(count + settings.buckets, settings.dim, version > 0, "input table")
        outputs = reader.table(labels if supervised else count, settings.dim, version > 0, "output table")
    if not np.isfinite(inputs.sum()):
        raise UserError(f"{path} is damaged: its input table is not finite")

    # Only negative sampling over words leaves an output table that training can go on from.
    trainable = not supervised and settings.loss == _NEGATIVE_SAMPLING
    plain = VectorFile(words, inputs[:count], np.array([n for _, n in dictionary]), outputs if trainable else None)
    # Classifiers before version 12 record n-gram bounds that they never used.
    if not settings.buckets or settings.max_n < max(settings.min_n, 1) or (supervised and version < 12):
        return plain
    config = FastTextConfig(settings.dim, max(settings.min_n, 1), settings.max_n, settings.buckets)
    return plain._replace(ngrams=Ngrams(config, np.arange(settings.buckets), inputs[count:]))


def write(file: IO[bytes], contents: VectorFile) -> None:
    """Vectors with no n-grams become a model with no buckets."""
    (words, vectors, counts, outputs, ngrams), (count, dim) = contents, contents.vectors.shape
    counts, settings = np.arange(count, 0, -1) if counts is None else np.maximum(counts, 1), _Settings(dim)
    if ngrams:
        settings = _Settings(dim, buckets=ngrams.config.buckets, min_n=ngrams.config.min_n, max_n=ngrams.config.max_n)

    file.write(_MAGIC + struct.pack("<i", _VERSION) + _SETTINGS.pack(*settings))
    file.write(struct.pack("<3i2q", count, count, 0, counts.sum(), -1))
    file.write(b"".join(word.encode() + struct.pack("<xqb", n, 0) for word, n in zip(words, counts, strict=True)))
    file.write(struct.pack("<?2q", False, count + settings.buckets, dim) + np.asarray(vectors, "<f4").tobytes())
    if ngrams:
        for start in range(0, settings.buckets, _ROWS_AT_ONCE):
            block = np.zeros((min(_ROWS_AT_ONCE, settings.buckets - start), dim), "<f4")
            used = slice(*np.searchsorted(ngrams.buckets, [start, start + len(block)]))
            block[ngrams.buckets[used] - start] = ngrams.vectors[used]
            file.write(block.tobytes())
    outputs = np.zeros((count, dim)) if outputs is None else outputs
    file.write(struct.pack("<?2q", False, count, dim) + np.asarray(outputs, "<f4").tobytes())
