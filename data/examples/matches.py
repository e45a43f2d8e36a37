"""An embedder's examples as indices of texts, and which texts of a batch should be near each other."""

from collections.abc import Sequence

import numpy as np

from ..batching.contrastive import IGNORED, NEGATIVE, NO_TEXT, POSITIVE, Draw, Relate
from ..ragged import ranges
from ..readers.retrieval.matches import Matches


def contrasts(matches: Matches, prompts: Sequence[str]) -> tuple[list[str], Draw, Relate]:
    """The texts to embed, and the two functions that `ContrastiveBatches` takes.

    `prompts` go before the first text of an example and before the others.
    """
    texts = [[prompts[place > 0] + text for place, text in enumerate(each)] for each in matches.texts]
    if matches.kind != "pairs":
        flat = [text for each in texts for text in each]
        by = _by_label if matches.kind == "labels" else _by_rating
        return flat, *by(np.array(matches.values))
    numbers: dict[str, int] = {}
    examples = np.full((len(texts), max(map(len, texts))), NO_TEXT)
    for row, each in zip(examples, texts, strict=True):
        row[: len(each)] = [numbers.setdefault(text, len(numbers)) for text in each]
    return list(numbers), lambda random: random.permutation(examples), _by_pair(examples, len(numbers))


def _by_pair(examples: np.ndarray, count: int) -> Relate:
    """Each anchor meets all positives and negatives. None that matches it anywhere in the data is a negative."""
    from scipy.sparse import csr_array  # Slow to import.

    anchors, positives = examples[:, 0], examples[:, 1]
    pairs = np.append(anchors, positives), np.append(positives, anchors)
    matching = csr_array((np.ones(len(pairs[0]), bool), pairs), (count, count))

    def relate(batch: np.ndarray) -> np.ndarray:
        texts, width = batch.ravel(), batch.shape[1]
        candidates = (texts != NO_TEXT) & (np.arange(len(texts)) % width > 0)
        related = matching[batch[:, 0]][:, texts].toarray() | (batch[:, :1] == texts)
        relation = np.where(candidates & ~related, np.int8(NEGATIVE), np.int8(IGNORED))
        relation[np.arange(len(batch)), np.arange(len(batch)) * width + 1] = POSITIVE
        relation[batch[:, 0] == NO_TEXT] = IGNORED
        return relation[:, None]

    return relate


def _by_label(labels: np.ndarray) -> tuple[Draw, Relate]:
    """Texts come two of a label at a time, so that each has a match in its batch. Every text is an anchor."""
    classes = np.unique(labels, return_inverse=True)[1]
    counts = np.bincount(classes)
    even = counts + counts % 2

    def draw(random: np.random.Generator) -> np.ndarray:
        shuffled = random.permutation(len(classes))
        places = np.full(even.sum(), NO_TEXT)
        places[ranges(even.cumsum() - even, counts)] = shuffled[np.argsort(classes[shuffled], kind="stable")]
        return random.permutation(places.reshape(-1, 2))

    def relate(batch: np.ndarray) -> np.ndarray:
        texts = batch.ravel()
        relation = np.where(classes[texts, None] == classes[texts], np.int8(POSITIVE), np.int8(NEGATIVE))
        relation[(texts[:, None] == texts) | (texts[:, None] == NO_TEXT) | (texts == NO_TEXT)] = IGNORED
        return relation.reshape(len(batch), 2, -1)

    return draw, relate


def _by_rating(ratings: np.ndarray) -> tuple[Draw, Relate]:
    """A pair's target is the rank of its rating, from 1."""
    ranks, examples = np.unique(ratings, return_inverse=True)[1] + 1, np.arange(2 * len(ratings)).reshape(-1, 2)
    return (
        lambda random: random.permutation(examples),
        lambda batch: np.where(batch[:, 0] == NO_TEXT, 0, ranks[batch[:, 0] // 2]).astype(np.int32),
    )
