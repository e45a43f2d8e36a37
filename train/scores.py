"""The usual metrics of each task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sacrebleu

from ..zoo.word_vectors import WordVectors

_ANALOGY_VOCABULARY = 30_000


def text_scores(
    outputs: Sequence[str], references: Sequence[str], lowercase: bool = False, tokenize: str = "13a"
) -> dict[str, Any]:
    """sacreBLEU's BLEU and chrF, against references as they were written."""
    bleu = sacrebleu.BLEU(lowercase, force=True, tokenize=tokenize)
    return {
        "bleu": bleu.corpus_score(outputs, [references]).score,
        "chrf": sacrebleu.CHRF(lowercase=lowercase).corpus_score(outputs, [references]).score,
        "signature": str(bleu.get_signature()),
    }


def analogy_scores(vectors: WordVectors, questions: Sequence[Sequence[str]]) -> dict[str, Any]:
    """For each `a b c d`, whether `d` is nearest to `b - a + c` among the 30,000 most frequent words, in any case."""
    words = vectors.index_to_key[:_ANALOGY_VOCABULARY]
    index = _index_ignoring_case(words)
    asked = np.array([[index.get(word.lower(), -1) for word in question] for question in questions])
    asked = asked[(asked >= 0).all(1)]
    unit, spelling = vectors.unit_vectors[: len(words)], np.array([index[word.lower()] for word in words])
    right = 0
    for start in range(0, len(asked), 1024):
        a, b, c, d = asked[start : start + 1024].T
        cosines = (unit[b] - unit[a] + unit[c]) @ unit.T
        for given in a, b, c:
            cosines[spelling == given[:, None]] = -np.inf
        right += int((spelling[cosines.argmax(1)] == d).sum())
    return {"accuracy": right / len(asked) if len(asked) else None, "coverage": len(asked) / len(questions)}


def word_pair_scores(vectors: WordVectors, pairs: Sequence[tuple[str, str, float]]) -> dict[str, Any]:
    """The rank correlation of cosines with people's ratings, over the pairs whose words are known in any case."""
    from scipy.stats import spearmanr  # Slow to import, and training never needs it.

    index, unit = _index_ignoring_case(vectors.index_to_key), vectors.unit_vectors
    known = [
        (unit[index[first.lower()]] @ unit[index[second.lower()]], rating)
        for first, second, rating in pairs
        if first.lower() in index and second.lower() in index
    ]
    varies = len(known) > 1 and np.ptp(known, axis=0).all()
    return {
        "spearman": float(spearmanr(*zip(*known, strict=True))[0]) if varies else None,
        "coverage": len(known) / len(pairs),
    }


def _index_ignoring_case(words: Sequence[str]) -> dict[str, int]:
    """Each spelling goes to its most frequent form."""
    return {word.lower(): index for index, word in reversed(list(enumerate(words)))}
