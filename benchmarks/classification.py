"""text-cnn on MR, TREC and SST-2, with default settings."""

import json
import statistics

import numpy as np
from harness import Bench, Row, read_metrics

from lexax import data, train
from lexax.data.tokenizer import START

SEEDS, LATIN = range(3), {"encoding": "latin-1"}


def over_seeds(name: str, accuracies: list[float]) -> Row:
    return {
        "": name,
        "accuracy": 100 * statistics.mean(accuracies),
        "seeds": " ".join(f"{100 * a:.1f}" for a in accuracies),
    }


def ten_folds(bench: Bench, **settings: object) -> list[float]:
    runs = (train.fit("text-cnn", bench.data / "mr", folds=10, seed=seed, **LATIN, **settings) for seed in SEEDS)
    return [model.cross_validation["accuracy"] for model in runs]


def mr(bench: Bench) -> list[Row]:
    return [over_seeds("MR, 10 folds", ten_folds(bench))]


def trec(bench: Bench) -> list[Row]:
    models = (train.fit("text-cnn", bench.data / "trec/train_5500.label", seed=seed, **LATIN) for seed in SEEDS)
    test = bench.data / "trec/TREC_10.label"
    return [over_seeds("TREC", [train.evaluate(model, test, **LATIN)["accuracy"] for model in models])]


def sst2(bench: Bench) -> list[Row]:
    folder, test = bench.data / "glue/SST-2", bench.data / "sst2/stsa.binary.test"
    models = (train.fit("text-cnn", folder, valid=folder, seed=seed) for seed in SEEDS)
    return [over_seeds("SST-2", [train.evaluate(model, test)["accuracy"] for model in models])]


def vectors(bench: Bench) -> list[Row]:
    """Skip-gram vectors from the text of other film reviews, without their labels."""
    archives = [*sorted((bench.data / "imdb").glob("*.tar.xz")), bench.data / "review-polarity/review_polarity.tar.gz"]
    reviews = (review.replace("<br />", " ") for review in data.read_documents(archives).text)
    words = {"lowercase": True, "split_punctuation": True}
    train.fit("skipgram", reviews, bench.scratch / "words", vocab=words, window=10, epochs=15)
    return [over_seeds("MR, 10 folds, from word vectors", ten_folds(bench, init=bench.scratch / "words"))]


def steps(bench: Bench) -> list[Row]:
    """SST-2's phrases, with the same model, vocabulary, examples a step and epochs on both sides."""
    folder, rows = bench.data / "glue/SST-2", []
    for optimizer in "muon", "adamw":
        run = bench.scratch / optimizer
        cost = bench.lexax(
            "train", "text-cnn", "--data", folder, "--valid", folder, "--out", run, "--optimizer.kind", optimizer
        ).cost
        lines = read_metrics(run)
        rate = round(statistics.median(line["examples_per_second"] for line in lines))
        best = max(line.get("valid_accuracy", 0) for line in lines)
        rows.append({"": f"lexax, {optimizer}", "examples a second": rate, "dev accuracy": best} | cost)
    config, tokenizer = json.loads((run / "config.json").read_text()), data.Tokenizer.load(run / "tokenizer.json")
    arrays = {}
    for name in "train", "dev":
        labelled = data.read_labelled(folder / f"{name}.tsv")
        tokens = data.Ragged.of([[START, *ids] for ids in tokenizer.ids(labelled.inputs())])
        arrays |= {
            name: tokens.values,
            f"{name}_lengths": tokens.lengths,
            f"{name}_labels": np.array(labelled.labels, int),
        }
    np.savez(bench.scratch / "tokens.npz", **arrays)
    for mode in "eager", "compiled":
        theirs = bench.peer("torch_text_cnn.py", bench.scratch / "tokens.npz", json.dumps(config), mode)
        rows.append({"": f"PyTorch, bf16, fused AdamW, {mode}"} | json.loads(theirs.output) | theirs.cost)
    return rows
