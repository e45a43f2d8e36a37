"""Searching a corpus, and its scores."""

import json

import numpy as np
import pytest
from toys import write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.metrics.search_scores import ranking_scores
from lexax.zoo.retrieval.top_k import top_k

DOCUMENTS = {"007": "cat dog", "b": "oak", "c": "dog dog oak", "d": "???"}


@pytest.fixture
def model():
    return zoo.WordVectors(["cat", "dog", "oak"], np.eye(3, dtype="f"))


@pytest.fixture
def corpus(tmp_path):
    return write_lines(tmp_path / "corpus.csv", ["id,text", *map(",".join, DOCUMENTS.items())])


def test_blocks_give_the_exact_order():
    queries, documents = (np.random.default_rng(n).normal(size=(n, 8)).astype("f") for n in (5, 150))
    scores, rows = top_k(queries, np.split(documents, [64, 128]), 70)
    np.testing.assert_array_equal(rows, np.argsort(-queries @ documents.T)[:, :70])
    np.testing.assert_allclose(scores, np.take_along_axis(queries @ documents.T, rows, 1), atol=1e-5)


def test_a_corpus_is_embedded_again_only_when_it_or_the_model_changes(model, corpus, monkeypatch):
    sizes, embed = [], zoo.WordVectors.embed
    monkeypatch.setattr(zoo.WordVectors, "embed", lambda self, lines: sizes.append(len(lines)) or embed(self, lines))
    model.vectors *= 7  # No other test has cached these.
    first = model.search(["cat"], corpus)
    assert model.search(["cat"], corpus) == model.search(["cat"], DOCUMENTS) == first and sizes == [4, 1, 1, 1]
    corpus.write_text(corpus.read_text().replace("b,oak", "b,cat"))
    assert model.search(["cat"], corpus, 1) == [[{"id": "b", "score": 1, "text": "cat"}]]
    model.vectors[1] = model.vectors[0]
    assert model.search(["cat"], corpus, 1)[0][0]["id"] == "007" and sizes[4:] == [4, 1, 4, 1]


def test_the_command(model, corpus, lexax, tmp_path):
    model.save(vectors := tmp_path / "vectors.txt")
    lines = lexax("search", vectors, "--corpus", corpus, "--top", 2, "--json", stdin=b"dog\n\nunknown\n")
    best = [
        {"id": name, "score": pytest.approx(s**0.5), "text": DOCUMENTS[name]} for name, s in [("c", 0.8), ("007", 0.5)]
    ]
    assert list(map(json.loads, lines)) == [best, [], []]
    assert lexax("search", vectors, "--corpus", corpus, "--top", 1, stdin=b"\noak\n") == ["2\tb\t1.0000\toak"]


def test_a_reranker_sees_more_than_the_top(model, corpus):
    class Shortest:
        labels, pairs, probabilities = None, True, ...

        def classify(self, pairs):
            return [-len(text) for _, text in pairs]

    assert model.search(["cat oak"], corpus, 1, rerank=Shortest()) == [[{"id": "b", "score": -3, "text": "oak"}]]
    with pytest.raises(UserError, match="cross-encoder"):
        model.search(["cat"], corpus, rerank=model)


def test_scores_of_a_ranking():
    scores = ranking_scores([["x", "a", "b"], ["x"] * 10 + ["a"]], [{"a": 1, "b": 2, "c": 1}, {"a": 1}])
    ndcg = (1 / np.log2(3) + 2 / 2) / (2 + 1 / np.log2(3) + 1 / 2)
    assert scores == pytest.approx({"ndcg@10": ndcg / 2, "mrr@10": 1 / 4, "recall@10": 1 / 3, "recall@100": 5 / 6})


def test_a_beir_folder(model, tmp_path):
    documents = [{"_id": "1", "title": "cat", "text": "oak"}, {"_id": "2", "title": "", "text": "dog"}]
    write_lines(tmp_path / "corpus.jsonl", map(json.dumps, documents))
    write_lines(tmp_path / "queries.jsonl", [json.dumps({"_id": name, "text": name}) for name in ("cat", "dog", "oak")])
    (tmp_path / "qrels").mkdir()
    write_lines(tmp_path / "qrels/test.tsv", ["query-id\tcorpus-id\tscore", "cat\t1\t1", "dog\t1\t1", "dog\t2\t0"])
    scores = train.evaluate(model, tmp_path)
    assert (scores["mrr@10"], scores["recall@10"], scores["queries"]) == (0.75, 1, 2)
