"""TFDS's own builders, prepared from a few local examples, and TFRecord files that TensorFlow wrote."""

import gzip
import json

import numpy as np
import pytest

from lexax import data
from lexax.data.io.images import decode
from lexax.data.io.tensorflow import import_tensorflow
from lexax.data.readers.corpus import read_lines_or_documents
from lexax.data.readers.pairs import read_examples
from lexax.data.readers.questions import Question, read_questions
from lexax.data.readers.ratings import RatedPair, read_ratings
from lexax.data.readers.splits import take_split, task_metric
from lexax.data.readers.tabular import tfrecords

STORY = "A dog ran. It was fast. Then it slept."
CONTEXT = " Zoë lives in Köln."


@pytest.fixture
def tfds_set(tmp_path, monkeypatch):
    """Has a set of TFDS's catalogue take its examples from here, in place of its download."""
    import_tensorflow()
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def offer(name, *examples, file=None):
        def splits(self, dl_manager):
            return {"train": self._generate_examples(file) if file else enumerate(examples)}

        monkeypatch.setattr(tfds.builder_cls(name.split("/")[0]), "_split_generators", splits)
        return f"tfds:{name}"

    return offer


def pairs(source, **options):
    return list(zip(*data.read_pairs(source, **options), strict=True))


def labelled(source, **options):
    found = data.read_labelled(source, **options)
    return list(zip(found.inputs(), found.labels, strict=True))


@pytest.mark.parametrize(
    ("name", "example", "expected"),
    [
        ("glue/sst2", {"sentence": "é", "label": 1, "idx": 0}, ("é", "positive")),
        ("glue/mrpc", {"sentence1": "a", "sentence2": "b", "label": 1, "idx": 0}, (("a", "b"), "equivalent")),
        ("glue/mnli", {"premise": "a", "hypothesis": "b", "label": 2, "idx": 0}, (("a", "b"), "contradiction")),
        ("glue/qnli", {"question": "a", "sentence": "b", "label": 0, "idx": 0}, (("a", "b"), "entailment")),
        ("imdb_reviews", {"text": "dull", "label": 0}, ("dull", "neg")),
        ("trec", {"text": "Who ?", "label-coarse": "HUM", "label-fine": "ind"}, ("Who ?", "HUM")),
        ("ag_news_subset", {"title": "Cup", "description": "They won.", "label": 1}, ("Cup They won.", "Sports")),
    ],
)
def test_labelled_sets(name, example, expected, tfds_set):
    source = tfds_set(name, example)
    assert labelled(take_split(source, "train")) == [expected]
    if isinstance(text := expected[0], str):
        assert list(data.read_corpus(source)) == list(data.read_documents(source).text) == [text]


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("wmt14_translate/de-en", {"de": "Bär", "en": "bear"}),
        ("ted_hrlr_translate/pt_to_en", {"pt": "cão", "en": "dog"}),
    ],
)
def test_translation_sets(name, example, tfds_set):
    source = tfds_set(name, example)
    assert pairs(source) == [tuple(example.values())]
    with pytest.raises(data.UserError, match=r"'en'.*--fields"):
        data.read_corpus(source)
    assert list(data.read_corpus(source, fields=["en"])) == [example["en"]]


def test_running_text_keeps_every_line_in_one_order_and_reports_a_damaged_set(tfds_set, tmp_path):
    lines = [f"line {number}" for number in range(300)]
    source = tfds_set("lm1b", *({"text": line} for line in lines))
    found = list(read_lines_or_documents(source).text)
    assert sorted(found) == sorted(lines)
    assert list(data.read_corpus(f"{source}:train[:10]")) == found[:10]
    (shard,) = tmp_path.rglob("*.tfrecord-*")
    assert list(data.read_corpus(shard)) == found
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(data.UserError, match=r"cannot read tfds:lm1b; delete .*lm1b"):
        data.read_corpus(source)


def test_a_sharded_set_is_interleaved_in_a_fixed_order_and_may_name_its_version(tfds_set, tmp_path):
    import tensorflow_datasets as tfds

    source = tfds_set("lm1b", *({"text": f"line {number}"} for number in range(96)))
    builder = tfds.builder("lm1b", data_dir=tmp_path / "tfds", try_gcs=False)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=3))
    shards = [list(data.read_corpus(shard)) for shard in sorted(tmp_path.rglob("*.tfrecord-*"))]
    expected = [line for top in (0, 16) for shard in shards for line in shard[top : top + 16]]
    assert len(shards) == 3 and len(expected) == 96
    assert list(data.read_corpus(source)) == list(data.read_corpus(f"{source}:{builder.version}")) == expected
    assert list(data.read_corpus(f"{source}:{builder.version}:train[:5]")) == expected[:5]


