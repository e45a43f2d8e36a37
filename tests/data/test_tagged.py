"""Reading tagged text, and turning it into tokens with tags."""

import csv
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toys import write_lines

from lexax import data
from lexax.data.examples.tags import split_words, tag_windows, window_tags, word_tags
from lexax.data.readers.tagging.schemes import Span, spans_of
from lexax.train.metrics.label_scores import span_scores

WORDS = [["Ada", "Smith", "Alan", "left", "#rome"], ["#", '"', "Paris"]]
TAGS = {
    "BIO": [["B-PER", "I-PER", "B-PER", "O", "B-LOC"], ["O", "O", "B-LOC"]],
    "IOB1": [["I-PER", "I-PER", "B-PER", "O", "I-LOC"], ["O", "O", "I-LOC"]],
    "BIOES": [["B-PER", "E-PER", "S-PER", "O", "S-LOC"], ["O", "O", "S-LOC"]],
}
SPANS = [[(0, 9, "PER"), (10, 14, "PER"), (20, 25, "LOC")], [(4, 9, "LOC")]]
EXPECTED = [(" ".join(words), spans) for words, spans in zip(WORDS, SPANS, strict=True)]


def read(source, **options):
    return [each[:2] for each in data.read_tagged(source, **options)]


def conll(path, line, scheme="BIO", above=(), gap=""):
    lines = list(above)
    for words, tags in zip(WORDS, TAGS[scheme], strict=True):
        lines += ["# id = 7", *(line.format(*row, n) for n, row in enumerate(zip(words, tags, strict=True), 1)), gap]
    return write_lines(path, lines)


@pytest.mark.parametrize("scheme", TAGS)
@pytest.mark.parametrize(
    "name, line, above, gap",
    [
        ("a.conll", "{0}\t{1}", (), "\t"),
        ("a.txt", "{0} NN B-NP {1}", ("-DOCSTART- -X- -X- O", ""), ""),
        ("a.tsv", "{0}\t{1}\r", ("token\ttag",), "\r"),
        ("a.iob2", "{2}\t{0}\t{1}\t-\t-", (), ""),
    ],
)
def test_conll_in_any_scheme_and_layout(tmp_path, scheme, name, line, above, gap):
    assert read(conll(tmp_path / name, line, scheme, above, gap)) == EXPECTED


def test_two_columns_of_tags_need_a_choice(tmp_path):
    path = conll(tmp_path / "a", "{0}\t{1}\tO")
    with pytest.raises(data.UserError, match=r"--fields 1 2 .* --fields 1 3"):
        read(path)
    assert read(path, fields=["1", "2"]) == EXPECTED


def test_tables_of_words_and_of_spans(tmp_path):
    rows = list(zip(WORDS, TAGS["BIO"], strict=True))
    objects = [[dict(zip(("start", "end", "label"), span, strict=True)) for span in each] for each in SPANS]
    by_word = [["" if i else n, *row] for n, each in enumerate(rows) for i, row in enumerate(zip(*each, strict=True))]
    tables = {
        "lists": [["id", "tokens", "ner_tags"], *([n, *row] for n, row in enumerate(rows))],
        "numpy": [["tokens", "tags"], *([str(np.array(part)) for part in row] for row in rows)],
        "spaced": [["words", "labels"], *(map(" ".join, row) for row in rows)],
        "by word": [["Sentence #", "Word", "Tag"], *by_word],
        "spans": [["text", "entities"], *([text, json.dumps(spans)] for text, spans in EXPECTED)],
    }
    for name, table in tables.items():
        with open(path := tmp_path / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows(table)
        assert read(path) == EXPECTED, name
    records = [{"text": text, "spans": spans} for (text, _), spans in zip(EXPECTED, objects, strict=True)]
    assert read(write_lines(tmp_path / "a.jsonl", map(json.dumps, records))) == read(records) == EXPECTED
    assert read(rows) == read([(text, {"entities": spans}) for text, spans in EXPECTED]) == EXPECTED

    names = ["O", "B-PER", "I-PER", "B-LOC"]
    about = json.dumps({"info": {"features": {"ner_tags": {"feature": {"names": names}}}}})
    numbered = {"tokens": WORDS, "ner_tags": [list(map(names.index, tags)) for tags in TAGS["BIO"]]}
    pq.write_table(pa.table(numbered, metadata={"huggingface": about}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == EXPECTED


@pytest.mark.parametrize(
    "item, message",
    [
        ((["a", "b"], ["B-X"]), "2 words, and 1 tags"),
        ((["a", "b"], [0, 1]), "tags are numbers"),
        ((list("abcd"), ["B-X", "I-X", "B-Y", "0"]), "the tag '0' is not O"),
        (("a b", [(0, 3, "X"), (2, 3, "Y")]), "overlap"),
        (("a b", [(2, 9, "X")]), "passes the text's 3 characters"),
        (("🙂 a b", [{"start": 3, "end": 5, "label": "X", "text": "a"}]), "Count in characters"),
        ((["a"], ["O"]), "no tagged span"),
    ],
)
def test_faults_are_named(item, message):
    with pytest.raises(data.UserError, match=message):
        read([item])


def test_parts_of_speech_are_each_a_span():
    assert read([(["dog", "house"], ["NOUN", "NOUN"])]) == [("dog house", [(0, 3, "NOUN"), (4, 9, "NOUN")])]


def test_span_scores_equal_seqevals(in_peers):
    def theirs(truth, predicted):
        from seqeval import metrics

        return [score(truth, predicted) for score in (metrics.precision_score, metrics.recall_score, metrics.f1_score)]

    chance, tags = random.Random(0), ["O"] * 4 + [f"{prefix}-{label}" for prefix in "BIES" for label in ("A", "B-c")]
    truth = [chance.choices(tags, k=9) for _ in range(300)]
    predicted = [[tag if chance.random() < 0.8 else chance.choice(tags) for tag in each] for each in truth]
    ours = span_scores(list(map(spans_of, predicted)), list(map(spans_of, truth)))
    assert [ours[name] for name in ("precision", "recall", "f1")] == pytest.approx(in_peers(theirs, truth, predicted))


def test_a_word_has_one_tag_on_its_first_token_in_every_window():
    text = "🙂 e\u0301te\u0301 Adas, 東京 " * 9
    tokenizer = data.BertTokenizer.learn(["a d s e\u0301 t , 東 京"] * 9, size=200, min_count=1)
    (words,) = split_words([text], tokenizer, [None])
    assert [text[start:end] for start, end in words.places[:6]] == ["🙂", "e\u0301te\u0301", "Adas", ",", "東", "京"]
    tags, widened = word_tags(words, [Span(8, 11, "PER"), Span(14, 16, "LOC")])
    assert (tags[:7], widened) == (["O", "O", "B-PER", "O", "B-LOC", "I-LOC", "O"], 1)
    windows = tag_windows([words], tokenizer, 16)
    marks = window_tags([words], [tags], {tag: n for n, tag in enumerate(dict.fromkeys(tags))}, windows, 1)
    marked = {start + place - 1 for n, start in enumerate(windows.start) for place in np.flatnonzero(marks[n])}
    assert len(marks) > 3 and marked == set(words.first_tokens)
