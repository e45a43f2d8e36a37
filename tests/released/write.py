"""`python -m released.write RESNET`, in tests/: a tiny run of every recipe, as format-N.tar.xz.

RESNET is the folder of a tiny one. Do it once for each new format version. An archive that exists is never
written again: it stands for users' runs.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from released.uses import use
from toys import (
    capital_questions,
    coloured_corners,
    read_metrics,
    reversal_pairs,
    topic_documents,
    topic_lines,
    write_lines,
)

from lexax import train, zoo
from lexax.zoo.formats.run_folder import FORMAT_VERSION

NETWORK = {"model.dim": 8, "model.hidden": 8, "batch_tokens": 128, "precision": "float32", "devices": 1}
WORDS, STACK = NETWORK | {"vocab.kind": "word"}, NETWORK | {"model.heads": 2, "model.layers": 1}
PHOTOS = ["captions.txt", "photos"], WORDS | {"model.image_size": 32, "encoder": "resnet"}
RUNS = {
    **{name: ("lines.txt", {"model.dim": 8}) for name in ("skipgram", "cbow", "fasttext", "doc2vec")},
    "sif": ("lines.txt", {"init": "skipgram"}),
    "skip-thought": ("prose.txt", WORDS | {"model.decoder_hidden": 8}),
    **dict.fromkeys(("sutskever", "encoder-decoder", "rnnsearch", "gnmt"), ("pairs.tsv", WORDS)),
    "transformer": ("pairs.tsv", WORDS | {"model.heads": 2, "model.encoder_layers": 1, "model.decoder_layers": 1}),
    "rnn-lm": ("lines.txt", WORDS),
    "text-cnn": (
        "labels.txt",
        {"model.dim": 8, "model.filters": 4, "valid": "labels.txt", "precision": "float32", "devices": 1},
    ),
    "show-tell": PHOTOS,
    "show-attend-tell": PHOTOS,
    "bert": ("lines.txt", STACK | {"model.max_length": 64}),
    "bert-classify": ("labels.txt", {"init": "bert", "lora": 2, "precision": "float32", "devices": 1}),
    "bert-qa": ("questions.jsonl", STACK | {"model.max_length": 64}),
    "gpt2": ("lines.txt", STACK | {"model.context": 32, "vocab.kind": "char"}),
}


def write_data():
    lines, photos = topic_lines(60, topics=3), coloured_corners(8, size=16)
    write_lines(Path("lines.txt"), lines)
    write_lines(Path("prose.txt"), topic_documents(6))
    write_lines(Path("labels.txt"), [f"__label__{line[0]} {line}" for line in lines])
    write_lines(Path("pairs.tsv"), ["source\ttarget", *map("\t".join, reversal_pairs(60))])
    write_lines(Path("questions.jsonl"), map(json.dumps, capital_questions(20)))
    write_lines(Path("captions.txt"), [f"{number}.png\t{text}" for number, (_, text) in enumerate(photos)])
    Path("photos").mkdir()
    for number, (pixels, _) in enumerate(photos):
        Image.fromarray(pixels).save(f"photos/{number}.png")


def main(resnet):
    archive, about = Path(__file__).resolve().with_name(f"format-{FORMAT_VERSION}.tar.xz"), {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as later:
        shutil.copytree(resnet, Path(folder, "resnet"))
        os.chdir(folder)
        write_data()
        for name, (source, settings) in RUNS.items():
            model = train.fit(name, source, name, steps=2, log_every=1, **settings)
            shutil.rmtree(f"{name}/tensorboard")
            train.fit(
                name, source, longer := shutil.copytree(name, Path(later, name)), steps=4, log_every=1, **settings
            )
            losses = [line["loss"] for line in read_metrics(longer)]
            about[name] = {
                "data": source,
                "settings": settings,
                "output": np.ravel(use(model)).tolist(),
                "losses": losses,
            }
        exports = {"fasttext": "fasttext", "skipgram": "word2vec-binary", "bert-classify": "hf", "gpt2": "hf"}
        for name, format in exports.items():
            zoo.load(name).save(f"{name}.{format}", format)
        shutil.rmtree("resnet")
        Path("about.json").write_text(json.dumps(about))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
