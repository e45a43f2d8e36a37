import bz2
import gzip
import lzma
import os
import threading
from types import MappingProxyType, SimpleNamespace

import pytest
from toys import write_lines

from lexax import data
from lexax.data.io import compression, files
from lexax.data.io.tensorflow import import_tensorflow
from lexax.data.readers.splits import take_split, validation_split

LINES = ["Größe zählt", "", "a\u2028b\x85c\x0cd\te\rf", "最後"]
CLEAN = "".join(f"{line}\n" for line in LINES).encode()


@pytest.mark.parametrize("chunk", [3, 2**20])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean [1] *.txt", CLEAN),
        ("crlf.txt", CLEAN.replace(b"\n", b"\r\n")),
        ("bom.txt", b"\xef\xbb\xbf" + CLEAN),
        ("unended.txt", CLEAN[:-1]),
        ("a.gz", gzip.compress(CLEAN)),
        ("a.xz", lzma.compress(CLEAN)),
        ("a.bz2", bz2.compress(CLEAN)),
        ("no suffix", gzip.compress(CLEAN)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, content, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "_CHUNK", chunk)
    (tmp_path / name).write_bytes(content)
    text = data.read_corpus(tmp_path / name)
    assert list(text) == LINES
    assert text.digest == data.read_corpus(iter(LINES)).digest


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le"])
def test_another_encoding_is_refused_until_it_is_named(encoding, tmp_path):
    path = tmp_path / "old.txt"
    path.write_bytes("one\ntwo\ncafé\n".encode(encoding))
    with pytest.raises(data.UserError, match=r"old.txt, line 3.*--encoding"):
        data.read_corpus(path)
    assert list(data.read_corpus(path, encoding)) == ["one", "two", "café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"ELF\0\0\0", "binary"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (gzip.compress(CLEAN * 50)[:-12], "cannot read"),
        (b"x" * (3 * files.MAX_LINE), "no space"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(content, message, tmp_path):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(data.UserError, match=message) as error:
        data.read_corpus(tmp_path / "bad")
    assert str(tmp_path / "bad") in str(error.value)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (5, "must be paths"),
        ([], "empty"),
        (["a b", None], "None"),
        ([[1, 2]], "list of strings"),
        ([["a"], "b c"], "mixes"),
        ([{"one": "a b", "two": "c d"}], "--fields one, or --fields two"),
        (["typo.txt", "other.txt"], "typo.txt"),
    ],
)
def test_bad_python_data(given, message):
    with pytest.raises(data.UserError, match=message):
        data.read_corpus(given)


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN]).start()
    assert list(data.read_corpus(pipe)) == LINES


def test_an_overlong_line_is_folded_in_a_corpus_and_refused_in_parallel_text(tmp_path):
    words = [f"w{i % 1000}" for i in range(700_000)]
    path = write_lines(tmp_path / "long.txt", ["first line", " ".join(words)])
    lines = list(data.read_corpus(path))
    assert " ".join(lines[1:]).split() == words
    assert max(map(len, lines)) <= files.MAX_LINE
    with pytest.raises(data.UserError, match="line 2: longer than"):
        data.read_pairs([path, path])


def test_unequal_parallel_files_are_refused_with_both_counts(tmp_path):
    with pytest.raises(data.UserError, match=r"de has 3 lines.*en has 2"):
        data.read_pairs([write_lines(tmp_path / "de", "abc"), write_lines(tmp_path / "en", "ab")])
    with pytest.raises(data.UserError, match="two files"):
        data.read_pairs(tmp_path / "de")


PAIRS = [("ein Hund", "a dog"), ("zwei Bären", "two bears")]


def as_pairs(texts):
    return list(zip(*(list(text) for text in texts), strict=True))


def test_iterables_and_tf_datasets():
    dataset = import_tensorflow().data.Dataset
    german, english = map(list, zip(*PAIRS, strict=True))
    assert as_pairs(data.read_pairs(iter(PAIRS))) == PAIRS
    assert as_pairs(data.read_pairs(dataset.from_tensor_slices((german, english)))) == PAIRS
    named = dataset.from_tensor_slices({"de": german, "en": english})
    assert as_pairs(data.read_pairs(named, fields=["de", "en"])) == PAIRS
    assert list(data.read_corpus(dataset.from_tensor_slices(german))) == german
    assert list(data.read_corpus(dataset.from_tensor_slices([["a b", "c"]]))) == [["a b", "c"]]
    with pytest.raises(data.UserError, match="endless"):
        data.read_pairs(named.repeat())