def test_summaries(tfds_set, capsys):
    source = tfds_set("cnn_dailymail", {"article": STORY, "highlights": "Dog\nruns", "publisher": "cnn", "id": "f0"})
    assert pairs(source) == [(STORY, "Dog\nruns")]
    assert not capsys.readouterr().out
    assert data.read_documents(source).ids == ["f0"]
    assert list(read_lines_or_documents(source).text) == [STORY]
    assert list(data.read_prose(source).sentences) == ["A dog ran.", "It was fast.", "Then it slept."]


def test_squad_as_a_set_and_as_its_tfrecords(tfds_set, tmp_path):
    answers = [{"text": "Köln", "answer_start": 14}, {"text": "in Köln", "answer_start": 11}]
    paragraph = {"context": CONTEXT, "qas": [{"id": "1", "question": "Where?", "answers": answers}]}
    (file := tmp_path / "squad.json").write_text(json.dumps({"data": [{"title": "Zoë", "paragraphs": [paragraph]}]}))
    source = tfds_set("squad/v1.1", file=file)
    assert read_questions(source) == read_questions(file) == [Question("Where?", CONTEXT, ["Köln", "in Köln"], 14)]
    for each in source, next(tmp_path.rglob("*.tfrecord-*")):
        assert read_questions(each) == read_questions(file)
        assert list(read_examples(each).items) == [(f"Where? {CONTEXT}", ["Köln", "in Köln"])]
        assert pairs(each, fields=["answers.text", "title"]) == [("Köln in Köln", "Zoë")]
        assert list(data.read_corpus(each, fields=["title", "answers/text"])) == ["Zoë Köln in Köln"]
        with pytest.raises(data.UserError, match="where one value should be"):
            labelled(each, fields=["question", "answers/answer_start"])


def test_rated_pairs(tfds_set, tmp_path, monkeypatch):
    example = {"sentence1": "a", "sentence2": "b", "label": 3.8, "idx": 0}
    source = tfds_set("glue/stsb", example)
    assert read_ratings(source) == [RatedPair("a", "b", 3.8)]
    assert labelled(source) == labelled(next(tmp_path.rglob("*.tfrecord-*"))) == [(("a", "b"), "3.8")]
    assert task_metric(f"{source}:train[:50%]") == "spearman"
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "hidden"))
    with pytest.raises(data.UserError, match="the label is blank"):
        labelled(tfds_set("glue/stsb", example | {"label": -1}))


def write_tfrecord(path, *records, compression=""):
    tf = import_tensorflow()
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            example = tf.train.Example()
            for name, value in {} if isinstance(record, bytes) else record.items():
                feature, values = example.features.feature[name], value if isinstance(value, list) else [value]
                if values and isinstance(values[0], int):
                    feature.int64_list.value.extend(values)
                else:
                    feature.bytes_list.value.extend(each.encode() if isinstance(each, str) else each for each in values)
            writer.write(record if isinstance(record, bytes) else example.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("name", "compression"),
    [
        ("a.tfrecord", ""),
        ("A.TFRecords", ""),
        ("a.tfrecord-00000-of-00004", ""),
        ("a.tfrecord.gz", "GZIP"),
        ("a.tfrecord-00000-of-00004.gz", "GZIP"),
        ("a.tfrecord", "GZIP"),
    ],
)
def test_tfrecords_serve_every_reader(name, compression, tmp_path):
    record = {"text": STORY, "summary": "Zoë", "label": 1, "id": 7}
    path = write_tfrecord(tmp_path / name, record, compression=compression)
    assert list(data.read_corpus(path)) == list(read_lines_or_documents(path).text) == [STORY]
    assert data.read_documents(path).ids == ["7"]
    assert len(data.read_prose(path).sentences) == 3
    assert pairs(path) == [(STORY, "Zoë")]
    assert labelled(path) == [(STORY, "1")]


def test_shards_by_name_or_by_pattern(tmp_path):
    shards = [
        write_tfrecord(tmp_path / f"a.tfrecord-0000{number}-of-00002", {"de": words, "en": str(number)})
        for number, words in enumerate([["ein", "Hund"], ["ja"]])
    ]
    write_tfrecord(tmp_path / "b.tfrecord-00000-of-00001", {"de": "nein", "en": "no"})
    for source in shards, tmp_path / "a.tfrecord-*", tmp_path / "a.tfrecord*":
        assert pairs(source, fields=["de", "en"]) == [("ein Hund", "0"), ("ja", "1")]
        assert list(data.read_corpus(source, fields=["de"])) == ["ein Hund", "ja"]
    with pytest.raises(data.UserError, match="--fields de en, or --fields en de"):
        pairs(shards)
    with pytest.raises(data.UserError, match="no file matches"):
        pairs(tmp_path / "c.tfrecord-*")


