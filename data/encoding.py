"""Lines as token ids in the cache."""

from pathlib import Path
from typing import Any

import numpy as np

from .cache import cached, open_ragged, write_ragged
from .ragged import Ragged
from .spelling import LETTERS, Speller
from .text import Text
from .tokenizer import END, Tokenizer

_MOST_LINES_TO_LEARN_FROM = 2_000_000  # for each text


def learn_tokenizer(texts: tuple[Text, ...], **settings: Any) -> Tokenizer:
    """One vocabulary for all of `texts`. Past two million lines it learns from an even sample, to bound memory."""

    def build(folder: Path) -> None:
        lines = (
            line.strip()
            for text in texts
            for block in text.blocks()
            for line in block[:: -(-len(text) // _MOST_LINES_TO_LEARN_FROM)].to_pylist()
        )
        (folder / "tokenizer.json").write_text(Tokenizer.learn(lines, **settings).to_json(), encoding="utf-8")

    return Tokenizer.load(cached(["tokenizer", [text.digest for text in texts], settings], build) / "tokenizer.json")


def encode_lines(text: Text, tokenizer: Tokenizer | Speller, after_end: bool = False) -> Ragged:
    """A sequence for each line. `after_end` puts an end symbol first, so that there is something to predict from."""

    def build(folder: Path) -> None:
        with write_ragged(folder / "lines") as append:
            append(Ragged.of([[END]] if after_end else []))
            for block in text.blocks():
                lines = tokenizer.encode([line.strip() for line in block.to_pylist()])
                append(Ragged.of([line.ravel() if isinstance(line, np.ndarray) else line for line in lines]))

    lines = open_ragged(cached(["tokens", text.digest, tokenizer.to_json(), after_end], build) / "lines")
    spelled = isinstance(tokenizer, Speller)
    return Ragged(lines.values.reshape(-1, LETTERS), lines.offsets // LETTERS) if spelled else lines


def count_tokens(tokens: np.ndarray, size: int) -> np.ndarray:
    """How often each id occurs, without a copy of `tokens`."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, tokens, 1)
    return counts
