"""The usual metrics of word and sentence vectors."""

from collections.abc import Sequence

import numpy as np

from ...data.readers.ratings import Analogy, RatedPair
from ...zoo.abilities import Embeds
from ...zoo.retrieval.cosines import nearest, normalized
from ...zoo.vectors.sentences import SentenceVectors
from ...zoo.vectors.words import WordVectors
from .label_scores import correlations

_ANALOGY_VOCABULARY = 30_000


def analogy_scores(vectors: WordVectors, questions: Sequence[Analogy]) -> dict[str, float | None]:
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


def word_pair_scores(vectors: WordVectors, pairs: Sequence[RatedPair]) -> dict[str, float | None]:
    """The correlation of cosines with ratings, over the pairs whose words have vectors in any letter case."""
    index = _index_ignoring_case(vectors.index_to_key)
    known = np.array([pair.first.lower() in index and pair.second.lower() in index for pair in pairs])

    def vector(word: str) -> np.ndarray:
        if word.lower() in index:
            return vectors.vectors[index[word.lower()]]
        return vectors[word] if vectors.has_vector(word) else np.zeros(vectors.vector_size)

    first, second = np.array([(vector(pair.first), vector(pair.second)) for pair in pairs]).swapaxes(0, 1)
    scored = first.any(1) & second.any(1)
    scores = _correlate(first, second, pairs, scored) | {"coverage": float(scored.mean())}
    if (scored != known).any():
        scores["spearman_in_vocabulary"] = _correlate(first, second, pairs, known)["spearman"]
    return scores


def sentence_pair_scores(model: Embeds, pairs: Sequence[RatedPair]) -> dict[str, float | None]:
    """The correlation of cosines with ratings. A sentence with no vector has a cosine of 0 with everything."""
    vectors = model.embed([sentence for pair in pairs for sentence in (pair.first, pair.second)])
    first, second = vectors[::2], vectors[1::2]
    scores = _correlate(first, second, pairs, np.ones(len(pairs), bool))
    scores["coverage"] = float((first.any(1) & second.any(1)).mean())
    if isinstance(model, WordVectors | SentenceVectors):
        tokens = [token for pair in pairs for token in f"{pair.first} {pair.second}".split()]
        scores["token_coverage"] = float((model.encode(tokens).lengths > 0).mean())
    return scores


def _correlate(
    first: np.ndarray, second: np.ndarray, pairs: Sequence[RatedPair], chosen: np.ndarray
) -> dict[str, float | None]:
    cosines = (normalized(first) * normalized(second)).sum(1)
    return correlations(cosines[chosen], np.array([pair.rating for pair in pairs])[chosen])


def _index_ignoring_case(words: Sequence[str]) -> dict[str, int]:
    """Each spelling goes to its most frequent form."""
    return {word.lower(): index for index, word in reversed(list(enumerate(words)))}
