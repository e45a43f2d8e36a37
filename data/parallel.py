"""Parallel text as token ids in the cache."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .cache import cached, open_ragged, write_ragged
from .errors import UserError
from .ragged import Ragged
from .text import Text
from .tokenizer import Tokenizer

log = logging.getLogger("lexax")

_MOST_LINES_TO_LEARN_FROM = 2_000_000  # for each side


@dataclass(frozen=True)
class Pairs:
    sequences: dict[str, Ragged]
    """`source` and `target`, with a sequence for every line."""
    usable: np.ndarray
    """The lines where neither side is blank or too long."""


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


def encode_pairs(source: Text, target: Text, tokenizer: Tokenizer, max_length: int, purpose: str = "training") -> Pairs:
    """Pairs that cannot be used are counted and reported, never cut."""
    sequences = {"source": _encode(source, tokenizer), "target": _encode(target, tokenizer)}
    lengths = np.stack([side.lengths for side in sequences.values()])
    faults = {
        "a blank side": (lengths == 1).any(0),
        f"over {max_length} tokens on a side (--model.max-length)": (lengths > max_length).any(0),
    }
    usable = np.flatnonzero(~np.any(list(faults.values()), axis=0))
    if not len(usable):
        raise UserError(f"{source.name}: every pair has {' or '.join(f for f in faults if faults[f].any())}")
    for fault, lines in faults.items():
        if lines.any():
            count = f"{lines.sum():,} of {len(lines):,} pairs"
            log.warning(
                f"{source.name}: {purpose} leaves out {count} with {fault}, the first on line {lines.argmax() + 1}"
            )
    return Pairs(sequences, usable)


def _encode(text: Text, tokenizer: Tokenizer) -> Ragged:
    def build(folder: Path) -> None:
        with write_ragged(folder / "lines") as append:
            for block in text.blocks():
                append(Ragged.of(tokenizer.encode([line.strip() for line in block.to_pylist()])))

    return open_ragged(cached(["tokens", text.digest, tokenizer.to_json()], build) / "lines")
