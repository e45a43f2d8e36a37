"""Scores of an embedder: how high it ranks the relevant documents, and whether neighbours share their labels."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ...data.readers.ratings import RatedPair
from ...data.readers.retrieval.beir import Judged
from ...data.readers.retrieval.matches import Matches
from ...data.types import Json
from ...zoo.abilities import Embeds
from ...zoo.retrieval.cosines import nearest
from ...zoo.retrieval.index import Index
from ...zoo.retrieval.searcher import as_searcher
from .vector_scores import sentence_pair_scores

log = logging.getLogger("lexax")

_DEPTH = 100


def ranking_scores(rankings: Sequence[Sequence[str]], relevance: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """As trec_eval has them: a document's gain is its relevance, and its discount log2(1 + rank)."""
    discounts, rows = 1 / np.log2(np.arange(2, 12)), []
    for ranking, relevant in zip(rankings, relevance, strict=True):
        gains = np.array([relevant.get(name, 0) for name in ranking] + [0] * _DEPTH)[:_DEPTH]
        ideal, hits = np.array([*sorted(relevant.values(), reverse=True), *[0] * 10][:10]), gains > 0
        first = 1 / (hits.argmax() + 1) if hits[:10].any() else 0
        recalls = [hits[:depth].sum() / len(relevant) for depth in (10, _DEPTH)]
        rows.append([gains[:10] @ discounts / (ideal @ discounts), first, *recalls])
    return dict(zip(("ndcg@10", "mrr@10", "recall@10", "recall@100"), np.mean(rows, 0).tolist(), strict=True))


def search_scores(index: Index, judged: Sequence[Judged]) -> dict[str, float]:
    wanted = {name for each in judged for name in each.relevance}
    if lacking := wanted - {name for name in index.ids if name in wanted}:
        log.warning(
            f"The corpus lacks {len(lacking):,} relevant documents, such as {min(lacking)!r}. They count as missed"
        )
    rankings = []
    for each, hits in zip(judged, index.search([each.query for each in judged], _DEPTH + 1), strict=True):
        # In some sets the queries are documents too, and one that finds itself has found nothing.
        itself = [
            hit for hit in hits if hit["id"] == each.id and each.query in hit["text"] and each.id not in each.relevance
        ]
        rankings.append([hit["id"] for hit in hits if hit not in itself])
    return ranking_scores(rankings, [each.relevance for each in judged])


def match_scores(model: Embeds, matches: Matches, known: Matches | None = None) -> dict[str, Json]:
    """Anchors search among all positives and negatives. A labelled text takes the label of its nearest `known` one.

    Without `known`, that is the nearest of the other texts.
    """
    if matches.kind == "ratings":
        rated = zip(matches.texts, map(float, matches.values), strict=True)
        return sentence_pair_scores(model, [RatedPair(each[0], each[1], rating) for each, rating in rated])
    if matches.kind == "labels":
        vectors = model.embed([text for (text,) in matches.texts])
        table = model.embed([text for (text,) in known.texts]) if known else vectors
        rows = nearest(vectors, table, np.linalg.norm(table, axis=1), 1 if known else 2)[0]
        best = rows[:, 0] if known else np.where(rows[:, 0] == np.arange(len(rows)), rows[:, 1], rows[:, 0])
        return {"accuracy": float((np.array((known or matches).values)[best] == np.array(matches.values)).mean())}
    documents = {
        text: str(n) for n, text in enumerate(dict.fromkeys(text for each in matches.texts for text in each[1:]))
    }
    relevance = defaultdict[str, dict[str, float]](dict)
    for anchor, positive, *_ in matches.texts:
        relevance[anchor][documents[positive]] = 1
    index = Index(as_searcher(model), [(name, text) for text, name in documents.items()], cache=False)
    return search_scores(index, [Judged("", anchor, relevant) for anchor, relevant in relevance.items()])
