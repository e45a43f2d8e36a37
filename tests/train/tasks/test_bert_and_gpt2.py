"""Pretraining, fine-tuning, using and exporting BERT and GPT-2, on generated tasks with known answers."""

import json

import chex
import numpy as np
import pytest
from toys import capital_questions, labelled_lines, reversal_pairs, topic_lines, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.metrics.label_scores import answer_scores, label_scores, match_labels

SIZES = {"model.dim": 32, "model.heads": 2, "model.layers": 2}
QUICK = {"model.dropout": 0.0, "batch_tokens": 512, "devices": 1, "eval_every": 1000, "precision": "float32"}
SONG = "one two three four five six seven eight nine ten"


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("bert"), [*[f"{SONG} ."] * 600, *topic_lines(300), "where is ? in"] * 2
    train.fit("bert", lines, folder, steps=300, next_sentence=True, **SIZES, **QUICK, **{"model.max_length": 32})
    return folder


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("gpt2"), {"model.context": 16, "vocab.kind": "char"}
    train.fit("gpt2", [SONG, "  né 天!"] * 300, folder, steps=200, **SIZES, **QUICK, **settings)
    return folder


def test_masks_are_filled_in_lines_of_any_length(lexax, bert, tmp_path):
    long = f"{SONG} . " * 9 + "one two three [MASK] five six"
    lines = f"two three [MASK] five six seven <mask> nine\n\n{long}\n".encode()
    assert lexax("fill", bert, stdin=lines) == ["four\teight", "", "four"]
    assert json.loads(lexax("fill", bert, "--json", stdin=lines)[0])[1][0]["word"] == "eight"
    assert train.evaluate(bert, write_lines(tmp_path / "song.txt", [f"{SONG} ."] * 50))["accuracy"] > 0.9
    assert "Attention of each head" in train.report(bert, out=tmp_path / "report.html").read_text()
    seen = zoo.load(bert).inspect(("one two", "six"))
    assert seen.tokens == ["[CLS]", "one", "two", "[SEP]", "six", "[SEP]"]
    assert (seen.states.shape, seen.weights.shape) == ((3, 6, 32), (2, 2, 6, 6))


def test_a_classifier_with_adapters_and_a_regressor_are_exported(lexax, bert, gpt2, tmp_path, transformers):
    rows, run = labelled_lines(500), tmp_path / "run"
    table = write_lines(tmp_path / "a.csv", ["Text,Label", *(f"{text},{label}" for text, label in rows)])
    model = train.fit("bert-classify", table, run, init=bert, lora=2, steps=100, **QUICK)
    assert lexax("classify", run, stdin=b"a1 a2 a0\n\nb0\tb3 b3 b1 b2 b4 b4 b0 b2 b1\n") == ["a", "", "b"]
    assert json.loads(lexax("classify", run, "--json", stdin=b"a1 a2 a0")[0])["probabilities"]["a"] > 0.5
    assert json.loads(lexax("eval", run, "--data", table, "--json")[0])["accuracy"] > 0.95
    assert "Sample outputs" in train.report(run).read_text()
    before, after = (each.params["layers_1"] for each in (zoo.load(bert), model))
    chex.assert_trees_all_equal(before["expand"], after["expand"])
    change = after["self_attention"]["value"]["kernel"] - before["self_attention"]["value"]["kernel"]
    assert np.linalg.matrix_rank(change, tol=1e-4) == 2

    pairs = [(text, "one", 1000.5 + 500 * (label == "a")) for text, label in rows]
    regressor = train.fit("bert-classify", pairs, init=bert, steps=100, **QUICK)
    assert train.evaluate(regressor, pairs)["mean_squared_error"] < 50**2
    with pytest.raises(UserError, match="two texts, with a tab"):
        regressor.classify(["a1 a2"])

    lexax("export", run, "--format", "hf", "--out", tmp_path / "classes")
    regressor.save(tmp_path / "number")
    lexax("export", gpt2, "--format", "hf", "--out", tmp_path / "gpt2")
    texts, auto = ["A1 a2 é", "b0"], "AutoModelForSequenceClassification"
    classes, number, written = transformers(
        [
            {"model": str(tmp_path / "classes"), "auto": auto, "texts": texts},
            {"model": str(tmp_path / "number"), "auto": auto, "texts": [texts]},
            {
                "model": str(tmp_path / "gpt2"),
                "auto": "AutoModelForCausalLM",
                "texts": ["nine", "ten\n  "],
                "generate": 8,
            },
        ]
    )
    np.testing.assert_allclose(model.logits(texts), classes["output"], atol=1e-4)
    np.testing.assert_allclose(regressor.classify([texts]), number["output"][0], rtol=1e-4)
    for source in gpt2, tmp_path / "gpt2":
        assert zoo.load(source).generate(["nine", "ten\n  "], max_new_tokens=8) == written["greedy"].tolist()
    assert zoo.load(tmp_path / "classes").classify(texts) == model.classify(texts)
    for out, flags in (tmp_path / "classes", []), (bert, ["--overwrite"]):
        with pytest.raises(SystemExit):
            lexax("export", run, "--format", "hf", "--out", out, *flags)
    assert zoo.load(bert).fill(["two [MASK] four"]) == [["three"]]


