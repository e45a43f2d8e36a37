"""Word vectors as the initial token embeddings of a network, frozen or not."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import optax
from jaxtyping import Array, PyTree

from ....data.errors import UserError
from ....data.tokenizers.learned import UNKNOWN, Tokenizer
from ....zoo.layers.roles import Role, map_with_roles
from ....zoo.vectors.words import WordVectors

log = logging.getLogger("lexax")


def pretrained_rows(vectors: WordVectors, tokenizer: Tokenizer, dim: int) -> tuple[list[int], np.ndarray]:
    """The tokens that are words of `vectors`, and their vectors, scaled to the mean norm of random rows."""
    if vectors.vector_size != dim:
        raise UserError(f"--init has vectors of size {vectors.vector_size}; add --model.dim {vectors.vector_size}")
    found = {}
    for token, word in tokenizer.whole_words().items():
        # Prefer a known word in another letter case to a vector built from n-grams.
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
    def written(table: Array) -> np.ndarray:
        copy = np.array(table)
        copy[list(tokens)] = rows
        return copy

    return _change_tables(params, vocab_size, written)


def freeze_rows(vocab_size: int, tokens: Sequence[int]) -> optax.GradientTransformation:
    """Other rows, such as the end token's, were not pretrained, and still train."""
    moves = np.isin(np.arange(vocab_size), tokens, invert=True)[:, None]
    return optax.stateless(lambda updates, _: _change_tables(updates, vocab_size, lambda table: table * moves))


def _change_tables(tree: PyTree, vocab_size: int, change: Callable[[Array], Array | np.ndarray]) -> PyTree:
    tables = Role.TOKEN_EMBEDDING, Role.STATIC_EMBEDDING
    return map_with_roles(lambda role, leaf: change(leaf) if role in tables and len(leaf) == vocab_size else leaf, tree)
