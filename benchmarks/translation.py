"""The Transformer on Multi30k, German to English."""

import json
import statistics
from pathlib import Path

import numpy as np
from harness import Bench, Row, read_metrics

from lexax import data

STEPS = 100


def split(bench: Bench, name: str) -> list[Path]:
    return [bench.data / "multi30k" / f"{name}.{language}.gz" for language in ("de", "en")]


def bleu(bench: Bench) -> list[Row]:
    run = bench.scratch / "run"
    sets = "--data", *split(bench, "train"), "--valid", *split(bench, "val")
    trained = bench.lexax("train", "transformer", *sets, "--out", run, "--minutes", bench.minutes)
    tested = bench.lexax("eval", run, "--data", *split(bench, "test_2016_flickr"), "--beam", 5, "--json")
    scores, last = json.loads(tested.output), read_metrics(run)[-1]
    row = {"": f"lexax, {bench.minutes:g} minutes"} | trained.cost | {"steps": last["step"]}
    row |= {"val BLEU, greedy": last["valid_bleu"], "test BLEU": scores["bleu"], "eval seconds": tested.seconds}
    return [row | {"signature": scores["signature"].replace("|", " ")}]


def steps(bench: Bench) -> list[Row]:
    """Real target tokens a second once compiled, with the same model and the same packed batches on both sides."""
    rows = []
    for optimizer in "muon", "adamw":
        run, sets = bench.scratch / optimizer, ("--data", *split(bench, "train"), "--valid", *split(bench, "val"))
        cost = bench.lexax(
            "train", "transformer", *sets, "--out", run, "--steps", STEPS, "--optimizer.kind", optimizer
        ).cost
        rate = statistics.median(line["tokens_per_second"] for line in read_metrics(run)[2:-1])
        rows.append({"": f"lexax, {optimizer}", "tokens a second": round(rate)} | cost)
    if not bench.has_peer("torch"):
        return [*rows, {"": "PyTorch is absent"}]

    model = json.loads((run / "config.json").read_text())["model"]
    tokenizer = data.Tokenizer.load(run / "tokenizer.json")
    pairs = data.encode_pairs(*data.read_pairs(split(bench, "train")), tokenizer, model["config"]["max_length"])
    batches = list(map(data.Batches(pairs.sequences, 2048), range(STEPS)))
    np.savez(bench.scratch / "batches.npz", **{name: np.stack([b[name] for b in batches]) for name in batches[0]})
    for mode in "eager", "compiled":
        peer = bench.peer("torch_transformer.py", bench.scratch / "batches.npz", json.dumps(model), mode)
        rows.append({"": f"PyTorch, bf16, fused AdamW, {mode}", "tokens a second": int(peer.output)} | peer.cost)
    return rows
