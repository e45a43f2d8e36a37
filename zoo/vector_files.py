"""The exchange formats for word vectors."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.errors import UserError

_ROWS_AT_ONCE = 8192


def write_word2vec_text(path: Path, words: Sequence[str], vectors: np.ndarray) -> None:
    """A line with the two sizes, then a word and its numbers on each line. The numbers read back to the same bits."""
    if unwritable := [word for word in words if " " in word or "\n" in word]:
        raise UserError(
            f"word2vec's format cannot hold a word with a space or a line feed, and {len(unwritable)} have one, "
            f"such as {unwritable[0]!r}. Join the parts of such tokens with _ before training"
        )
    partial = path.with_name(f"{path.name}.partial")
    with open(partial, "w", encoding="utf-8", newline="\n") as file:
        print(*vectors.shape, file=file)
        for start in range(0, len(words), _ROWS_AT_ONCE):
            block = vectors[start : start + _ROWS_AT_ONCE]
            numbers = pa.array(block.ravel()).cast(pa.string())
            rows = pc.binary_join(pa.ListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], numbers), " ")
            file.writelines(f"{word} {row}\n" for word, row in zip(words[start:], rows.to_pylist(), strict=False))
    os.replace(partial, path)
