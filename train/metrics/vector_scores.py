"""The usual metrics of word and sentence vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...data.readers.ratings import Analogy, RatedPair
from ...zoo.vectors.search import nearest, normalized
from ...zoo.vectors.words import WordVectors

_ANALOGY_VOCABULARY = 30_000


def analogy_scores(vectors: WordVectors, questions: Sequence[Analogy]) -> dict[str, Any]:
    """For each `a b c d`, whether `d` is nearest to `b - a + c` among the 30,000 most frequent words, in any case.

    Sections whose names start with `gram` are the syntactic ones.
    """
    words = vectors.index_to_key[:_ANALOGY_VOCABULARY]
    index = _index_ignoring_case(words)
    asked = np.array([[index.get(word.lower(), -1) for word in question.words] for question in questions])
    covered = (asked >= 0).all(1)
    asked, syntactic = asked[covered], np.array([question.section.startswith("gram") for question in questions])
    unit, spelling = normalized(vectors.vectors[: len(words)]), np.array([index[word.lower()] for word in words])
    a, b, c, d = asked.T
    # The three given words are ruled out in all their spellings, so that many more neighbours are needed.
    count = 3 * int(np.bincount(spelling).max()) + 1
    neighbours = spelling[nearest(unit[b] - unit[a] + unit[c], unit, np.ones(len(unit), np.float32), count)[0]]
    allowed = (neighbours[..., None] != asked[:, None, :3]).all(2)
    right = neighbours[np.arange(len(asked)), allowed.argmax(1)] == d
    parts = {"accuracy": right}
    if syntactic.any():
        parts |= {"semantic": right[~syntactic[covered]], "syntactic": right[syntactic[covered]]}
    shares = {name: float(part.mean()) if len(part) else None for name, part in parts.items()}
    return shares | {"coverage": float(covered.mean())}


def word_pair_scores(vectors: WordVectors, pairs: Sequence[RatedPair]) -> dict[str, Any]:
    """How cosines agree with people's ratings, over the pairs whose words have vectors in any letter case."""
    index = _index_ignoring_case(vectors.index_to_key)
    known = np.array([pair.first.lower() in index and pair.second.lower() in index for pair in pairs])

    def vector(word: str) -> np.ndarray:
        if word.lower() in index:
            return vectors.vectors[index[word.lower()]]
        return vectors[word] if vectors.has_vector(word) else np.zeros(vectors.vector_size)

    first, second = np.array([(vector(pair.first), vector(pair.second)) for pair in pairs]).swapaxes(0, 1)
    scored = first.any(1) & second.any(1)
    figures = _agreement(first, second, pairs, scored) | {"coverage": float(scored.mean())}
    if (scored != known).any():
        figures["spearman_in_vocabulary"] = _agreement(first, second, pairs, known)["spearman"]
    return figures


def sentence_pair_scores(model: Any, pairs: Sequence[RatedPair]) -> dict[str, Any]:
    """The same over all pairs. A sentence with no vector has a cosine of 0 with everything."""
    vectors = model.embed([sentence for pair in pairs for sentence in (pair.first, pair.second)])
    first, second = vectors[::2], vectors[1::2]
    figures = _agreement(first, second, pairs, np.ones(len(pairs), bool))
    figures["coverage"] = float((first.any(1) & second.any(1)).mean())
    if hasattr(model, "encode"):
        tokens = [token for pair in pairs for token in f"{pair.first} {pair.second}".split()]
        figures["token_coverage"] = float((model.encode(tokens).lengths > 0).mean())
    return figures


def correlations(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    from scipy.stats import pearsonr, spearmanr  # Slow to import, and training seldom needs it.

    if len(truth) < 2 or not np.ptp(predicted) or not np.ptp(truth):
        return {"spearman": None, "pearson": None}
    return {"spearman": float(spearmanr(predicted, truth)[0]), "pearson": float(pearsonr(predicted, truth)[0])}


def _agreement(first: np.ndarray, second: np.ndarray, pairs: Sequence[RatedPair], chosen: np.ndarray) -> dict[str, Any]:
    cosines = (normalized(first) * normalized(second)).sum(1)
    return correlations(cosines[chosen], np.array([pair.rating for pair in pairs])[chosen])


def _index_ignoring_case(words: Sequence[str]) -> dict[str, int]:
    """Each spelling goes to its most frequent form."""
    return {word.lower(): index for index, word in reversed(list(enumerate(words)))}
