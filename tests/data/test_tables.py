"""Every kind of table gives the same records, and the choice of columns is shown, or refused with its flags."""

import csv
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toys import write_lines

from lexax import data
from lexax.data.readers.inputs import read_inputs
from lexax.data.readers.questions import read_questions
from lexax.data.readers.splits import take_split, validation_split
from lexax.data.readers.tabular import grids, schemas

ROWS = [(f'The {n}th parcel, "boxed", came\non time', "late" if n % 3 else "early") for n in range(12)]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, rows, encoding="utf-8", **style):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **style).writerows(rows)
    return name


def labelled(source, **options):
    found = data.read_labelled(source, **options)
    return list(zip(found.inputs(), found.labels, strict=True))


def workbook():
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet("Parcels")
    for row in [("Parcels of May",), (), ("Text", "Label"), *ROWS]:
        sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), "a.parquet", row_group_size=5)
    return "a.parquet"


def shards():
    swapped = [row[::-1] for row in [("text", "label"), *ROWS[6:]]]
    return [saved("set/0.csv", [("text", "label"), *ROWS[:6]]), saved("set/1.csv", swapped)]


def folder():
    shards(), write_lines(Path("set/README.md"), ["About these parcels"])
    return "set"


def zipped():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(parquet())
    return "a.zip"


def tarred():
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add(folder())
    return "a.tar.gz"


SOURCES = {
    "no header": lambda: saved("a.csv", ROWS),
    "utf-16": lambda: saved("a.tsv", [("text", "label"), *ROWS], "utf-16", delimiter="\t"),
    "tabs with no header": lambda: saved("a.tsv", ROWS, delimiter="\t"),
    "json array": lambda: write_lines(Path("a.json"), [json.dumps(RECORDS, indent=1)]),
    "json wrapped": lambda: write_lines(Path("a.json"), [json.dumps({"version": 2, "rows": RECORDS})]),
    "frame": lambda: pytest.importorskip("pandas").DataFrame(RECORDS),
    "arrow": lambda: pa.Table.from_pylist(RECORDS),
    "member": lambda: f"{tarred()}::set/",
    **{make.__name__: make for make in (workbook, parquet, shards, folder, zipped, tarred)},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_table_gives_the_same_rows(kind):
    assert labelled(SOURCES[kind]()) == ROWS
    assert list(data.read_documents(SOURCES[kind]()).text) == [text for text, _ in ROWS]


def test_the_choice_is_shown_with_what_is_left_out(messages):
    saved("a.csv", [("email", "title", "body", "stars"), ("a@example.com", "Slow", "It took weeks", "1")])
    for fields in ["title+body", "stars"], ["2+3", "4"]:
        assert labelled("a.csv", fields=fields) == [("Slow It took weeks", "1")]
    assert "text from 'title+body', label from 'stars'. Left out: 'email'. The first row gives" in messages.text


def test_two_readings_are_refused_with_the_flag_for_each():
    saved("a.csv", [("text", "category", "rating"), ("It took weeks", "post", "1")])
    with pytest.raises(data.UserError, match="--fields text category, or --fields text rating"):
        labelled("a.csv")
    with pytest.raises(data.UserError, match=r"--fields category\+text"):
        data.read_documents("a.csv", fields=["category", "text"])


@pytest.mark.parametrize(
    "record, texts",
    [
        ({"question": "is it", "passage": "it is", "title": "t", "answer": True}, ("is it", "it is")),
        ({"context": "it is", "hypothesis": "it was", "uid": "7", "label": "e"}, ("it is", "it was")),
        ({"paragraph": "it is", "question": "is it", "answer": "yes", "label": 1}, ("is it yes", "it is")),
        ({"sentence": "_ is", "option1": "it", "option2": "he", "label": 1}, ("_ is", "it he")),
    ],
)
def test_a_task_keeps_every_text_that_it_needs(record, texts):
    assert labelled([record])[0][0] == texts


def test_a_first_row_with_no_number_is_not_taken_for_a_header():
    rows = [(f"A dog runs past house {n}", f"A cat sits by house {n}", f"{n}.5" if n else "NA") for n in range(6)]
    assert labelled(saved("a.csv", rows))[0] == (rows[0][:2], "NA")


def test_ids_are_not_taken_for_the_texts():
    with pytest.raises(data.UserError, match="name yours with --fields"):
        labelled(saved("a.csv", [("id", "label"), (1, "late"), (2, "early")]))


def test_shards_of_pairs_keep_the_direction_of_the_first():
    first = saved("0.csv", [("english", "french"), ("the small cat sleeps", "le petit chat dort")])
    second = saved("1.csv", [("french", "english"), ("le grand chien court", "the big dog runs")])
    assert list(data.read_pairs([first, second])[0]) == ["the small cat sleeps", "the big dog runs"]


def test_a_folder_of_splits_gives_each_its_own():
    for name in "train", "validation", "test":
        saved(f"set/{name}.csv", [("text", "label"), (f"from {name}", "x")])
    found = take_split("set", "train"), validation_split("set"), take_split("set", "test")
    assert [labelled(each)[0][0] for each in found] == ["from train", "from validation", "from test"]


def test_the_direction_of_parallel_files_in_a_folder_is_not_guessed():
    Path("set").mkdir()
    for name in "train.de", "train.en", "test.de", "test.en":
        write_lines(Path("set", name), ["a line"])
    with pytest.raises(data.UserError, match="could be the source"):
        data.read_pairs(take_split("set", "train"))


def test_a_few_bad_rows_are_counted_and_many_stop_the_run(messages):
    good, bad = [("text", "label"), *ROWS * 20], [("one", "cell", "more")]
    assert labelled(saved("few.csv", good + bad)) == ROWS * 20
    assert "left out 1 of 241 rows" in messages.text
    with pytest.raises(data.UserError, match="9 of 249 rows are bad"):
        labelled(saved("many.csv", good + bad * 9))
    with pytest.raises(data.UserError, match="3 fields"):
        list(read_inputs("few.csv", schemas.ONE_TEXT, "utf-8", ()))


@pytest.mark.parametrize(
    "labels, classes",
    [
        ([1, 0, 1.0, 0.0, None, float("nan")], {"0", "1"}),
        ([0, 1, 2] * 10 + [-1], {"0", "1", "2"}),
        ([0, 1] * 20 + [-1], {"-1", "0", "1"}),
        (["yes", "no"] * 20 + ["-"], {"yes", "no"}),
        (["01", "1", "1.10", "1.1"], {"01", "1", "1.10", "1.1"}),
    ],
)
def test_what_counts_as_a_class(labels, classes):
    rows = [(f"text {number}", label) for number, label in enumerate(labels)]
    found = labelled(rows)
    assert {label for _, label in found} == classes
    assert all(str(dict(rows)[text]).startswith(label) for text, label in found)


def test_an_answer_is_moved_only_to_a_certain_place():
    def asked(context, start):
        return {"question": "who", "context": context, "answers": {"text": ["Ann"], "answer_start": [start]}}

    assert [each.start for each in read_questions([asked("It was Ann", 2), asked(f"Ann{' ' * 40}Ann", 41)])] == [7, 43]
    with pytest.raises(data.UserError, match="not at character 2"):
        read_questions([asked("Ann, Ann", 2)])


def test_a_workbook_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(grids, "MAX_XLSX", 1000)
    with pytest.raises(data.UserError, match="past the limit of 1,000 bytes"):
        labelled(workbook())