def test_a_real_tfds_builder(tmp_path, monkeypatch):
    import_tensorflow()
    import tensorflow_datasets as tfds

    class ToyTranslate(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.Translation(["de", "en"])
            return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("de", "en"))

        def _split_generators(self, _):
            return {"train": self._generate_examples(PAIRS), "test": self._generate_examples(PAIRS[:1])}

        def _generate_examples(self, pairs):
            yield from enumerate({"de": de, "en": en} for de, en in pairs)

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert sorted(as_pairs(data.read_pairs("tfds:toy_translate"))) == PAIRS
    assert as_pairs(data.read_pairs("tfds:toy_translate:test", fields=["en", "de"])) == [PAIRS[0][::-1]]
    assert list(data.read_corpus("tfds:toy_translate:test", fields=["en"])) == ["a dog"]
    with pytest.raises(data.UserError, match="cannot load tfds:toy_translate:dev"):
        data.read_pairs("tfds:toy_translate:dev")


def test_labelled_pairs_from_tfds_have_their_classes_by_name(tmp_path, monkeypatch):
    import_tensorflow()
    import tensorflow_datasets as tfds

    class ToyInference(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label, text = tfds.features.ClassLabel(names=["entailment", "neutral"]), tfds.features.Text()
            features = tfds.features.FeaturesDict({"premise": text, "hypothesis": text, "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {"train": self._generate_examples(1), "test": self._generate_examples(-1)}

        def _generate_examples(self, label):
            yield 0, {"premise": "é", "hypothesis": "b", "label": label}

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    found = data.read_labelled("tfds:toy_inference")
    assert (found.inputs(), found.labels) == ([("é", "b")], ["neutral"])
    with pytest.raises(data.UserError, match="the label is blank"):
        data.read_labelled("tfds:toy_inference:test")


def test_a_hugging_face_dataset_has_its_splits_and_its_classes_by_name():
    class Dataset(list):
        features = MappingProxyType({"text": SimpleNamespace(), "label": SimpleNamespace(names=["bad", "good"])})

    names = "train", "validation", "test"
    splits = {name: Dataset({"text": f"{name} {label}", "label": label} for label in (1, 0)) for name in names}
    found = data.read_labelled(take_split(splits, "train"))
    assert (found.inputs(), found.labels) == (["train 1", "train 0"], ["good", "bad"])
    assert validation_split(splits) is splits["validation"]
    assert validation_split({"train": splits["train"], "validation": splits["validation"]}) is None


def test_real_files(shared_data):
    source, target = data.read_pairs([shared_data / "multi30k" / f"train.{side}.gz" for side in ("de", "en")])
    assert len(source) == len(target) == 29_000
    assert "\t" in list(source)[7365]
    reviews = sorted((shared_data / "mr").iterdir())
    with pytest.raises(data.UserError, match="--encoding"):
        data.read_corpus(reviews)
    assert len(data.read_corpus(reviews, "latin-1")) == 10_662


def test_tensorflow_is_given_no_accelerator(monkeypatch):
    tf, hidden = import_tensorflow(), {}
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda devices, kind: hidden.update({kind: devices}))
    import_tensorflow.__wrapped__()
    assert hidden == {"GPU": [], "TPU": []} and not tf.config.get_visible_devices("GPU")


@pytest.mark.parametrize("source", ["tfds:trec", "shards.tfrecord"])
def test_without_tensorflow_one_line_says_which_python_has_it(source, monkeypatch):
    monkeypatch.setattr("lexax.data.io.tensorflow.has_tensorflow", lambda: False)
    monkeypatch.setattr("lexax.data.io.tensorflow.sys", SimpleNamespace(version_info=(3, 15, 1)))
    with pytest.raises(data.UserError, match=rf"^{source} needs TensorFlow, .* use Python 3\.14$"):
        data.read_corpus(source)