def test_many_shards_come_one_after_another_whatever_their_size_and_compression(tmp_path):
    lines = [[f"shard {number} line {n}" for n in range(size)] for number, size in enumerate([2500, 1, 3, 1100, 2, 7])]
    shards = [
        write_tfrecord(tmp_path / f"a.tfrecord-{n}", *({"text": line} for line in part), compression="GZIP" * (n % 2))
        for n, part in enumerate(lines)
    ]
    expected = [line for part in lines for line in part]
    for source in shards, tmp_path / "a.tfrecord-*":
        assert list(data.read_corpus(source)) == expected
    assert list(data.read_documents(tmp_path).text) == expected


def test_a_late_record_may_lack_a_feature_or_change_its_type(tmp_path, messages):
    records = [{"text": f"line {number}", "label": 1} for number in range(2200)]
    records[300], records[301], records[1500] = {"label": 1}, {"text": [], "label": 0}, {"text": "odd", "label": "one"}
    found = labelled(write_tfrecord(tmp_path / "a.tfrecord", *records))
    assert found == [(record["text"] or "", str(record["label"])) for record in records if "text" in record]
    assert "record 301: it has no 'text'" in messages.text


def test_a_late_fault_has_its_records_number(tmp_path, monkeypatch):
    good = [{"text": "a b"}] * 1500
    with pytest.raises(data.UserError, match=r"record 1501: it is not a tf\.train\.Example"):
        data.read_corpus(write_tfrecord(tmp_path / "a.tfrecord", *good, b"\xff raw bytes"))
    path = write_tfrecord(tmp_path / "a.tfrecord", *good, {"text": "last"})
    path.write_bytes(path.read_bytes().replace(b"last", b"lost"))
    with pytest.raises(data.UserError, match="record 1501: the file is damaged, and fails its checksum"):
        data.read_corpus(path)
    monkeypatch.setattr(tfrecords, "MAX_RECORD", 100)
    with pytest.raises(data.UserError, match=r"record 1501: .* over the limit of 100 bytes"):
        data.read_corpus(write_tfrecord(tmp_path / "a.tfrecord", *good, {"text": "long " * 20}))


def test_questions_with_fields_of_other_names(tmp_path):
    asked = {"q": "Where?", "passage": CONTEXT, "span": "Köln", "at": 14}
    path = write_tfrecord(tmp_path / "a.tfrecord", asked, asked | {"span": [], "at": []})
    assert read_questions(path, fields=list(asked)) == [Question("Where?", CONTEXT, ["Köln"], 14)]
    with pytest.raises(data.UserError, match=r"'passage'.*--fields"):
        read_questions(path)
    with pytest.raises(data.UserError, match="--fields takes QUESTION"):
        read_questions(path, fields=["q"])


def test_a_first_record_whose_length_looks_like_gzip(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", {"text": "x" * 35589})
    assert path.read_bytes().startswith(b"\x1f\x8b")
    assert list(data.read_corpus(path)) == ["x" * 35589]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: b"plain text, under a wrong name\n", "not a TFRecord file"),
        (lambda whole: whole[:-3], "record 2: the file is truncated"),
        (lambda whole: whole + whole[:5], "record 3: the file is truncated"),
        (lambda whole: whole + b"\xff" * 20, "record 3: the file is damaged"),
        (lambda whole: whole.replace(b"second", b"sekond"), "record 2: the file is damaged"),
        (lambda whole: gzip.compress(whole)[:-12], "truncated"),
    ],
)
def test_a_damaged_tfrecord_is_named_with_its_cause(damage, message, tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", {"text": "first"}, {"text": "second"})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(data.UserError, match=rf"a\.tfrecord.*{message}"):
        data.read_corpus(path)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"\xff raw bytes", "record 1: it is not a tf.train.Example"),
        ({"text": [4, 5], "label": 0}, "where text should be"),
        ({"text": b"caf\xe9", "label": 0}, "in UTF-8"),
        ({"text": "a", "label": b"caf\xe9"}, "in UTF-8"),
        ({"text": "a", "label": [0, 1]}, "where one value should be"),
    ],
)
def test_a_tfrecord_of_something_else(record, message, tmp_path):
    with pytest.raises(data.UserError, match=message):
        labelled(write_tfrecord(tmp_path / "a.tfrecord", record))


def test_nested_fields_of_json_lines(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"translation": {"de": "Hund", "en": "dog"}}')
    assert pairs(path, fields=["translation.de", "translation/en"]) == [("Hund", "dog")]


def test_captions(tfds_set):
    pixels = np.full((8, 8, 3), 200, np.uint8)
    captions = {"id": [1, 2], "text": ["A wall", "A light wall"]}
    example = {"image": pixels, "image/filename": "a.jpg", "image/id": 7, "captions": captions, "objects": []}
    found = data.read_captioned(tfds_set("coco_captions", example))
    assert found.references() == {0: captions["text"]}
    np.testing.assert_allclose(decode(found.store[0], 8), pixels, atol=1)
