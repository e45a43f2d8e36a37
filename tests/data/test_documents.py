import json
import shutil
import tarfile

import pytest

from lexax import data

DOCUMENTS = {"007": 'He said "no", twice', "NA": "two\nlines", "ü": "a; b"}


def read(source, **options):
    ids, text = data.read_documents(source, **options)
    return dict(zip(ids, text, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n007,"He said ""no"", twice"\nNA,"two\nlines"\nü,a; b\n'),
        (
            "b.CSV",
            '\ufeffMy export\r\n\r\n Text ;Doc_ID\r\n"He said ""no"", twice";007\r\n;\r\n"two\r\nlines";NA\r\n"a; b";ü',
        ),
        ("c.tsv", 'id\ttext\n007\t"He said ""no"", twice"\nNA\t"two\nlines"\nü\ta; b\n'),
        ("d.jsonl", "\n\n".join(json.dumps({"ID": name, "body": text}) for name, text in DOCUMENTS.items())),
    ],
    ids=["csv", "spreadsheet", "tsv", "jsonl"],
)
def test_tables_keep_their_ids_and_text(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == DOCUMENTS


def test_a_lone_quotation_mark_in_a_tsv_loses_no_row(tmp_path):
    (tmp_path / "glue.tsv").write_text('n\tsentence\n1\t" starts\n2\tmiddle\rof it\n3\tends "\n', newline="")
    assert read(tmp_path / "glue.tsv") == {"0": '" starts', "1": "middle\rof it", "2": 'ends "'}
    assert list(read(tmp_path / "glue.tsv", fields=["sentence", "n"])) == ["1", "2", "3"]


@pytest.mark.parametrize("archive", [None, "zip", "gztar", "xztar"])
def test_folders_and_archives(archive, tmp_path):
    for name, content in {"pos/1.txt": b"good\r\nfilm", "neg/1.txt": b"bad", "e": b"", ".DS_Store": b"\0"}.items():
        (tmp_path / "set" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "set" / name).write_bytes(content)
    source = shutil.make_archive(tmp_path / "packed", archive, tmp_path / "set") if archive else tmp_path / "set"
    assert read(source) == {"pos/1.txt": "good\nfilm", "neg/1.txt": "bad", "e": ""}


def test_an_archive_is_read_within_limits_and_follows_no_link(tmp_path, monkeypatch):
    (tmp_path / "long").write_text("word " * 100)
    (tmp_path / "link").symlink_to(tmp_path / "long")
    with tarfile.open(tmp_path / "set.tar", "w") as tar:
        tar.add(tmp_path / "link", "link")
        tar.add(tmp_path / "long", "../long")
    assert list(read(tmp_path / "set.tar")) == ["../long"]
    monkeypatch.setattr("lexax.data.io.folders.MAX_DOCUMENT", 99)
    with pytest.raises(data.UserError, match="longer than the limit"):
        read(tmp_path / "set.tar")


def test_lines_and_python_objects(tmp_path):
    (tmp_path / "lines.txt").write_text("a, b\n\nc\n")
    assert read(tmp_path / "lines.txt") == {"0": "a, b", "1": "", "2": "c"}
    assert read(DOCUMENTS) == read(iter(DOCUMENTS.items())) == DOCUMENTS
    assert read([["a", "b"], ["c"]]) == {"0": ["a", "b"], "1": ["c"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "title,plot\nx,y\n", "'title', 'plot'.*--fields"),
        ("a.csv", "text,review\nx,y\n", "--fields text, or --fields review"),
        ("a.csv", "id,text\n1,x\n1,y\n", "2 documents have the id '1'"),
        ("a.csv", "id,text\n1,x, y\n", "line 2: 3 fields"),
        ("a.csv", 'id,text\n1,"x\n2,y\n', "line 2: a quotation mark"),
        ("a.csv", "id,text\n", "is empty"),
        ("a.jsonl", '{"text": "x"}\n{"text": ', "line 2"),
        ("a.jsonl", '{"text": {"a": 1}}\n', "line 1: .* stands"),
        ("a.zip", "not one", "cannot read the archive"),
    ],
)
def test_bad_documents_are_refused_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(data.UserError, match=message):
        read(tmp_path / name)


def test_real_tables_and_archives(shared_data):
    assert len(read(shared_data / "glue/STS-B/train.tsv", fields=["sentence1"])) == 5749
    assert len(read(shared_data / "glue/MRPC/train.tsv", fields=["#1 String"])) == 3668
    assert len(read(next((shared_data / "review-polarity").glob("*.tar*")))) >= 2000
