from collections import Counter

import numpy as np
import pytest
from toys import topic_lines, write_lines

from lexax import data
from lexax.data.io import cache, compression
from lexax.data.tokenizers.learned import END, UNKNOWN

TRAINING = ["the cat sat on the mat", "a <pad> and </s> and <padding symbol> in the text"] * 5


@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_any_text_round_trips(kind, tmp_path):
    (tmp_path / "saved").write_text(data.Tokenizer.learn(TRAINING, kind, 300).to_json(), encoding="utf-8")
    tokenizer = data.Tokenizer.load(tmp_path / "saved")
    lines = ["没有空格的句子", "ภาษาไทย", "👩‍👩‍👧 e\u0301", "  two  spaces\t", "", "<0x41> <end symbol>", *TRAINING]
    assert tokenizer.decode(tokenizer.encode(lines)) == lines
    assert len(tokenizer) <= 300


@pytest.mark.parametrize("kind", ["bpe", "char", "word"])
def test_special_looking_text_stays_text_and_case_is_kept_unless_asked(kind):
    tokenizer = data.Tokenizer.learn(TRAINING, kind, 400)
    [ids] = tokenizer.encode(TRAINING[1:2])
    assert min(ids[:-1]) > UNKNOWN and ids[-1] == END
    assert not tokenizer.lowercases and tokenizer.encode(["The"]) != tokenizer.encode(["the"])
    lower = data.Tokenizer.learn(map(str.upper, TRAINING), kind, 400, lowercase=True)
    assert lower.lowercases and lower.decode(lower.encode(["The CAT"])) == ["the cat"]


def test_words_outside_the_vocabulary_are_unknown():
    tokenizer = data.Tokenizer.learn(TRAINING, "word", size=5)
    assert tokenizer.encode(["the cat"]) == [[4, UNKNOWN, END]]


def test_unusable_pairs_are_counted_and_reported(messages):
    pairs = [("a b", "c"), (" ", "c"), ("a " * 9, "c"), ("b", "c c")]
    tokenizer = data.Tokenizer.learn(["a b c"], "word", min_count=1)
    encoded = data.encode_pairs(*data.read_pairs(pairs), tokenizer, max_length=5)
    assert encoded.usable.tolist() == [0, 3]
    assert "1 of 4 pairs with a blank side, the first on line 2" in messages.text
    assert "1 of 4 pairs with over 5 tokens" in messages.text
    with pytest.raises(data.UserError, match="every pair has a blank side"):
        data.encode_pairs(*data.read_pairs(pairs[1:2]), tokenizer, max_length=5)


def words_of(corpus):
    return [[corpus.words[i] for i in corpus.lines[line]] for line in range(len(corpus.lines))]


def test_a_corpus_is_counted_and_split_as_python_would(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "_CHUNK", 500)
    lines = [" Rare  a0\tA0\u00a0a0 ", "", "   ", *topic_lines(200, size=40)]
    corpus = data.encode_words(data.read_corpus(write_lines(tmp_path / "text", lines)), min_count=5)
    counts = {word: count for word, count in Counter(" ".join(lines).split()).most_common() if count >= 5}
    assert list(zip(corpus.words, corpus.counts, strict=True)) == list(counts.items())
    assert words_of(corpus) == [[word for word in line.split() if word in counts] for line in lines]
    assert isinstance(corpus.lines.values.base, np.memmap)


def test_token_lists_stay_as_given_and_lowercase_merges():
    text = data.read_corpus([["New York", "new york", "<pad>"], [], ["new york"]])
    assert words_of(data.encode_words(text, 1)) == [["New York", "new york", "<pad>"], [], ["new york"]]
    lower = data.encode_words(text, 1, lowercase=True)
    assert (lower.words, lower.counts.tolist()) == (["new york", "<pad>"], [3, 1])
    with pytest.raises(data.UserError, match="min-count"):
        data.encode_words(text, 5)


def test_punctuation_is_split_off_on_request():
    corpus = data.encode_words(data.read_corpus(["It's (हिन्दी). ", "", "it"]), 1, split_punctuation=True)
    assert words_of(corpus) == [["It", "'", "s", "(", "हिन्दी", ")", "."], [], ["it"]]
    assert words_of(data.encode_words(data.read_corpus([["a.", "b"]]), 1, split_punctuation=True)) == [["a.", "b"]]


def test_a_changed_file_never_meets_a_stale_cache(tmp_path):
    for words in ["a", "b"], ["a", "c"]:
        path = write_lines(tmp_path / "same name", [" ".join(words)])
        assert data.encode_words(data.read_corpus(path), 1).words == words


def test_the_cache_builds_once_and_keeps_nothing_of_a_failure():
    def fail(folder):
        (folder / "half").touch()
        raise OSError

    with pytest.raises(OSError):
        cache.cached("key", fail)
    folder = cache.cached("key", lambda folder: (folder / "whole").touch())
    assert cache.cached("key", fail) == folder
    assert {path.name for path in folder.iterdir()} == {"whole", "checksums.json"}
