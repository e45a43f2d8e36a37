"""Each parser, on damaged copies of a good file, reads it or raises UserError. `SEEDS=1000 pytest` tries more."""

import contextlib
import io
import json
import os
import random
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from toys import capital_questions

from lexax import data, zoo
from lexax.data.io.images import as_bytes, decode
from lexax.data.readers.questions import read_questions
from lexax.data.readers.ratings import read_ratings
from lexax.zoo.formats.vector_files.contents import Ngrams, VectorFile

ROUNDS = 10 * int(os.environ.get("SEEDS", 12))
TOKENS = [
    *(bytes([byte]) for byte in b'\0\n\r\t ",;[]{}-#\xff'),
    b"null",
    b"1e999",
    b"[[]]",
    b"9" * 30,
    b"\\ud800",
    b'""',
]


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        start = (
            chance.randrange(len(content) + 1) if chance.random() < 0.7 else chance.randrange(min(len(content), 90) + 1)
        )
        end = chance.choice([start, start + 1, start + 1, start + chance.randrange(20), len(content)])
        copied = content[(other := chance.randrange(len(content) + 1)) : other + 20]
        content[start:end] = chance.choice(
            [b"", chance.choice(TOKENS), chance.choice(TOKENS), chance.randbytes(1), copied]
        )
    return bytes(content)


def with_another_value(content, chance):
    """Still JSON, with one value of another type."""
    whole = place = [json.loads(content.split(b"\n")[0])]
    while True:
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (isinstance(place[key], list | dict) and place[key]) or chance.random() < 0.2:
            place[key] = chance.choice(
                [None, True, -1, 1.5, 10**30, "", "\ud800", "\0", [], [[]], [None], {}, {"a": 1}]
            )
            return json.dumps(whole[0]).encode()
        place = place[key]


def vectors(format):
    def write(path):
        table = np.arange(21, dtype="f").reshape(7, 3)
        ngrams = Ngrams(zoo.FastTextConfig(3, buckets=5), np.arange(5), table[2:])
        zoo.SubwordVectors(VectorFile(["a", "größe"], table[:2], ngrams=ngrams)).save(path, format)

    return write


def archive(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as files:
            files.writestr("pos/é.txt", "good film")
    else:
        with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as files:
            (entry := tarfile.TarInfo("pos/é.txt")).size = 9
            files.addfile(entry, io.BytesIO(b"good film"))


def photo(path):
    Image.linear_gradient("L").resize((9, 9)).save(path)


def captions(path):
    if not (photos := path.with_name("photos")).exists():
        photos.mkdir()
        photo(photos / "a.png")
    return data.read_captioned([path, photos])


QUESTION = capital_questions(1)[0]
LISTED = {"question": "who?", "answers": [{"text": "a", "answer_start": 0}]}
COCO = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [{"image_id": 1, "caption": "A dog"}]}
SAMPLES = {
    "corpus.txt": (lambda path: data.encode_words(data.read_corpus(path), 1), "größe a b\r\nc d\n"),
    "pairs.csv": (data.read_pairs, 'title\nsource,target\n"a ""b""\nc",d\ne,f\n'),
    "pairs.jsonl": (data.read_pairs, {"source": ["a", "b"], "target": ["c"], "more": {"d": 1}}),
    "labels.tsv": (data.read_labelled, 'sentence\tlabel\n" a\t1\n"b"\t0\n'),
    "labels.txt": (data.read_labelled, "__label__a one\n__label__b two\n"),
    "labels.jsonl": (data.read_labelled, {"text": "a", "label": 1}),
    "documents.jsonl": (data.read_documents, {"id": 1, "text": "a"}),
    "ratings.txt": (read_ratings, "# note\na\tb\t1.5\nc\td\t2\n"),
    "ratings.jsonl": (read_ratings, {"word1": "a", "word2": "b", "score": 1.5}),
    "analogies.txt": (read_ratings, ": gram\na b c d\ne f g h\n"),
    "questions.jsonl": (read_questions, QUESTION),
    "squad.json": (read_questions, {"data": [{"paragraphs": [{"context": "a b", "qas": [LISTED]}]}]}),
    "captions.txt": (captions, "a.png#0\tA dog\na.png#1\tA cat\n"),
    "coco.json": (captions, COCO),
    "captions.json": (captions, [{"image": "a.png", "captions": ["A dog"]}]),
    **dict.fromkeys(["set.zip", "set.tar", "set.tgz"], (data.read_labelled, archive)),
    **dict.fromkeys(["a.png", "a.jpg", "a.gif"], (lambda path: decode(as_bytes(path), 8), photo)),
    **{name: (zoo.load, vectors(name)) for name in ("word2vec", "word2vec-binary", "glove", "fasttext")},
}


def fuzz(read, path, is_json, rounds=ROUNDS):
    good = path.read_bytes()
    read()
    for seed in range(rounds):
        change = with_another_value if is_json and seed % 2 else damaged
        path.write_bytes(content := change(good, random.Random(seed)))
        try:
            with contextlib.suppress(data.UserError):
                read()
        except Exception as error:
            pytest.fail(f"{error!r} from {content[:400]!r}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_files(name, tmp_path):
    (read, sample), path = SAMPLES[name], tmp_path / name
    if callable(sample):
        sample(path)
    else:
        path.write_bytes((sample if isinstance(sample, str) else json.dumps(sample)).encode())
    fuzz(lambda: read(path), path, isinstance(sample, list | dict))


@pytest.mark.parametrize("name", ["config.json", "words.json", "*/*/model/_METADATA", "*/*/metrics/metrics"])
def test_run_folders(name, vectors_run, tmp_path):
    run = shutil.copytree(vectors_run, tmp_path / "run")
    path = max(run.glob(name))
    path.write_text(json.dumps(json.loads(path.read_text())))
    fuzz(lambda: zoo.load(run), path, is_json=True, rounds=ROUNDS // 2)
