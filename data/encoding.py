"""Lines as token ids in the cache."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .cache import cached, open_ragged, write_ragged
from .ragged import Ragged, ranges
from .spelling import LETTERS, Speller
from .text import Text
from .tokenizer import END, Tokenizer, Vocabulary

log = logging.getLogger("lexax")

_MOST_LINES_TO_LEARN_FROM = 2_000_000  # for each text


@dataclass(frozen=True)
class _Sample:
    """Past two million lines an even sample, to bound memory. It can be read more than once."""

    texts: tuple[Text, ...]

    def __iter__(self) -> Iterator[str]:
        for text in self.texts:
            for block in text.strings():
                yield from map(str.strip, block[:: -(-len(text) // _MOST_LINES_TO_LEARN_FROM)])


def learn_tokenizer(texts: tuple[Text, ...], family: Any = Tokenizer, **settings: Any) -> Any:
    """One vocabulary for all of `texts`. `family` is its class."""

    def build(folder: Path) -> None:
        (folder / "tokenizer.json").write_text(family.learn(_Sample(texts), **settings).to_json(), encoding="utf-8")

    key = [family.__name__, [text.digest for text in texts], settings]
    return family.load(cached(key, build) / "tokenizer.json")


def encode_lines(text: Text, tokenizer: Vocabulary | Speller, after_end: bool = False) -> Ragged:
    """A sequence for each line. `after_end` puts an end symbol first, so that there is something to predict from."""
    spelled = isinstance(tokenizer, Speller)

    def build(folder: Path) -> None:
        with write_ragged(folder / "lines") as append:
            append(Ragged.of([[END]] if after_end else []))
            for block in text.strings():
                lines: Any = tokenizer.encode([line.strip() for line in block])
                append(Ragged.of([line.ravel() for line in lines] if spelled else lines))

    lines = open_ragged(
        cached([type(tokenizer).__name__, text.digest, tokenizer.to_json(), after_end], build) / "lines"
    )
    return Ragged(lines.values.reshape(-1, LETTERS), lines.offsets // LETTERS) if spelled else lines


def cut_long(sequences: Ragged, most: int, what: str) -> Ragged:
    """The first `most` tokens of each. Those that had more are counted."""
    if not (long := sequences.lengths > most).any():
        return sequences
    log.warning(f"{long.sum():,} of {len(long):,} {what} were cut to the model's {most:,} tokens (--model.max-length)")
    lengths = np.minimum(sequences.lengths, most)
    return Ragged(sequences.values[ranges(sequences.offsets[:-1], lengths)], np.append(0, lengths.cumsum()))


def count_tokens(tokens: np.ndarray, size: int) -> np.ndarray:
    """How often each id occurs, without a copy of `tokens`."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, tokens, 1)
    return counts
