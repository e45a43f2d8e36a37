"""A corpus as whitespace-separated words, counted and numbered with Arrow."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from ..errors import UserError
from ..io.cache import open_ragged, write_ragged
from ..io.text import Text
from ..io.threads import cores, map_ahead
from ..ragged import Ragged
from ..scripts import lower, split_unspaced

# Unlike the standard library's \w, this leaves combining marks with their letters.
split_off_punctuation = regex.compile(r"[\p{P}\p{S}]|[^\p{P}\p{S}]+").findall


@dataclass(frozen=True)
class WordCorpus:
    words: list[str]
    """After any known words, from the most frequent down. Ties go by first appearance."""
    counts: np.ndarray
    lines: Ragged
    """Indices into `words`. Words outside the vocabulary are left out."""


def encode_words(
    text: Text,
    min_count: int = 5,
    size: int | None = None,
    lowercase: bool = False,
    split_punctuation: bool = False,
    known: Sequence[str] = (),
    split_characters: bool = False,
    plain_i: bool = True,
) -> WordCorpus:
    """Keep the words seen at least `min_count` times, and at most `size` of them.

    The `known` words come first, in their order, however often they are seen; the limits apply to the others.
    """
    rules = lowercase, split_punctuation, split_characters, plain_i
    build = partial(_build, text, min_count, size, lambda lines: split_lines(lines, *rules), known)
    folder = text.cached(["words", text.digest, min_count, size, *rules, list(known)], build)
    words = json.loads((folder / "words.json").read_bytes())
    return WordCorpus(words, np.load(folder / "counts.npy"), open_ragged(folder / "lines"))


def _build(
    text: Text,
    min_count: int,
    size: int | None,
    split: Callable[[pa.Array], tuple[list[str], Ragged]],
    known: Sequence[str],
    folder: Path,
) -> None:
    # The final numbers depend on the counts, so a first pass numbers words as they appear.
    index = {word: number for number, word in enumerate(known)}
    counts = np.zeros(0, np.int64)
    blocks = 0
    with open(folder / "provisional", "w+b") as provisional:
        for distinct, block in map_ahead(split, text.blocks(), cores()):
            numbers = np.array([index.setdefault(word, len(index)) for word in distinct], np.int32)
            counts = np.pad(counts, (0, len(index) - len(counts)))
            np.add.at(counts, numbers, np.bincount(block.values, minlength=len(numbers)))
            np.save(provisional, numbers.take(block.values))
            np.save(provisional, block.offsets)
            blocks += 1
        if "" in index:  # Arrow leaves an empty word where a line starts or ends with a space.
            counts[index[""]] = 0

        new = counts[len(known) :]
        ranked = np.argsort(-new, kind="stable")[: np.count_nonzero(new >= min_count)][:size]
        ranked = np.append(np.arange(len(known)), len(known) + ranked)
        if np.count_nonzero(counts[ranked]) < 2:
            raise UserError(
                f"{text.name} has {counts.sum():,} words, and under 2 different ones occur {min_count} times or more; "
                "give more text or lower --vocab.min-count"
            )
        final = np.full(len(counts), -1, np.int32)
        final[ranked] = np.arange(len(ranked))
        provisional.seek(0)
        with write_ragged(folder / "lines") as append:
            for _ in range(blocks):
                append(Ragged(final.take(np.load(provisional)), np.load(provisional)).without_negatives())
    (folder / "provisional").unlink()
    words = list(index)
    (folder / "words.json").write_text(json.dumps([words[number] for number in ranked]))
    np.save(folder / "counts.npy", counts[ranked])


def split_lines(
    lines: pa.Array, lowercase: bool, split_punctuation: bool, split_characters: bool = False, plain_i: bool = True
) -> tuple[list[str], Ragged]:
    """A block's words, mostly distinct, and its lines as indices into them. Lists of tokens are not split further.

    `split_characters` is for scripts that have no spaces. With `plain_i`, İ is lower-cased to i.
    """
    given = pa.types.is_list(lines.type)
    tokens = lines if given else pc.utf8_split_whitespace(lines)
    encoded = tokens.flatten().dictionary_encode()
    distinct, indices, offsets = encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), tokens.offsets.to_numpy()
    if (split_punctuation or split_characters) and not given:
        parts = [
            split_off_punctuation(word) if split_punctuation and not word.isalnum() else [word] for word in distinct
        ]
        if split_characters:
            parts = [[piece for part in each for piece in split_unspaced(part)] for each in parts]
        distinct = list(chain.from_iterable(parts))
        pieces = Ragged(np.arange(len(distinct), dtype=np.int32), np.cumsum([0, *map(len, parts)])).select(indices)
        indices, offsets = pieces.values, pieces.offsets[offsets]
    # Python's rule, which differs from Arrow's for a few letters, is the one that users look words up by.
    return list(map(lower if plain_i else str.lower, distinct)) if lowercase else distinct, Ragged(indices, offsets)
