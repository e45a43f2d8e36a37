import json

import numpy as np
import pytest
from toys import share_with_neighbour_in_topic, topic_lines, write_lines

from lexax import data, train
from lexax.zoo.layers.word_tables import window_weights


def test_window_weights_are_the_chance_that_a_shrunken_window_reaches_a_word():
    lines = np.array([[0, 0, 0, 0, 0, 0, 1, -1]])
    weights = window_weights(lines, window=3, columns=9) * 3
    np.testing.assert_allclose(weights[0], [[1, 2, 3, 0, 3, 2, 0, 0, 0], [0, 1, 2, 3, 0, 3, 0, 0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        pytest.param(topic_lines(50, topics=4), {}, id="50 lines and 20 words by default"),
        pytest.param(topic_lines(500), {"objective": "softmax", "epochs": 20}, id="softmax"),
        pytest.param(topic_lines(500), {"subsampling": "paper", "threshold": 0.01, "window": 2}, id="paper"),
        pytest.param(topic_lines(30_000), {"batch_words": 65_536, "threshold": 0, "epochs": 12}, id="GPU-sized"),
        pytest.param([*topic_lines(3000), "z0 z1 " * 20_000], {"threshold": 0, "batch_words": 4096}, id="repetitive"),
    ],
)
def test_vectors_are_finite_and_useful(lines, settings):
    vectors = train.fit("skipgram", lines, **settings)
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 20
    assert share_with_neighbour_in_topic(vectors) == 1
    assert vectors.similarity("a0", "a1") > vectors.similarity("a0", "b0") + 0.3


@pytest.mark.parametrize("recipe", ["cbow", "fasttext"])
@pytest.mark.parametrize(
    ("lines", "settings"),
    [(topic_lines(50, topics=4), {}), (topic_lines(30_000), {"batch_words": 32_768, "threshold": 0, "epochs": 12})],
    ids=["tiny", "GPU-sized"],
)
def test_so_are_those_of_its_relatives(recipe, lines, settings):
    vectors = train.fit(recipe, lines, **settings)
    assert np.linalg.norm(vectors.vectors, axis=1).max() < 20
    assert share_with_neighbour_in_topic(vectors) == 1


def test_fasttext_places_unseen_and_misspelled_words():
    stems = {"a": "walk", "b": "größ", "c": "ходи", "d": "think"}
    lines = [[stems[word[0]] + word[1] * 2 for word in line.split()] for line in topic_lines(500, topics=4)]
    vectors = train.fit("fasttext", lines, model={"min_n": 2, "max_n": 4})
    for word, stem in ("walked", "walk"), ("größer", "größ"), ("ходит", "ходи"), ("thinnk", "think"):
        assert word not in vectors and vectors.most_similar(word)[0][0].startswith(stem)
    assert vectors.embed(["walked"])[0] == pytest.approx(vectors["walked"])
    with pytest.raises(KeyError):
        vectors["日本"]


def test_the_seed_decides_the_vectors():
    first, again, other = (train.fit("skipgram", topic_lines(300), epochs=2, seed=seed).vectors for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        ([["a"], ["b"]] * 9, {}, "no line .* has two words"),
        (topic_lines(9), {"valid": ["a b"]}, "no --valid"),
        ([[f"w{i}" for i in range(20_001)]], {"objective": "softmax", "vocab": {"min_count": 1}}, "up to 20,000"),
    ],
)
def test_refusals_leave_no_folder(lines, settings, message, tmp_path):
    with pytest.raises(data.UserError, match=message):
        train.fit("skipgram", lines, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_defaults_on_real_text(shared_data, tmp_path, messages):
    novels = sorted((shared_data / "gutenberg").glob("*.gz"))
    vectors = train.fit("skipgram", novels, tmp_path, vocab={"lowercase": True})
    assert json.loads((tmp_path / "config.json").read_text())["chosen"]["threshold"] == 1e-4
    assert vectors.vectors.shape[1] == 100
    assert "four" in dict(vectors.most_similar("three", topn=5))
    assert "mother" in dict(vectors.most_similar("father", topn=5))


def test_a_table_gives_the_words_of_its_text_and_not_of_its_syntax(tmp_path):
    lines = topic_lines(100)
    table = write_lines(tmp_path / "posts.jsonl", [json.dumps({"id": "x", "text": line}) for line in lines])
    assert train.fit("skipgram", table, steps=1).index_to_key == data.encode_words(data.read_corpus(lines)).words
