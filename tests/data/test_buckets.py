"""gs:// paths, against a fake server on loopback."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fake_gcs import gcs  # noqa: F401

from lexax import data
from lexax.data.io.paths import as_path
from lexax.data.io.tensorflow import import_tensorflow
from lexax.data.readers.corpus import read_lines_or_documents
from lexax.data.readers.questions import read_questions
from lexax.data.readers.ratings import read_ratings
from lexax.data.readers.splits import take_split


@pytest.fixture
def bucket(gcs):  # noqa: F811
    return gcs


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options).stdout


def test_local_paths_load_no_cloud_library(tmp_path):
    assert as_path(tmp_path) == as_path(str(tmp_path)) == Path(tmp_path)
    (tmp_path / "a.txt").write_text("a b")
    loaded = python(f"from lexax import data; import sys; data.read_documents({str(tmp_path)!r}); print(*sys.modules)")
    assert not {"etils", "fsspec", "gcsfs", "tensorflow"} & set(loaded.split())
    with pytest.raises(data.UserError, match="blank"):
        data.read_documents("")


def test_gcsfs_is_chosen_over_tensorflow_even_after_epath_has_been_used(bucket, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was asked to open the path')")
    code = f"""
from lexax import data
from etils import epath
epath.Path(".").exists()
print(*data.read_corpus({bucket.put("a.txt", b"a b")!r}))
"""
    environment = {name: value for name, value in os.environ.items() if name != "EPATH_USE_TF"}
    assert python(code, env=environment, cwd=tmp_path) == "a b\n"


def test_files(bucket):
    lines = [f"Größe {number}" for number in range(200_000)]
    content = "\n".join(lines).encode()
    paths = [bucket.put("a b [1]#?.txt", content), bucket.put("no suffix", gzip.compress(content))]
    assert list(read_lines_or_documents(paths).text) == lines * 2
    assert [list(side) for side in data.read_pairs([as_path(path) for path in paths])] == [lines, lines]


def test_tables_questions_and_ratings(bucket):
    bucket.put("SST-2/train.tsv", b"sentence\tlabel\nfine\t1\n")
    assert data.read_labelled(take_split(f"{bucket.url}/SST-2", "train")).labels == ["1"]
    assert read_ratings(bucket.put("rated.txt", b"cat dog 7.5\n")) == [("cat", "dog", 7.5)]
    paragraph = {"context": "a b", "qas": [{"question": "?", "answers": [{"text": "b", "answer_start": 2}]}]}
    squad = bucket.put("squad.json", json.dumps({"data": [{"paragraphs": [paragraph]}]}).encode())
    assert read_questions(squad) == [("?", "a b", ["b"], 2)]


def test_folders(bucket):
    # The console marks a folder with an empty object.
    for name in "set/", "set/neg/", "set/neg/1.txt", "set/pos/2.txt", "set/.hidden", "set too/pos/3.txt":
        bucket.put(name, b"" if name.endswith("/") else name.encode())
    documents = data.read_documents(f"{bucket.url}/set/")
    assert (documents.ids, list(documents.text)) == (["neg/1.txt", "pos/2.txt"], ["set/neg/1.txt", "set/pos/2.txt"])
    bucket.put("set/pos/later.txt", b"later")
    assert data.read_labelled(f"{bucket.url}/set").labels == ["neg", "pos", "pos"]
    assert data.read_labelled([f"{bucket.url}/set/{name}" for name in ("pos", "neg")]).labels == ["pos", "pos", "neg"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives(kind, bucket, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("a b")
    archive = Path(shutil.make_archive(tmp_path / "set", kind, tmp_path / "in"))
    documents = data.read_documents(bucket.put(archive.name, archive.read_bytes()))
    assert (documents.ids, list(documents.text)) == (["a.txt"], ["a b"])


def test_tfrecord_shards(bucket, tmp_path):
    tf = import_tensorflow()
    for number, compression in enumerate(["", "GZIP"]):
        example = tf.train.Example()
        example.features.feature["text"].bytes_list.value.append(b"shard %d" % number)
        with tf.io.TFRecordWriter(str(tmp_path / "shard"), compression) as writer:
            writer.write(example.SerializeToString())
        bucket.put(f"a.tfrecord-0000{number}-of-00002", (tmp_path / "shard").read_bytes())
    assert list(read_lines_or_documents(f"{bucket.url}/a.tfrecord-*").text) == ["shard 0", "shard 1"]


@pytest.mark.parametrize("read", [data.read_corpus, data.read_documents, data.read_labelled])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gs://bucket/absent.txt", "No such file"),
        ("gs://bucket/absent.zip", "No such file"),
        ("gs://bucket/empty.txt", "is empty"),
        ("gs://private/a.txt", "does not have access"),
    ],
)
def test_a_bad_path_is_named_with_its_cause(path, message, read, bucket):
    bucket.put("empty.txt", b"")
    with pytest.raises(data.UserError, match=f"{path}.*{message}"):
        read(path)


def test_without_gcsfs(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(data.UserError, match=r"lexax\[gcs\]"):
        data.read_corpus(bucket.put("a.txt", b"a"))
