"""A corpus as whitespace-separated words, counted and numbered at Arrow's speed."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cache import cached, open_ragged, write_ragged
from .errors import UserError
from .pipeline import map_ahead
from .ragged import Ragged
from .text import Text


@dataclass(frozen=True)
class WordCorpus:
    words: list[str]
    """From the most frequent down. Ties go by first appearance."""
    counts: np.ndarray
    lines: Ragged
    """Indices into `words`. Words outside the vocabulary are left out."""


def encode_words(text: Text, min_count: int = 5, size: int | None = None, lowercase: bool = False) -> WordCorpus:
    """Keep the words seen at least `min_count` times, and at most `size` of them."""
    build = partial(_build, text, min_count, size, lowercase)
    folder = cached(["words", text.digest, min_count, size, lowercase], build)
    words = json.loads((folder / "words.json").read_bytes())
    return WordCorpus(words, np.load(folder / "counts.npy"), open_ragged(folder / "lines"))


def _build(text: Text, min_count: int, size: int | None, lowercase: bool, folder: Path) -> None:
    # The final numbers depend on the counts, so a first pass numbers words as they appear.
    index: dict[str, int] = {}
    counts = np.zeros(0, np.int64)
    blocks = 0
    with open(folder / "draft", "w+b") as draft:
        for distinct, block in map_ahead(partial(_split, lowercase=lowercase), text.blocks()):
            numbers = np.array([index.setdefault(word, len(index)) for word in distinct], np.int32)
            counts = np.pad(counts, (0, len(index) - len(counts)))
            np.add.at(counts, numbers, np.bincount(block.values, minlength=len(numbers)))
            np.save(draft, numbers.take(block.values))
            np.save(draft, block.offsets)
            blocks += 1
        if "" in index:  # Arrow leaves an empty word where a line starts or ends with a space.
            counts[index[""]] = 0

        ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)][:size]
        if len(ranked) < 2:
            raise UserError(
                f"{text.name} has {counts.sum():,} words, and under 2 different ones occur {min_count} times or more; "
                "give more text or lower --vocab.min-count"
            )
        final = np.full(len(counts), -1, np.int32)
        final[ranked] = np.arange(len(ranked))
        draft.seek(0)
        with write_ragged(folder / "lines") as append:
            for _ in range(blocks):
                values, offsets = final.take(np.load(draft)), np.load(draft)
                append(Ragged(values[values >= 0], offsets - np.searchsorted(np.flatnonzero(values < 0), offsets)))
    (folder / "draft").unlink()
    words = list(index)
    (folder / "words.json").write_text(json.dumps([words[number] for number in ranked]))
    np.save(folder / "counts.npy", counts[ranked])


def _split(lines: pa.Array, lowercase: bool) -> tuple[list[str], Ragged]:
    """A block's distinct words, and its lines as indices into them."""
    tokens = lines if pa.types.is_list(lines.type) else pc.utf8_split_whitespace(lines)
    encoded = tokens.flatten().dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    if (
        lowercase
    ):  # Python's rule, which differs from Arrow's for a few letters, is the one that users look words up by.
        distinct = [word.lower() for word in distinct]
    return distinct, Ragged(encoded.indices.to_numpy(), tokens.offsets.to_numpy())
