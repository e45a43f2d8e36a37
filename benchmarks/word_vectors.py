"""Word vectors from English Wikipedia: file to saved vectors, and their quality by one scorer."""

import lzma
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Bench, Row

from lexax import train, zoo

TESTS = {
    "WordSim": "wordsim353.tsv",
    "SimLex": "simlex999.txt",
    "Rare Words": "EN-RW-STANFORD.txt",
}


def lower_cased_lines(data: Path) -> Iterator[str]:
    with lzma.open(data / "enwiki/enwiki-17m.txt.xz", "rt", encoding="utf-8") as articles:
        for line in articles:
            if not line.startswith(("<doc", "</doc")) and (words := re.findall(r"[^\W\d_]+", line.lower())):
                yield " ".join(words)


def lower_cased_words(bench: Bench) -> Path:
    with (corpus := bench.scratch / "enwiki.txt").open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lower_cased_lines(bench.data))
    return corpus


def quality(bench: Bench, vectors: zoo.WordVectors) -> Row:
    """Pairs are scored on words of the vocabulary, so that models with and without n-grams answer the same ones."""
    analogies = train.evaluate(vectors, bench.data / "word-eval/questions-words.txt")
    pairs = {name: train.evaluate(vectors, bench.data / "word-eval" / file) for name, file in TESTS.items()}
    return {"analogy": 100 * analogies["accuracy"], "syntactic": 100 * analogies["syntactic"]} | {
        name: scores.get("spearman_in_vocabulary", scores["spearman"]) for name, scores in pairs.items()
    }


def training(recipe: str, dim: int, bench: Bench) -> list[Row]:
    """fastText takes longest, so it runs once in full, and elsewhere for the one epoch that shows its pace."""
    corpus, run, saved = lower_cased_words(bench), bench.scratch / "run", bench.scratch / "peer.npz"
    ours = bench.lexax("train", recipe, "--data", corpus, "--out", run, "--model.dim", dim)
    rows = [{"": "lexax", "epochs": 5} | ours.cost | quality(bench, zoo.load(run))]
    epochs = {"gensim": 5} | ({} if recipe == "cbow" else {"fasttext": 5 if (recipe, dim) == ("fasttext", 100) else 1})
    for peer, count in epochs.items():
        if not bench.has_peer(peer):
            rows.append({"": f"{peer} is absent"})
            continue
        theirs = bench.peer("words.py", peer, recipe, corpus, saved, dim, count)
        with np.load(saved) as arrays:
            scores = quality(bench, zoo.WordVectors(arrays["words"].tolist(), arrays["vectors"]))
        rows.append({"": peer, "epochs": count} | theirs.cost | scores | {"ratio": theirs.seconds / ours.seconds})
    return rows


def on_four_devices(bench: Bench) -> list[Row]:
    """Without an accelerator they are simulated, so the times say nothing."""
    corpus, rows = lower_cased_words(bench), []
    program = "import jax; jax.config.update('jax_num_cpu_devices', 4); from lexax.train.cli import main; main()"
    for devices, mesh in (1, "data"), (4, "data=2,tensor=2"):
        run = bench.scratch / f"{devices}"
        flags = "--data", corpus, "--out", run, "--devices", devices, "--mesh", mesh
        rows.append(
            {"devices": devices}
            | bench.python("-c", program, "train", "skipgram", *flags).cost
            | quality(bench, zoo.load(run))
        )
    return rows
