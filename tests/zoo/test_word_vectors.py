import numpy as np
import pytest

from lexax import data, train, zoo

WORDS = ["king", "queen", "man", "woman", "Äpfel"]
VECTORS = zoo.WordVectors(WORDS, np.array([[1, 1, 0], [1, -1, 0], [0, 1, 0], [0, -1, 0], [0, 0, 2]], "f"))


def test_lookups():
    assert "king" in VECTORS and "King" not in VECTORS and len(VECTORS) == 5
    assert VECTORS["Äpfel"].tolist() == [0, 0, 2] and VECTORS[["man", "king"]].shape == (2, 3)
    assert VECTORS.similarity("king", "man") == pytest.approx(0.5**0.5)
    assert "KING" in zoo.WordVectors(WORDS, VECTORS.vectors, lowercase=True)
    with pytest.raises(KeyError, match="'duke' is not in the vocabulary"):
        VECTORS["duke"]


def test_most_similar():
    assert [word for word, _ in VECTORS.most_similar("man")] == ["king", "Äpfel", "queen", "woman"]
    assert VECTORS.most_similar(["king", "woman"], ["man"], topn=1)[0][0] == "queen"


def test_word2vec_text_reads_back_to_the_same_bits(tmp_path):
    random = np.random.default_rng(0)
    numbers = (random.normal(size=(9000, 3)) * 10.0 ** random.integers(-9, 9, (9000, 3))).astype("f")
    words = [f'"wört,{i}' for i in range(9000)]
    zoo.WordVectors(words, numbers).save_word2vec_format(tmp_path / "vectors.txt")
    header, *rows = (line.split(" ") for line in (tmp_path / "vectors.txt").read_text("utf-8").splitlines())
    assert header == ["9000", "3"] and [row[0] for row in rows] == words
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], "f"), numbers)
    with pytest.raises(data.UserError, match="new york"):
        zoo.WordVectors(["new york"], numbers[:1]).save_word2vec_format(tmp_path / "vectors.txt")


def test_analogies_and_word_pairs(tmp_path):
    path = tmp_path / "questions"
    path.write_text(": royalty\nMan King Woman Queen\nman king woman äpfel\nman king woman duchess\n\n", "utf-8")
    assert train.evaluate(VECTORS, path) == {"accuracy": 0.5, "coverage": 2 / 3}
    path.write_text("# ratings\nking\tman\t9\nking\tqueen\t5.5\nking\twoman\t1\nking\tduke\t8\n")
    assert train.evaluate(VECTORS, path) == {"spearman": pytest.approx(1), "coverage": 0.75}
    path.write_text("king man 9\nking queen high\n")
    with pytest.raises(data.UserError, match="line 2"):
        train.evaluate(VECTORS, path)
