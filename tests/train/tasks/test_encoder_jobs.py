"""Tagging, embedders and classifiers that can be trusted: trained on toys, and checked against their peers."""

import csv
import json
import random

import numpy as np
import pytest
from toys import labelled_lines, reversal_pairs, tagged_names, topic_lines, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.metrics.calibration import calibrate_classes, reliability
from lexax.zoo.pipelines.classification import sigmoid, softmax
from lexax.zoo.pipelines.encoders.tagger import best_path

SMALL = {"model": {"dim": 32, "heads": 2, "layers": 1, "max_length": 32}, "precision": "float32", "devices": 1}
CNN = {"model": {"dim": 16, "filters": 16}, "precision": "float32", "devices": 1, "steps": 150}
TEXT = "🙂 e\u0301 a1 Ada Smith, a2 Rome."


def several_topics(count):
    lines = topic_lines(2 * count, topics=4)
    return [
        (f"{first} {second}", sorted({first[0], second[0]}))
        for first, second in zip(lines[::2], lines[1::2], strict=True)
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    train.fit("bert-tag", tagged_names(500), folder / "tagger", steps=100, **SMALL)
    train.fit(
        "bert-embed",
        reversal_pairs(500),
        folder / "embedder",
        steps=60,
        prompts=("a ", "j j "),
        batch_tokens=512,
        **SMALL,
    )
    train.fit("bert-classify", several_topics(500), folder / "labeller", steps=100, **SMALL)
    return folder


def test_a_tagger_finds_spans_in_characters_in_text_of_any_length(runs, lexax):
    found, blank = map(json.loads, lexax("tag", runs / "tagger", stdin=f"{TEXT}\n\n".encode()))
    names = [(each["text"], each["label"]) for each in found if each["text"][0].isupper()]
    assert names == [("Ada Smith", "PER"), ("Rome", "LOC")] and blank == []
    assert all(TEXT[each["start"] : each["end"]] == each["text"] and 0 < each["score"] <= 1 for each in found)
    (long,) = zoo.load(runs / "tagger").tag([" ".join(f"{'a1 ' * (n % 5 + 1)}Ada Smith" for n in range(60))])
    assert [each["text"] for each in long] == ["Ada Smith"] * 60
    scores = train.evaluate(runs / "tagger", tagged_names(50, seed=1))
    assert scores["f1"] > 0.95 and scores["per_class"]["LOC"]["examples"] == 50
    assert "<mark>Rome <small>LOC</small></mark>" in train.report(runs / "tagger").read_text()


def test_an_i_follows_its_own_label():
    tags, logits = ["O", "B-A", "I-A", "B-B", "I-B"], np.array([[1, 0.9, 0, 0, 0], [0, 0, 3, 0, 0], [0, 0, 1, 0, 1.1]])
    assert best_path(logits, tags).tolist() == [1, 2, 2]


def test_an_embedder_learns_and_search_uses_its_prompts(runs):
    model, pairs = zoo.load(runs / "embedder"), reversal_pairs(50, seed=1)
    assert train.evaluate(model, pairs)["mrr@10"] > 0.8
    ((hit,),) = model.search(["b c"], ["C B D"])
    assert hit["score"] == pytest.approx(model.embed(["a b c"])[0] @ model.embed(["j j C B D"])[0], abs=1e-5)


def test_a_batch_in_parts_has_the_negatives_and_the_gradient_of_the_whole():
    found = {1: [], 3: []}
    for parts, lines in found.items():
        settings = {"accumulate": parts, "steps": 3, "log_every": 1, "batch_tokens": 400, "on_metrics": lines.append}
        train.fit("bert-embed", labelled_lines(100), **settings, **SMALL)
    for name in "loss", "gradient_norm":
        np.testing.assert_allclose(*([line[name] for line in lines] for lines in found.values()), rtol=1e-3)


def test_an_embedder_learns_from_ratings():
    lines = topic_lines(1000, topics=3)
    rated = [
        (first, second, float(first[0] == second[0])) for first, second in zip(lines[::2], lines[1::2], strict=True)
    ]
    found = []
    train.fit("bert-embed", rated, steps=30, on_metrics=found.append, **SMALL)
    assert found[-1]["valid_spearman"] > 0.7


def test_several_labels_through_a_table(runs, lexax, tmp_path):
    tested = several_topics(40)
    scores = train.evaluate(runs / "labeller", tested)
    assert min(scores["micro_f1"], scores["macro_f1"]) > 0.95
    table = write_lines(
        tmp_path / "in.csv", ["id,text", *(f"00{n},{text}" for n, (text, _) in enumerate(tested)), "x,"]
    )
    assert lexax("classify", runs / "labeller", "--input", table, "--out", tmp_path / "out.csv") == []
    *rows, blank = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    predicted = zoo.load(runs / "labeller").classify([text for text, _ in tested])
    assert [json.loads(row["prediction"]) for row in rows] == predicted and rows[7]["id"] == "007"
    assert blank == {"id": "x", "text": "", "prediction": "", "probability": ""}
    page = train.report(runs / "labeller").read_text()
    assert "Reliability" in page and "The most confident mistakes" in page


def test_calibration_finds_the_true_scale():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (5000, 5))
    truth = random.multinomial(1, softmax(logits))
    assert calibrate_classes(logits / 4, truth, False, None).scale == pytest.approx(4, rel=0.05)
    found = reliability(np.repeat([0.6, 0.9], 50), np.arange(100) % 10 < 7)
    assert found["calibration_error"] == pytest.approx((0.1 + 0.2) / 2)


