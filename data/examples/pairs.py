"""Parallel text as token ids in the cache."""

import logging
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from ..io.text import Text
from ..ragged import Ragged
from ..tokenizers.base import BaseTokenizer
from ..tokenizers.characters import source_tokenizer
from .encoding import encode_lines, first_tokens

log = logging.getLogger("lexax")


@dataclass(frozen=True)
class Pairs:
    sequences: dict[str, Ragged]
    """`source` and `target`, with a sequence for every line."""
    usable: np.ndarray
    """The lines where neither side is blank or too long."""


def encode_pairs(
    source: Text,
    target: Text,
    tokenizer: BaseTokenizer,
    max_length: int,
    purpose: str = "training",
    embedding: str = "table",
    truncate: bool = False,
) -> Pairs:
    """Pairs that cannot be used are skipped with a warning. With `truncate`, long ones are shortened and counted."""
    sequences = {
        "source": encode_lines(source, source_tokenizer(tokenizer, embedding)),
        "target": encode_lines(target, tokenizer),
    }
    for name, side in sequences.items():
        if truncate and (long := side.lengths > max_length).any():
            count = f"{long.sum():,} of {len(long):,} {name}s"
            log.warning(f"{source.name}: {count} were truncated to {max_length:,} tokens for {purpose}")
            sequences[name] = shorter = first_tokens(side, max_length)
            shorter.values[shorter.offsets[1:] - 1] = side.values[side.offsets[1:] - 1]  # The end token stays.
    lengths = np.stack([side.lengths for side in sequences.values()])
    faults = {
        "a blank side": (lengths == 1).any(0),
        f"over {max_length} tokens on a side (--model.max-length)": (lengths > max_length).any(0),
    }
    return Pairs(sequences, usable_pairs(source.name, faults, purpose))


def usable_pairs(name: str, faults: dict[str, np.ndarray], purpose: str) -> np.ndarray:
    """The pairs that have none of `faults`. The others are reported."""
    usable = np.flatnonzero(~np.any(list(faults.values()), axis=0))
    if not len(usable):
        raise UserError(f"{name}: every pair has {' or '.join(f for f in faults if faults[f].any())}")
    for fault, lines in faults.items():
        if lines.any():
            count = f"{lines.sum():,} of {len(lines):,} pairs"
            log.warning(f"{name}: {purpose} leaves out {count} with {fault}, the first on line {lines.argmax() + 1}")
    return usable
