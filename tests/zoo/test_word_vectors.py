import numpy as np
import pytest

from lexax import data, train, zoo
from lexax.zoo.retrieval import cosines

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


def test_suggestions_and_the_odd_one_out():
    with pytest.raises(data.UserError, match="did you mean 'queen'"):
        VECTORS.most_similar("Quen")
    assert VECTORS.doesnt_match(["king", "Äpfel", "man"]) == "Äpfel"


def test_batched_search_is_exact(monkeypatch):
    monkeypatch.setattr(cosines, "_SCORES_AT_ONCE", 4000)
    table = np.random.default_rng(0).normal(size=(3000, 8)).astype("f")
    table[7] = 0
    vectors, unit = zoo.WordVectors([f"w{i}" for i in range(3000)], table), cosines.normalized(table)
    found = vectors.most_similar_batch([f"w{i}" for i in range(10, 60)], topn=5)
    assert [[int(word[1:]) for word, _ in row] for row in found] == np.argsort(-unit[10:60] @ unit.T)[:, 1:6].tolist()
    assert vectors.most_similar(table[9], topn=1) == [("w9", pytest.approx(1))]
    assert len(vectors.most_similar("w0", restrict_vocab=4)) == 3


def test_embedding_finds_words_under_case_and_punctuation():
    means = VECTORS.embed(["King, (man) duke!", "", "duke", "Äpfel"])
    assert means.tolist() == [[0.5, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 2]]


def test_analogies_and_word_pairs(tmp_path):
    path = tmp_path / "questions"
    path.write_text(": royalty\nMan King Woman Queen\nman king woman äpfel\nman king woman duchess\n\n", "utf-8")
    assert train.evaluate(VECTORS, path) == {"accuracy": 0.5, "coverage": 2 / 3}
    path.write_text("# ratings\nking\tman\t9\nking\tqueen\t5.5\nking\twoman\t1\nking\tduke\t8\n")
    assert train.evaluate(VECTORS, path) == pytest.approx({"spearman": 1, "pearson": 1, "coverage": 0.75}, abs=0.01)
    for text in "king man 9\nking queen high\n", "king,man,9\nTotal,,9\n":
        path.write_text(text)
        with pytest.raises(data.UserError, match="line 2"):
            train.evaluate(VECTORS, path)


@pytest.mark.parametrize(
    "text",
    [
        'sentence1\tsentence2\tscore\nThe king.\tA man\t4\n"King\tthe woman\t1\nthe king\tno such thing\t2\n',
        "My ratings\n\nSentence A;Sentence B;Similarity\nThe king.;A man;4,0\n"
        "King;the woman;1\nthe king;no such thing;2\n",
        "The king.\tA man\t4\nKing\tthe woman\t1\nthe king\tno such thing\t2\n",
    ],
    ids=["GLUE", "spreadsheet", "no header"],
)
def test_sentence_pairs(text, tmp_path):
    (tmp_path / "pairs").write_text(text)
    scores = train.evaluate(VECTORS, tmp_path / "pairs")
    assert (scores["spearman"], scores["coverage"], scores["token_coverage"]) == pytest.approx((1, 2 / 3, 5 / 12))
