"""Starting from trained vectors or a trained run."""

import chex
import numpy as np
import pytest
from toys import TINY_TRANSLATOR, Interruption, interrupt_at, labelled_lines, reversal_pairs, topic_lines

from lexax import data, train, zoo

# Topic a gains a word, and most old words do not occur.
NEW_TEXT = [line.replace("a4", "anew") for line in topic_lines(1000, topics=3, seed=5)]


@pytest.mark.parametrize("recipe", ["skipgram", "cbow", "fasttext"])
def test_training_goes_on_and_the_vocabulary_grows(recipe, vectors_run):
    old, new = zoo.load(vectors_run), train.fit(recipe, NEW_TEXT, init=vectors_run, epochs=10)
    assert new.index_to_key == [*old.index_to_key, "anew"] and new.vector_size == 16
    assert new.most_similar("anew")[0][0].startswith("a")
    np.testing.assert_allclose(new["h0"], old["h0"], atol=1e-5)
    assert not np.allclose(new["a0"], old["a0"])


def test_fasttext_goes_on_from_its_own_binary(tmp_path):
    old = train.fit("fasttext", topic_lines(300), epochs=5, model={"dim": 8, "min_n": 2, "buckets": 999})
    old.save(tmp_path / "model.bin", "fasttext")
    new = train.fit("fasttext", NEW_TEXT, init=tmp_path / "model.bin", steps=1, learning_rate=1e-9)
    assert new.config == old.config
    np.testing.assert_allclose(new[[*old.index_to_key, "a07"]], old[[*old.index_to_key, "a07"]], atol=1e-5)


@pytest.mark.parametrize(("recipe", "settings"), [("cbow", {}), ("doc2vec", {"model.mode": "dm-mean"})])
def test_frozen_words_stay_and_a_run_resumes_without_its_init(recipe, settings, vectors_run, tmp_path):
    old = zoo.load(vectors_run)
    old.save(tmp_path / "glove", "glove")
    settings = settings | {"init": tmp_path / "glove", "freeze": True, "steps": 6, "log_every": 1, "save_every": 2}
    unbroken = train.fit(recipe, NEW_TEXT, **settings)
    with pytest.raises(Interruption):
        train.fit(recipe, NEW_TEXT, tmp_path / "run", on_metrics=interrupt_at(3), **settings)
    (tmp_path / "glove").unlink()
    chex.assert_trees_all_equal(train.fit(recipe, NEW_TEXT, tmp_path / "run", **settings).params, unbroken.params)
    np.testing.assert_array_equal(unbroken.params["inputs"][:-1], old.vectors)
    assert np.linalg.norm(unbroken.params["inputs"][-1]) > 0.3


@pytest.mark.parametrize("freeze", [False, True])
def test_word_vectors_start_a_transformers_embeddings(freeze, tmp_path):
    vectors = zoo.WordVectors(list("abc"), np.random.default_rng(0).normal(size=(3, 32)).astype("f"))
    vectors.save(tmp_path / "vectors")
    settings = TINY_TRANSLATOR | {"init": tmp_path / "vectors", "freeze": freeze, "vocab": {"kind": "bpe"}, "steps": 5}
    translator = train.fit("transformer", reversal_pairs(200), **settings)
    rows = np.asarray(translator.params["embedding"])[[ids[0] for ids in translator.tokenizer.encode("abc")]]
    moved = abs(rows - vectors.vectors / vectors.norms.mean()).max()
    assert moved < 1e-6 if freeze else 1e-3 < moved < 0.1


def test_a_translator_is_fine_tuned(translator_run):
    tuned = train.fit(
        "transformer", reversal_pairs(50), init=translator_run, steps=2, **{"optimizer.learning_rate": 1e-4}
    )
    assert tuned.module.config.dim == 32 and tuned.generate(["a b c"], beam=1) == ["C B A"]


def test_sizes_that_clash_are_refused(vectors_run):
    with pytest.raises(data.UserError, match=r"--model\.dim is 50, but --init has 16"):
        train.fit("skipgram", NEW_TEXT, init=vectors_run, model={"dim": 50})
    with pytest.raises(data.UserError, match=r"add --model\.dim 16"):
        train.fit("transformer", reversal_pairs(9), init=vectors_run)


CLASSIFIERS = {
    "text-cnn": {"model": {"dim": 8, "filters": 4}},
    "bert-classify": {"model": {"dim": 16, "heads": 2, "layers": 1}, "optimizer.kind": "adamw"},
}
LABELLED = labelled_lines(60)
TEXTS = [text for text, _ in LABELLED]


def fit_classifier(recipe, relabel, out=None, rate=1e-12, **settings):
    """One step. At the default rate, it leaves the model as it starts."""
    examples = [(text, relabel[label]) for text, label in LABELLED]
    settings |= {"steps": 1, "devices": 1, "precision": "float32", "optimizer.learning_rate": rate}
    return train.fit(recipe, examples, out, **CLASSIFIERS[recipe], **settings)


@pytest.mark.parametrize("recipe", CLASSIFIERS)
def test_a_classifier_keeps_its_head_only_for_the_same_labels(recipe, tmp_path, messages):
    old = fit_classifier(recipe, {"a": "a", "b": "b", "c": "c"}, tmp_path, rate=0.1)
    expected = old.logits(TEXTS)
    same = fit_classifier(recipe, {"a": "a", "b": "B", "c": "C"}, init=tmp_path)
    assert same.labels == ["B", "C", "a"] and "Keeping the head" in messages.text
    np.testing.assert_allclose(same.logits(TEXTS), expected[:, [1, 2, 0]], atol=1e-5)
    assert "new head" not in messages.text
    other = fit_classifier(recipe, {"a": "a", "b": "b", "c": "d"}, init=tmp_path)
    assert "new head" in messages.text and not np.allclose(other.logits(TEXTS), expected, atol=1e-3)


@pytest.mark.parametrize("recipe", CLASSIFIERS)
def test_a_regression_head_is_kept_on_another_scale(recipe, tmp_path):
    old = fit_classifier(recipe, {"a": 0.5, "b": 1.5, "c": 4.5}, tmp_path, rate=0.1)
    new = fit_classifier(recipe, {"a": 10.5, "b": 30.5, "c": -7.5}, init=tmp_path)
    np.testing.assert_allclose(new.classify(TEXTS), old.classify(TEXTS), atol=1e-4)
