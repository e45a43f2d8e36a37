"""Several labels for a text, and the data and batches of an embedder."""

import json

import numpy as np
import pytest
from toys import labelled_lines, reversal_pairs, write_lines

from lexax import data
from lexax.data.batching.contrastive import NEGATIVE, NO_TEXT, POSITIVE, ContrastiveBatches
from lexax.data.batching.shares import Share
from lexax.data.examples.matches import contrasts
from lexax.data.readers.retrieval.matches import Matches, read_matches

SETS = [["joy"], ["fear", "joy"], ["fear"], ["fear", "joy", "love"]]
TEXTS = [f"text number {number}" for number in range(4)]


def rows(line, join):
    return [line.format(text, join(labels)) for text, labels in zip(TEXTS, SETS, strict=True)]


@pytest.mark.parametrize(
    "name, lines",
    [
        ("a.csv", ["text,labels", *rows('{},"{}"', ", ".join)]),
        ("a.csv", ["text,labels", *rows("{},{}", "|".join)]),
        ("a.csv", ["text,labels", *rows('{},"{}"', str)]),
        ("a.jsonl", rows('{{"text": "{}", "labels": {}}}', json.dumps)),
        ("a.txt", rows("{1} {0}", lambda labels: " ".join(f"__label__{label}" for label in labels))),
    ],
)
def test_several_labels_are_told_from_the_data(tmp_path, name, lines):
    (texts,), labels = data.read_labelled(write_lines(tmp_path / name, lines), several=None)
    assert (list(texts), [each.names for each in labels]) == (TEXTS, SETS)


def test_a_column_for_each_label_is_offered_and_read(tmp_path):
    flags = rows("{},{}", lambda labels: ",".join(str(int(each in labels)) for each in ("fear", "joy", "love")))
    path = write_lines(tmp_path / "a.csv", ["text,fear,joy,love", *flags, "no label,0,0,0"])
    with pytest.raises(data.UserError, match=r"--fields text fear\+joy\+love"):
        data.read_labelled(path, several=None)
    labels = data.read_labelled(path, fields=["text", "fear+joy+love"], several=None).labels
    assert [each.names for each in labels] == [*SETS, []]


def test_a_comma_in_a_class_or_a_number_is_not_a_separator():
    classes = ["Arts, Culture", "Sport", "Food, Drink"]
    assert data.read_labelled([("a b", label) for label in classes], several=None).labels == classes
    with pytest.raises(data.UserError, match=r"such as 1,5.*--predict labels"):
        data.read_labelled([("a b", label) for label in ("1,5", "2,5", "1", "2")], several=None)


def test_a_number_and_a_prefixed_label_on_one_line_are_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text("0 good film\n1 bad film\n1 __label__x dull film\n")
    with pytest.raises(data.UserError, match="line 3: it has two kinds of label"):
        data.read_labelled(path)


def test_the_kind_of_an_embedders_data_is_told(shared_data):
    pairs = reversal_pairs(20)
    assert read_matches(pairs, None) == Matches("pairs", pairs)
    assert read_matches([{"query": a, "pos": [b, a], "neg": [f"x {b}"]} for a, b in pairs], None).texts[:2] == [
        (*pairs[0], f"x {pairs[0][1]}"),
        (pairs[0][0], pairs[0][0], f"x {pairs[0][1]}"),
    ]
    assert read_matches(labelled_lines(20), None).kind == "labels"
    assert read_matches(shared_data / "banking77/test.csv.gz", None).kind == "labels"
    assert read_matches(next((shared_data / "glue/STS-B").glob("dev.tsv*")), None).values[:2] == [5, 4.75]
    assert read_matches(shared_data / "squad/dev-v1.1.json.gz", None).texts[0][1].startswith("Super Bowl 50 was")
    assert read_matches(shared_data / "glue/MNLI-sample/train.tsv", None).kind == "pairs"
    inference = [("a b", "c d", "entailment"), ("a b", "e f", "neutral"), ("a b", "g h", "contradiction")]
    with pytest.raises(data.UserError, match="--learn ratings needs numbers"):
        read_matches(inference, "ratings")
    assert read_matches(inference, None).texts == [("a b", "c d", "g h")]


def test_no_match_of_an_anchor_is_its_negative():
    pairs = [("q", "a"), ("q", "b"), ("r", "a"), ("r", "c"), ("s", "q")]
    texts, _, relate = contrasts(Matches("pairs", pairs), ("", ""))
    batch = np.array([*([texts.index(text) for text in pair] for pair in pairs), [NO_TEXT] * 2])
    relation = relate(batch)[:, 0]
    negatives = ["".join(texts[text] for text in batch.ravel()[row == NEGATIVE]) for row in relation]
    assert negatives == ["c", "c", "bq", "bq", "abac", ""]
    assert np.argwhere(relation == POSITIVE).tolist() == [[row, 2 * row + 1] for row in range(5)]


def test_an_epoch_has_every_text_once_in_one_shape_and_hosts_split_a_batch():
    random = np.random.default_rng(0)
    lengths, labels = random.gamma(4, 4, 3000).astype(int) + 2, random.integers(200, size=3000)
    _, draw, relate = contrasts(Matches("labels", [("",)] * 3000, labels), ("", ""))
    texts = data.Ragged.of([[number] * length for number, length in enumerate(lengths, 1)])
    batches = ContrastiveBatches(texts, np.stack([0 * lengths, lengths - 1], 1), draw, relate, 2048, 0, 2)
    epoch = list(map(batches, range(batches.steps_per_epoch)))
    tokens = np.concatenate([batch["tokens"].ravel() for batch in epoch])
    assert np.array_equal(np.bincount(tokens)[1:], lengths) and (tokens > 0).mean() > 0.8
    assert len({(batch["tokens"].shape, batch["targets"].shape) for batch in epoch}) == 1
    for name, array in epoch[0].items():
        assert np.array_equal(array, np.concatenate([batches(0, Share((part,), 2))[name] for part in (0, 1)]))
