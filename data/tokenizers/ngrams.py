"""Character n-grams, hashed into buckets exactly as fastText does it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ragged import Ragged
from ..types import Arrays

_CHUNK = 4096  # rows moved at once
_WORDS_AT_ONCE = 2**16


def ngram_buckets(words: Sequence[str], min_n: int, max_n: int, buckets: int) -> Ragged:
    """For each word, the buckets of its n-grams between `<` and `>`, by their start and then their length."""
    starts = range(0, len(words), _WORDS_AT_ONCE)
    return Ragged.joined(
        [_hash_ngrams(words[start : start + _WORDS_AT_ONCE], min_n, max_n, buckets) for start in starts]
    )


def _hash_ngrams(words: Sequence[str], min_n: int, max_n: int, buckets: int) -> Ragged:
    """32-bit FNV-1a over UTF-8, for all n-grams at once: each round extends every n-gram by a character."""
    text = np.frombuffer("".join(f"<{word}>" for word in words).encode("utf-8", "surrogatepass"), np.int8)
    lengths = np.array([len(word) + 2 for word in words], np.int64)
    word = np.repeat(np.arange(len(words)), lengths)
    character = np.arange(len(word))
    room = lengths.cumsum()[word] - character
    first_byte = np.flatnonzero(text & -64 != -128)
    size = np.diff(first_byte, append=len(text))
    # fastText widens each byte as a signed char, which sets the high bits for everything but ASCII.
    widened = text.astype(np.uint32)

    max_n = min(max_n, int(lengths.max(initial=0)))
    running = np.full(len(word), 2166136261, np.uint32)
    hashes, wanted = np.zeros((len(word), max_n), np.uint32), np.zeros((len(word), max_n), bool)
    for n in range(1, max_n + 1):
        last = np.minimum(character + n - 1, len(word) - 1)
        for byte in range(size.max()):
            longer = (running ^ widened.take(first_byte[last] + byte, mode="clip")) * np.uint32(16777619)
            running = np.where(byte < size[last], longer, running)
        bracket_alone = (n == 1) & ((room == 1) | (room == lengths[word]))
        hashes[:, n - 1], wanted[:, n - 1] = running, (n >= min_n) & (n <= room) & ~bracket_alone
    offsets = np.append(0, wanted.sum(1).cumsum()[lengths.cumsum() - 1])
    return Ragged((hashes[wanted] % buckets).astype(np.int32), offsets)


@dataclass(frozen=True)
class NgramRows:
    """Each word's rows in fastText's input table: its own, then its n-grams'."""

    rows: Ragged

    @classmethod
    def of(cls, ngrams: Ragged, buckets: np.ndarray) -> "NgramRows":
        """`buckets` is sorted, and holds those that have rows. They follow the words' own."""
        words = len(ngrams)
        rows = np.insert(words + np.searchsorted(buckets, ngrams.values), ngrams.offsets[:-1], np.arange(words))
        return cls(Ragged(rows.astype(np.int32), ngrams.offsets + np.arange(words + 1)))

    def for_step(self, centres: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, Arrays]:
        """Number the distinct words among `centres`, and list their rows.

        `rows` and `owners` pair each row with its word, in `chunks` filled chunks. `shares` and `counts` have, for each
        word, one over its number of rows and its occurrences. Sizes are rounded up so that few shapes occur, and the
        last word, with a share of 0, owns the padding.
        """
        counts = np.bincount(centres[real], minlength=len(self.rows))
        present = np.flatnonzero(counts)
        spelled = self.rows.select(present)
        chunks = -(-len(spelled.values) // _CHUNK)
        words, entries = 2 ** len(present).bit_length(), _CHUNK * 2 ** chunks.bit_length()
        number = np.full(len(counts), words - 1, np.int32)
        number[present] = np.arange(len(present))

        def padded(values: np.ndarray, size: int, dtype: type, fill: int = 0) -> np.ndarray:
            return np.pad(values.astype(dtype), (0, size - len(values)), constant_values=fill)

        owners = np.repeat(np.arange(len(present), dtype=np.int32), spelled.lengths)
        return number.take(centres), {
            "rows": padded(spelled.values, entries, np.int32).reshape(-1, _CHUNK),
            "owners": padded(owners, entries, np.int32, words - 1).reshape(-1, _CHUNK),
            "chunks": np.array(chunks, np.int32),
            "shares": padded(1 / spelled.lengths, words, np.float32),
            "counts": padded(counts[present], words, np.float32),
        }
