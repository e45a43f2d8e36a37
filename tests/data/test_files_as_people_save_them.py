"""Each kind of input, saved in each of the ways that editors and spreadsheets save it, reads as the clean file does."""

import csv
import gzip
import io
import json

import pytest
from PIL import Image

from lexax import data, zoo
from lexax.data.io.files import read_lines
from lexax.data.readers.ratings import read_ratings

TEXTS = ['A "quoted" word, and more', "Größe; 東京 | NA", "=1+1"]
ODD_NAME = "-a [1] *? 'é' #%20 {x}"


def table(header, *columns):
    return [header, *map(list, zip(*columns, strict=True))]


def saved(rows, separator=",", **options):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def corpus(path):
    return data.encode_words(data.read_corpus(path), 1).words


def parallel(path):
    (other := path.with_name("other")).write_text("x\ny\nz\n")
    return list(zip(*data.read_pairs([path, other]), strict=True))


def pairs(path):
    return list(zip(*data.read_pairs(path), strict=True))


def labelled(path):
    found = data.read_labelled(path)
    return found.inputs(), found.labels


def documents(path):
    ids, text = data.read_documents(path)
    return ids, list(text)


def captions(path):
    (photos := path.with_name("photos")).mkdir(exist_ok=True)
    for shade in range(3):
        Image.new("L", (4, 4), shade).save(photos / f"{shade}.png")
    found = data.read_captioned([path, photos])
    return [(found.store.names[image], text) for image, text in zip(found.image, found.captions, strict=True)]


def vectors(path):
    found = zoo.load(path)
    return found.index_to_key, found.vectors.tolist()


IMAGES = [f"{shade}.png" for shade in range(3)]
TABLES = {
    pairs: table(["source", "target"], TEXTS, TEXTS[::-1]),
    labelled: table(["text", "label"], TEXTS, ["01", "NA", "1"]),
    documents: table(["id", "text"], ["007", "x", "7"], TEXTS),
    captions: table(["image", "caption"], IMAGES, TEXTS),
    read_ratings: table(["sentence1", "sentence2", "score"], TEXTS, TEXTS[::-1], ["1.5", "2", "0"]),
}
TABLE_FORMS = {
    "semicolons": lambda rows: saved(rows, ";"),
    "tabs": lambda rows: saved(rows, "\t"),
    "bars": lambda rows: saved(rows, "|"),
    "all quoted": lambda rows: saved(rows, quoting=csv.QUOTE_ALL),
    "a loud header": lambda rows: saved([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "a title": lambda rows: saved([["Export, 2 March", ""], [], *rows]),
    "a separator hint": lambda rows: "sep=;\n" + saved(rows, ";"),
    "empty rows": lambda rows: saved([rows[0], ["", ""], rows[1], [], *rows[2:], ["", ""]]),
    "columns reversed": lambda rows: saved(row[::-1] for row in rows),
    "an index": lambda rows: saved([number or "", *row] for number, row in enumerate(rows)),
    "empty columns": lambda rows: saved([*row, "", ""] for row in rows),
    "two files joined": lambda rows: saved(rows[:2]) + "\ufeff" + saved([rows[0], *rows[2:]]),
}


def json_lines(rows):
    return "".join(json.dumps(dict(zip(rows[0], row, strict=True)), ensure_ascii=False) + "\n" for row in rows[1:])


FILES = [
    (corpus, ".txt", "\n".join(TEXTS) + "\n"),
    (parallel, ".de", "\n".join(TEXTS) + "\n"),
    (labelled, ".txt", "".join(f"__label__{number} {text}\n" for number, text in enumerate(TEXTS))),
    (captions, ".txt", "".join(f"{name}#0\t{text}\n" for name, text in zip(IMAGES, TEXTS, strict=True))),
    (vectors, ".vec", "2 2\nGröße 1.5 2\nNA -3 4e-1\n"),
    (vectors, ".txt", "Größe 1.5 2\nNA -3 4e-1\n"),
    *((read, ".csv", saved(rows)) for read, rows in TABLES.items()),
    *((read, ".jsonl", json_lines(rows)) for read, rows in TABLES.items()),
]
FILE_FORMS = {
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "CR": lambda content: content.replace(b"\n", b"\r"),
    "a byte-order mark": lambda content: b"\xef\xbb\xbf" + content,
    "no last line end": lambda content: content[:-1],
    "blank lines at the end": lambda content: content + b"\n \n",
    "gzip": gzip.compress,
}
every_file = pytest.mark.parametrize(
    ("read", "suffix", "text"), FILES, ids=[f"{read.__name__}{suffix}" for read, suffix, _ in FILES]
)


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


@every_file
def test_any_file(read, suffix, text, tmp_path):
    clean = read(write(tmp_path / f"clean{suffix}", text.encode()))
    assert "Größe" in str(clean)
    for form, change in FILE_FORMS.items():
        assert read(write(tmp_path / ODD_NAME / f"{ODD_NAME}{suffix.upper()}", change(text.encode()))) == clean, form


@every_file
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.encode("utf-16-le"), "--encoding"),
        (lambda text: text.encode("cp1252", "replace"), "--encoding cp1252"),
    ],
    ids=["UTF-16 with no mark", "Windows-1252"],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, suffix, text, change, cause, tmp_path):
    with pytest.raises(data.UserError, match=cause):
        read(write(tmp_path / f"file{suffix}", change(text)))


@every_file
def test_utf_16_with_its_mark(read, suffix, text, tmp_path):
    marked, plain = (write(tmp_path / f"{name}{suffix}", text.encode(name)) for name in ("utf-16", "utf-8"))
    assert read(marked) == read(plain)


@pytest.mark.parametrize("read", TABLES, ids=lambda read: read.__name__)
@pytest.mark.parametrize("form", TABLE_FORMS)
def test_any_table(read, form, tmp_path):
    clean = read(write(tmp_path / "clean.csv", saved(TABLES[read]).encode()))
    assert read(write(tmp_path / "other.csv", TABLE_FORMS[form](TABLES[read]).encode())) == clean


def test_blank_lines_at_the_end_do_not_hide_a_lost_line(tmp_path):
    with pytest.raises(data.UserError, match=r"has 4 lines.*has 3"):
        data.read_pairs([write(tmp_path / "de", b"a\nb\nc\n\n"), write(tmp_path / "en", b"a\nc\n\n")])


@pytest.mark.parametrize("form", ["CRLF", "CR", "a byte-order mark", "no last line end"])
def test_standard_input(form, monkeypatch):
    lines = [TEXTS[0], "", *TEXTS[1:]]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILE_FORMS[form]("\n".join([*lines, ""]).encode()))))
    assert [line for block in read_lines(None) for line in block] == lines


def test_a_large_file_with_carriage_returns_alone(tmp_path):
    lines = [f"line {number}" for number in range(400_000)]
    assert list(data.read_corpus(write(tmp_path / "old", "\r".join(lines).encode()))) == lines
