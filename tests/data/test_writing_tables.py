"""A table comes back row for row, with results in new columns."""

import csv
import datetime
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lexax.data import UserError
from lexax.data.readers.inputs import read_all_inputs
from lexax.data.readers.tabular.schemas import ONE_TEXT
from lexax.data.writers.tables import check_output, write_results


def shout(source, out, encoding="utf-8"):
    check_output(out, given := read_all_inputs(source and str(source), ONE_TEXT, encoding, ()))
    write_results(out, given, encoding, ["prediction"], [[text.upper()] for text in given.inputs])
    return out


@pytest.mark.parametrize(
    "name, before, after",
    [
        (
            "a.csv",
            '\ufeffid;text;n\r\n00017;"a;\r\n""b""";1,50\r\n;;\r\n 2;=c d\r\n3;é f;;;',
            '\ufeffid;text;n;prediction\r\n00017;"a;\r\n""b""";1,50;'
            '"A;\n""B"""\r\n;;;\r\n 2;=c d;;\'=C D\r\n3;é f;;É F',
        ),
        ("a.csv", "Export\n\ntext,prediction\na b,x\n\n", "Export\n\ntext,prediction,prediction_2\na b,x,A B\n\n"),
        ("a.csv", "text\ra b\r\r-5\r", "text,prediction\ra b,A B\r,\r-5,-5\r"),
        ("a.tsv", 'id\ttext\n1\t"=a" b\n2\tc "d\n', 'id\ttext\tprediction\n1\t"=a" b\t\'"=A" B\n2\tc "d\tC "D\n'),
    ],
)
def test_a_delimited_file_keeps_every_byte(tmp_path, name, before, after):
    (tmp_path / name).write_bytes(before.encode())
    assert shout(tmp_path / name, tmp_path / f"out-{name}").read_bytes().decode() == after


def test_other_encodings_become_utf8_and_a_suffix_compresses(tmp_path):
    (tmp_path / "a.csv").write_bytes("text\né b\n".encode("cp1252"))
    out = shout(tmp_path / "a.csv", tmp_path / "b.csv.gz", "cp1252")
    assert gzip.decompress(out.read_bytes()).decode() == "\ufefftext,prediction\né b,É B\n"


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in ["id", "text", "day"], ["00017", "a\nb", datetime.date(2020, 1, 2)], [], [5, "x", "=A2"]:
        book.active.append(row)
    book.active["B4"].value, book.active["B4"].data_type = "=1+1", "s"
    book.create_sheet("notes")["A1"] = "kept"
    book.save(tmp_path / "a.xlsx")
    return tmp_path / "a.xlsx"


def test_a_workbook_keeps_its_types_formulas_and_sheets(workbook, tmp_path):
    book = openpyxl.load_workbook(shout(workbook, tmp_path / "b.xlsx"))
    assert list(book.active.values) == [
        ("id", "text", "day", "prediction"),
        ("00017", "a\nb", datetime.datetime(2020, 1, 2), "A\nB"),
        (None,) * 4,
        (5, "=1+1", "=A2", "=1+1"),
    ]
    assert [cell.data_type for cell in book.active[4]] == list("nsfs") and book["notes"]["A1"].value == "kept"
    with pytest.raises(UserError, match="cannot replace --input"):
        shout(workbook, workbook)


def test_text_stays_text_in_another_format(workbook, tmp_path):
    with shout(workbook, tmp_path / "b.csv").open(newline="") as file:
        assert list(csv.reader(file))[2] == ["5", "'=1+1", "", "'=1+1"]
    (tmp_path / "c.csv").write_text("id,text\n00017,=a\x1b b\n")
    cells = openpyxl.load_workbook(shout(tmp_path / "c.csv", tmp_path / "c.xlsx")).active[2]
    assert [cell.data_type for cell in cells] == ["s"] * 3 and cells[0].value == "00017"


def test_records_keep_their_types(tmp_path):
    records = [{"id": 17, "text": "a b", "more": {"x": [1.5]}}, {"id": 18, "text": "c d", "more": None}]
    expected = [record | {"prediction": record["text"].upper()} for record in records]
    (tmp_path / "a.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    (tmp_path / "a.json").write_text(json.dumps(records))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    for source in "a.jsonl", "a.json", "a.parquet":
        assert json.loads(shout(tmp_path / source, tmp_path / "b.json").read_text()) == expected
        assert pq.read_table(shout(tmp_path / source, tmp_path / "b.parquet")).to_pylist() == expected


def test_a_failure_leaves_the_old_output(tmp_path):
    (tmp_path / "a.txt").write_text("a\n" + "b" * 40_000)
    (out := tmp_path / "b.xlsx").write_text("old")
    with pytest.raises(UserError, match="row 3 has over 32,767"):
        shout(tmp_path / "a.txt", out)
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
    with pytest.raises(UserError, match="must name a table"):
        check_output(tmp_path / "b.txt")
