import json

import numpy as np
import pytest
from toys import labelled_lines, topic_lines, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.data.batching.shares import WHOLE
from lexax.data.tokenizers.learned import START
from lexax.train.metrics.label_scores import full_label_scores, match_labels
from lexax.train.tasks.text_cnn import prepare

SMALL = {"steps": 60, "model.filters": 8, "optimizer.learning_rate": 0.01, "devices": 1}
UNSEEN = topic_lines(30, topics=3, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train.fit("text-cnn", labelled_lines(300), folder := tmp_path_factory.mktemp("cnn"), **SMALL)
    return folder


def test_classify_keeps_blank_lines_and_gives_probabilities(run, lexax):
    assert lexax("classify", run, stdin=b"A0, a1!\n\nc2\n") == ["a", "", "c"]
    found = json.loads(lexax("classify", run, "--json", stdin=b"b0 b1\tb3\n")[0])
    assert found["label"] == "b" and sum(found["probabilities"].values()) == pytest.approx(1)


def test_neither_padding_nor_neighbours_change_a_result(run):
    model, texts = zoo.load(run), ["a0", "", "b1 c2 " * 700, *UNSEEN]
    together = model.logits(texts)
    for text, expected in zip(texts[:4], together, strict=False):
        ids = [START, *model.tokenizer.ids([text])[0]]
        alone = model.module.apply({"params": model.params}, np.array([ids, ids]))
        padded = model.module.apply({"params": model.params}, np.array([ids + [0] * 9]))
        np.testing.assert_allclose([alone[0], padded[0]], [expected] * 2, atol=1e-5)


@pytest.mark.parametrize("settings", [{"model.embedding": "one-hot"}, {"vocab.kind": "char"}], ids=str)
def test_other_inputs_learn(settings):
    model = train.fit("text-cnn", labelled_lines(300), **SMALL, **settings)
    assert model.classify(UNSEEN) == [line[0] for line in UNSEEN]


@pytest.mark.parametrize(
    ("settings", "unchanged"),
    [({}, []), ({"freeze": True}, ["embedding"]), ({"model.embedding": "two-channel"}, ["static_embedding"])],
)
def test_word_vectors_are_tuned_or_kept(settings, unchanged, vectors_run):
    model, vectors = (
        train.fit("text-cnn", labelled_lines(300), init=vectors_run, **SMALL, **settings),
        zoo.load(vectors_run),
    )
    assert model.tokenizer.decode(model.tokenizer.ids(["H3"])) == ["h3"]  # Only the vectors have it.
    (ids,) = model.tokenizer.ids(["a0 b1"])
    tables = {name: np.asarray(table)[ids] for name, table in model.params.items() if name.endswith("embedding")}
    assert [name for name, rows in tables.items() if np.ptp(rows / vectors[["a0", "b1"]]) < 1e-4] == unchanged


def test_cross_validation_never_trains_on_what_it_scores(tmp_path, lexax):
    # Every text is unique and its label is random, so only a leak could beat chance.
    labels = np.random.default_rng(0).choice(["x", "y"], 200)
    path = write_lines(tmp_path / "data", [f"__label__{label} w{n} w{n}" for n, label in enumerate(labels)])
    flags = "--steps", 60, "--devices", 1, "--model.filters", 8, "--optimizer.learning-rate", 0.01, "--folds", 2
    scores = dict(
        line.split("\t") for line in lexax("train", "text-cnn", "--data", path, "--out", tmp_path / "run", *flags)
    )
    assert scores["examples"] == "200" and len(scores["accuracy_by_fold"].split()) == 2
    assert float(scores["accuracy"]) < 0.62 and train.evaluate(tmp_path / "run", path)["accuracy"] > 0.9


def test_label_scores_agree_with_scikit_learn():
    from sklearn import metrics

    truth, predicted = (
        np.random.default_rng(seed).choice(list(kinds), 50).tolist() for seed, kinds in enumerate(["abc", "abd"])
    )
    scores = full_label_scores(list("abd"), predicted, truth)
    assert scores["matthews"] == pytest.approx(metrics.matthews_corrcoef(truth, predicted))
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    expected = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in scores["per_class"].values()], np.transpose(expected))
    counts = [[scores["confusion"][row].get(column, 0) for column in "abcd"] for row in "abcd"]
    np.testing.assert_array_equal(counts, metrics.confusion_matrix(truth, predicted))


def test_mistakes_are_named():
    with pytest.raises(UserError, match="both the labels 'Good' and 'good'"):
        train.fit("text-cnn", [("a b", "good"), ("a c", "Good"), ("a d", "bad")])
    with pytest.raises(UserError, match="bert-classify"):
        train.fit("text-cnn", [("a b", "c", "x"), ("a b", "d", "y")])
    with pytest.raises(UserError, match="two channels need init"):
        train.fit("text-cnn", labelled_lines(9), model={"embedding": "two-channel"})
    with pytest.raises(UserError, match="at least 20 examples"):
        train.fit("text-cnn", labelled_lines(9), folds=10)


def test_numbers_are_not_guessed_to_mean_classes_that_are_merely_in_alphabetical_order(run):
    with pytest.raises(UserError, match="labels that the model lacks"):
        train.evaluate(run, [("a0 a1", "0"), ("b0 b1", "1")])
    assert match_labels(["negative", "positive"], ["1", "0"], "test") == ["positive", "negative"]
    assert match_labels(["fresh", "rotten"], ["1"], "test", numbered=True) == ["rotten"]


def test_a_file_sorted_by_label_is_shuffled_as_a_whole():
    examples = sorted(labelled_lines(9000), key=lambda example: example[1])
    batch = next(prepare(train.RECIPES["text-cnn"], examples, None, None).batches(0, WHOLE))
    assert np.bincount(batch["label"][batch["tokens"] == START], minlength=3).min() > 5
