"""Word vectors as the starting embeddings of a dense model, frozen or not.

It applies to every parameter whose name ends in `embedding` and that has a row for each token.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.tokenizers.learned import UNKNOWN, Tokenizer
from ....zoo.vectors.words import WordVectors

log = logging.getLogger("lexax")


def starting_rows(vectors: WordVectors, tokenizer: Tokenizer, dim: int) -> tuple[list[int], np.ndarray]:
    """The tokens that are words of `vectors`, and their vectors, scaled alike to the length that fresh rows have."""
    if vectors.vector_size != dim:
        raise UserError(f"--init has vectors of {vectors.vector_size} numbers; add --model.dim {vectors.vector_size}")
    found = {}
    for token, word in tokenizer.whole_words().items():
        # These spellings are tried in the vocabulary before n-grams are asked to guess.
        forms = word, word.lower(), *([word.capitalize(), word.upper()] if tokenizer.lowercases else [])
        form = next((form for form in forms if form in vectors), word)
        if token > UNKNOWN and vectors.has_vector(form):
            found[token] = form
    if not found:
        raise UserError("no token of the vocabulary is among the vectors of --init")
    log.info(f"{len(found):,} of {len(tokenizer):,} tokens start from --init")
    rows = vectors[found.values()]
    return list(found), rows / np.linalg.norm(rows, axis=1).mean()


def with_rows(params: PyTree, vocab_size: int, tokens: Sequence[int], rows: np.ndarray) -> PyTree:
    def written(table: np.ndarray) -> np.ndarray:
        table = np.array(table)
        table[list(tokens)] = rows
        return table

    return _change_tables(params, vocab_size, written)


def freeze_rows(vocab_size: int, tokens: Sequence[int]) -> optax.GradientTransformation:
    """Other rows, such as the end symbol's, have had no training, and still learn."""
    moves = np.isin(np.arange(vocab_size), tokens, invert=True)[:, None]
    return optax.stateless(lambda updates, _: _change_tables(updates, vocab_size, lambda table: table * moves))


def _change_tables(tree: PyTree, vocab_size: int, change: Callable[[Any], Any]) -> PyTree:
    def visit(path: tuple[Any, ...], leaf: Any) -> Any:
        name = path[-1].key
        return (
            change(leaf) if name.endswith("embedding") and "position" not in name and len(leaf) == vocab_size else leaf
        )

    return jax.tree.map_with_path(visit, tree)
