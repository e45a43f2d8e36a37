import json

import pytest
from toys import write_lines

from lexax.data import UserError, read_labelled, read_pairs
from lexax.data.examples.repeats import unrepeated_size
from lexax.data.readers.pairs import read_examples


def pairs(*arguments, **options):
    return list(zip(*read_pairs(*arguments, **options), strict=True))


def test_pairs_from_tables_and_json_lines(tmp_path):
    table = write_lines(tmp_path / "a.csv", ["My export", "Id; Article ;SUMMARY", '1;"one; two";short', "", "2;b;c"])
    assert pairs(table) == [("one; two", "short"), ("b", "c")]
    assert pairs([table, table], fields=["id", "summary", "article"])[3] == ("2 c", "b")
    record = {"text": "ignored", "source": ["A b.", "C."], "target": ["x", "y"]}
    lines = write_lines(tmp_path / "b.jsonl", [json.dumps(record)])
    assert pairs(lines) == pairs([record]) == [("A b. C.", "x"), ("A b. C.", "y")]
    assert list(read_examples(lines).items) == [("A b. C.", ["x", "y"])]


def test_several_reference_files_and_headerless_columns(tmp_path):
    files = [write_lines(tmp_path / f"{name}.csv", [f"{name}, 1", f"{name} 2"]) for name in "abc"]
    assert pairs(files[:2]) == [("a, 1", "b, 1"), ("a 2", "b 2")]
    files = [path.rename(path.with_suffix(".txt")) for path in files]
    assert list(read_examples(files).items)[1] == ("a 2", ["b 2", "c 2"])
    with pytest.raises(UserError, match=r"c\.txt has 1"):
        read_examples([*files[:2], write_lines(files[2], ["only"])])


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("a.tsv", ["de\ten", "x\ty"], "add --fields de en; if not, add --fields 1 2"),
        ("a.csv", ["question,prompt,answer", "a,b,c"], "--fields question answer, or --fields prompt answer"),
        ("a.jsonl", ['{"source": "a", "target": [{"b": 1}]}'], "line 1"),
        ("a.txt", ["a"], "two files"),
    ],
)
def test_unclear_pairs_are_refused(tmp_path, name, lines, message):
    with pytest.raises(UserError, match=message):
        pairs(write_lines(tmp_path / name, lines))


def labelled(*arguments, **options):
    found = read_labelled(*arguments, **options)
    return list(zip(found.inputs(), found.labels, strict=True))


@pytest.mark.parametrize(
    ("name", "lines", "labels"),
    [
        ("a.csv", ["Review,Label", '"good, class",NA', "bad,01"], ["NA", "01"]),
        ("a.jsonl", ['{"text": "good, class", "label": 1}', '{"text": "bad", "label": "None"}'], ["1", "None"]),
        ("a.txt", ["__label__up good, class", "", "__label__down bad"], ["up", "down"]),
        ("a.txt", ["1 good, class", "0 bad"], ["1", "0"]),
        ("a.label", ["DESC:def good, class", "NUM:date bad"], ["DESC", "NUM"]),
        ("cola.tsv", ["gj04\t1\t\tgood, class", "gj04\t0\t*\tbad"], ["1", "0"]),
    ],
)
def test_labelled_files(tmp_path, name, lines, labels):
    assert labelled(write_lines(tmp_path / name, lines)) == [("good, class", labels[0]), ("bad", labels[1])]


def test_a_file_or_a_folder_for_each_class(tmp_path):
    expected = [("bad", "neg"), ("good", "pos")]
    for folder in "files", "train/neg", "train/pos":
        (tmp_path / folder).mkdir(parents=True)
    files = [write_lines(tmp_path / f"files/reviews.{label}.txt", [text]) for text, label in expected]
    folders = [write_lines(tmp_path / "train" / label / "1.txt", [text]).parent for text, label in expected]
    assert (
        labelled(files) == labelled(tmp_path / "files") == labelled(folders) == labelled(tmp_path / "train") == expected
    )
    with pytest.raises(UserError, match="class folders under both"):
        labelled(tmp_path)


def test_labelled_pairs():
    expected = [(("a", "b"), "yes")]
    assert labelled([("a", "b", "yes")]) == labelled([{"question": "a", "sentence": "b", "label": "yes"}]) == expected
    assert labelled([{"x": "a", "y": "b", "z": "yes"}], fields=["x", "y", "z"]) == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["__label__a __label__b text"], "line 1: it has several labels"),
        (["__label__a text", "more"], "line 2: it does not start with __label__"),
        (["text,label", "a,"], "line 2: the label is blank"),
        (["words,label", "a,b"], "name yours with --fields TEXT"),
        (["just some text"], "--fields"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, lines, message):
    with pytest.raises(UserError, match=message):
        labelled(write_lines(tmp_path / "a.txt", lines))


def test_the_shortest_ngram_that_replies_do_not_repeat():
    twice = [1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5]
    assert unrepeated_size([(twice, 0)]) == unrepeated_size([(twice, 6)]) == 6
    assert unrepeated_size([([*twice, 7], len(twice))]) == 4
    assert unrepeated_size([(twice * 4, 0)]) is None