def test_a_rare_class_is_learned_and_probabilities_are_calibrated(tmp_path, messages):
    def noisy(count, seed):
        """One topic in 20 is the rare class. A fifth of all labels are drawn again, from the other two."""
        chance, lines = random.Random(seed), topic_lines(count, topics=20, seed=seed)
        true = ["rare" if line[0] == "a" else "xy"[ord(line[0]) % 2] for line in lines]
        return list(
            zip(lines, (label if chance.random() < 0.8 else chance.choice("xy") for label in true), strict=True)
        )

    model = train.fit("text-cnn", noisy(2000, 0), tmp_path, valid=noisy(1000, 1), **CNN | {"steps": None})
    scores = train.evaluate(model, noisy(4000, 2))
    assert "Rare classes weigh more in training: 'rare'" in messages.text
    assert scores["per_class"]["rare"]["recall"] > 0.9
    assert scores["calibration_error"] < 0.05
    assert np.mean(scores["reliability"]["confidence"]) == pytest.approx(scores["accuracy"], abs=0.03)
    scale = model.params["classifier"]["kernel"] / zoo.load_variables(tmp_path)["params"]["classifier"]["kernel"]
    assert np.ptp(scale) < 1e-4 < abs(scale.mean() - 1)


@pytest.mark.parametrize(
    ("labels", "expected"), [(["a"] * 7 + ["b"] * 3, [0.7, 0.3]), ([["a"]] * 7 + [["a", "b"], ["b"], []], [0.8, 0.2])]
)
def test_a_new_head_starts_at_the_labels_frequencies(labels, expected, runs):
    examples = list(zip(topic_lines(300), labels * 30, strict=True))
    settings = {"steps": 1, "class_weights": "none", "optimizer.learning_rate": 1e-9, "devices": 1}
    model = train.fit("bert-classify", examples, init=runs / "embedder", **settings)
    bias = np.array(model.params["classifier"]["bias"])
    np.testing.assert_allclose(sigmoid(bias) if model.thresholds else softmax(bias), expected, atol=0.01)


def test_exports_give_the_same_in_their_own_libraries(runs, in_peers, tmp_path):
    def theirs(folder, text):
        import sentence_transformers
        import torch
        import transformers

        tagger = transformers.pipeline("token-classification", f"{folder}/tagger", aggregation_strategy="first")
        embedder = sentence_transformers.SentenceTransformer(f"{folder}/embedder")
        labeller = transformers.pipeline("text-classification", f"{folder}/labeller", top_k=None)
        tokenizer = transformers.AutoTokenizer.from_pretrained("facebook/bart-base")
        sizes = {
            f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
        }
        labels = dict(enumerate(["contradiction", "neutral", "entailment"]))
        torch.manual_seed(0)
        config = transformers.BartConfig(
            d_model=8, init_std=0.5, id2label=labels, label2id={v: k for k, v in labels.items()}, **sizes
        )
        for part in transformers.BartForSequenceClassification(config), tokenizer:
            part.save_pretrained(f"{folder}/bart")
        zero_shot = transformers.pipeline("zero-shot-classification", f"{folder}/bart")
        guesses = [zero_shot(text, ["sport", "a long trip"], multi_label=several) for several in (False, True)]
        vectors = [embedder.encode_query([text]), embedder.encode_document([text])]
        embedder[1].include_prompt = False
        embedder.save(f"{folder}/unpooled")
        return {
            "spans": [[each["start"], each["end"], each["entity_group"], each["score"]] for each in tagger(text)],
            "vectors": [*vectors, embedder.encode_document([text])],
            "labels": {each["label"]: each["score"] for each in labeller([text])[0]},
            "guesses": [dict(zip(each["labels"], each["scores"], strict=True)) for each in guesses],
        }

    text, models = (
        "a1 Ada Smith b2 Rome c d",
        {name: zoo.load(runs / name) for name in ("tagger", "embedder", "labeller")},
    )
    for name, model in models.items():
        model.save(tmp_path / name)
    expected = in_peers(theirs, tmp_path, text)
    tagger, embedder, labeller, unpooled, bart = (zoo.load(tmp_path / name) for name in [*models, "unpooled", "bart"])
    spans = [
        [each["start"], each["end"], each["label"], pytest.approx(each["score"], abs=1e-4)]
        for each in tagger.tag([text])[0]
    ]
    assert spans == expected["spans"] and len(spans) >= 2
    vectors = [embedder.embed([text], "query"), embedder.embed([text], "document"), unpooled.embed([text], "document")]
    np.testing.assert_allclose(vectors, expected["vectors"], atol=1e-4)
    assert labeller.thresholds == models["labeller"].thresholds
    bart.save(tmp_path / "again")
    classifiers = [
        labeller,
        *(zoo.load(tmp_path / "again").zero_shot(["sport", "a long trip"], multi_label=each) for each in (0, 1)),
    ]
    for model, scores in zip(classifiers, [expected["labels"], *expected["guesses"]], strict=True):
        assert dict(zip(model.labels, model.probabilities([text])[0], strict=True)) == pytest.approx(scores, abs=1e-4)
    with pytest.raises(UserError, match="model of entailment"):
        labeller.zero_shot(["sport"])


def test_an_embedder_takes_adapters_and_keeps_its_prompts(runs):
    settings = {"init": runs / "embedder", "lora": 2, "accumulate": 2, "batch_tokens": 256, "steps": 2, "devices": 1}
    before, after = zoo.load(runs / "embedder"), train.fit("bert-embed", reversal_pairs(50), **settings)
    assert after.pooling == before.pooling
    assert 0 < np.abs(after.embed(["a b"]) - before.embed(["a b"])).max() < 0.1