def test_a_reader_finds_the_span_in_any_window(lexax, bert, tmp_path):
    settings = QUICK | {"optimizer.learning_rate": 3e-3}
    model = train.fit("bert-qa", capital_questions(500), tmp_path, init=bert, steps=150, **settings)
    assert train.evaluate(model, capital_questions(50, seed=1))["exact_match"] > 90
    context = " ".join([*topic_lines(7), "SIX  Seven", *topic_lines(2)])
    assert lexax("answer", tmp_path, stdin=f"where is ?\t{context}\n\n".encode()) == ["SIX  Seven", ""]
    with pytest.raises(UserError, match="with a tab"):
        model.answer(["no context"])


def test_generation_goes_past_the_context_stops_and_streams(lexax, gpt2, messages, monkeypatch):
    model, text = zoo.load(gpt2), f"{SONG}\n  né 天!\n" * 3
    prompts = [text[:5], text[:12], text[:40]]
    outputs = model.generate(prompts, max_new_tokens=70)
    assert outputs == [text[len(prompt) :][:70] for prompt in prompts] and "1 of 3 prompts are over" in messages.text
    assert model.generate(prompts, stop=["ten", "x s"]) == [text[5:26], text[12:26], text[40:45]]
    pieces = list(model.stream(text[:5], stop="天"))
    assert len(pieces) > 40 and "".join(pieces) == text[5 : text.index("天")]
    sampled = model.generate(prompts, temperature=9, top_k=3, max_new_tokens=30)
    assert sampled[0] == "".join(model.stream(prompts[0], temperature=9, top_k=3, max_new_tokens=30)) != outputs[0][:30]
    assert lexax("generate", gpt2, "--stop", "\\n", stdin=b"eight n\nnine t\n") == ["ine ten", "en"]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert lexax("generate", gpt2, "--stop", "天", stdin=b"nine t\n") == ["en", "  né "]


def test_a_shorter_stride_gives_more_context_and_fine_tuning_moves_on(gpt2):
    wide, narrow = (train.evaluate(gpt2, [SONG, "  né 天!"] * 9, stride=stride) for stride in (16, 4))
    assert wide["tokens"] == narrow["tokens"] == 9 * 57 - 1 and narrow["perplexity"] < wide["perplexity"] < 1.3
    other = ["ten nine eight"] * 200
    tuned = train.fit("gpt2", other, init=gpt2, lora=4, steps=60, **QUICK)
    assert train.evaluate(tuned, other[:9])["loss"] < train.evaluate(gpt2, other[:9])["loss"] / 2


def test_a_decoder_alone_translates(tmp_path):
    files = [
        write_lines(tmp_path / name, side)
        for name, side in zip("st", zip(*reversal_pairs(2000), strict=True), strict=True)
    ]
    with pytest.raises(UserError, match="--learn pairs"):
        train.fit("gpt2", files)
    model = train.fit("gpt2", files, learn="pairs", steps=600, **SIZES, **QUICK)
    assert model.generate(["a b c", "", "j d"]) == ["C B A", "", "D J"]
    scores = train.evaluate(model, reversal_pairs(50, seed=1))
    assert scores["bleu"] > 85 and scores["perplexity"] < 1.2  # Scoring the random sources too would give about 3.


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "x"), ("b", "x")], "every label is 'x'"),
        ([("a", "2,5"), ("b", "3")], "Write numbers with a point"),
        ([("a", "2.5"), ("b", "n/a")], "example 2: the label 'n/a' is not a number"),
        ([("a", f"id{number}") for number in range(30)], "30 different labels"),
        ([("", "x"), (" ", "y")], "every example has a blank text"),
    ],
)
def test_labels_that_cannot_be_meant_are_refused(rows, message):
    with pytest.raises(UserError, match=message):
        train.fit("bert-classify", rows)


def test_label_and_answer_scores():
    scores = label_scores(
        ["equivalent", "not_equivalent"], *([f"{'not_' * int(c)}equivalent" for c in cs] for cs in ("0001", "0011"))
    )
    assert scores == pytest.approx({"accuracy": 0.75, "f1": 0.8, "macro_f1": (0.8 + 2 / 3) / 2, "matthews": 3**-0.5})
    assert (
        match_labels(["NEG", "POS"], ["1", "0"], "x")
        == match_labels(["NEG", "POS"], ["pos", "NEG"], "x")
        == ["POS", "NEG"]
    )
    with pytest.raises(UserError, match="labels that the model lacks"):
        match_labels(["NEG", "POS"], ["good"], "x")
    answers = answer_scores(["The  Denver Broncos!", "a red car"], [["x", "denver broncos"], ["car"]])
    assert answers == pytest.approx({"exact_match": 50, "f1": 100 * (1 + 2 / 3) / 2})
