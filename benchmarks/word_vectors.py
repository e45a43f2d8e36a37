"""Word vectors from English Wikipedia: file to saved vectors, and their quality by one scorer."""

import lzma
import re
from pathlib import Path

import numpy as np
from harness import Bench, Row

from lexax import train, zoo

TESTS = {
    "analogy": "questions-words.txt",
    "WordSim": "wordsim353.tsv",
    "SimLex": "simlex999.txt",
    "Rare Words": "EN-RW-STANFORD.txt",
}


def lower_cased_words(bench: Bench) -> Path:
    corpus = bench.scratch / "enwiki.txt"
    with (
        lzma.open(bench.data / "enwiki/enwiki-17m.txt.xz", "rt", encoding="utf-8") as articles,
        corpus.open("w", encoding="utf-8") as file,
    ):
        for line in articles:
            if not line.startswith(("<doc", "</doc")) and (words := re.findall(r"[^\W\d_]+", line.lower())):
                print(*words, file=file)
    return corpus


def quality(bench: Bench, vectors: zoo.WordVectors) -> Row:
    results = {name: train.evaluate(vectors, bench.data / "word-eval" / file) for name, file in TESTS.items()}
    return {name: scores.get("accuracy", scores.get("spearman")) for name, scores in results.items()}


def skipgram(bench: Bench) -> list[Row]:
    corpus, run, saved = lower_cased_words(bench), bench.scratch / "run", bench.scratch / "gensim.npz"
    ours = bench.lexax("train", "skipgram", "--data", corpus, "--out", run)
    if not bench.has_peer("gensim"):
        return [{"": "lexax"} | ours.cost | quality(bench, zoo.load(run)), {"": "gensim is absent"}]
    theirs = bench.peer("gensim_words.py", corpus, saved)
    with np.load(saved) as arrays:
        vectors = zoo.WordVectors(arrays["words"].tolist(), arrays["vectors"])
    return [
        {"": "lexax"} | ours.cost | quality(bench, zoo.load(run)) | {"speed-up": theirs.seconds / ours.seconds},
        {"": "gensim"} | theirs.cost | quality(bench, vectors),
    ]
