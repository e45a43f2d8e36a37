"""Translators on Multi30k, German to English."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import Bench, Row, read_metrics, steady_rate

from lexax import data

STEPS = 100


def split(bench: Bench, name: str) -> list[Path]:
    return [bench.data / "multi30k" / f"{name}.{language}.gz" for language in ("de", "en")]


def sets(bench: Bench) -> tuple:
    return "--data", *split(bench, "train"), "--valid", *split(bench, "val")


def bleu(recipe: str, bench: Bench) -> list[Row]:
    run = bench.scratch / "run"
    trained = bench.lexax("train", recipe, *sets(bench), "--out", run, "--minutes", bench.minutes)
    tested = bench.lexax("eval", run, "--data", *split(bench, "test_2016_flickr"), "--beam", 5, "--json")
    scores, last = json.loads(tested.output), read_metrics(run)[-1]
    row = {"": f"lexax, {bench.minutes:g} minutes"} | trained.cost | {"steps": last["step"]}
    row |= {"val BLEU, greedy": last["valid_bleu"], "test BLEU": scores["bleu"], "eval seconds": tested.seconds}
    return [row | {"signature": scores["signature"].replace("|", " ")}]


def transformer_steps(bench: Bench) -> list[Row]:
    """Both sides get the same packed batches."""

    def batches(run: Path, model: Row) -> list[np.ndarray]:
        packed = data.Batches(_sequences(bench, run), 2048)
        return [array for step in range(STEPS) for array in packed(step).values()]

    return beside_pytorch(bench, "transformer", sets(bench), "torch_transformer.py", batches)


def rnnsearch_steps(bench: Bench) -> list[Row]:
    """PyTorch needs no fixed shapes, so it gets as many pairs a batch, sorted by length and hardly padded."""

    def batches(run: Path, model: Row) -> list[np.ndarray]:
        sides = _sequences(bench, run)
        source, target = (side.lengths for side in sides.values())
        groups = np.array_split(np.lexsort([source, target]), data.Batches(sides, 2048, "bucketed").steps_per_epoch)
        return [
            np.stack([np.pad(side[i], (0, side.lengths[group].max() - len(side[i]))) for i in group])
            for group in (groups[index] for index in np.random.default_rng(0).permutation(len(groups))[:STEPS])
            for side in sides.values()
        ]

    return beside_pytorch(bench, "rnnsearch", sets(bench), "torch_recurrent.py", batches)


def beside_pytorch(
    bench: Bench, recipe: str, flags: tuple, peer: str, batches: Callable[[Path, Row], list[np.ndarray]]
) -> list[Row]:
    """Real target tokens a second once compiled, with the same model on both sides."""
    rows = []
    for optimizer in "muon", "adamw":
        run, budget = bench.scratch / optimizer, ("--steps", STEPS + 1, "--log-every", 10)
        cost = bench.lexax("train", recipe, *flags, "--out", run, *budget, "--optimizer.kind", optimizer).cost
        rows.append({"": f"lexax, {optimizer}", "tokens a second": steady_rate(run)} | cost)
    if not bench.has_peer("torch"):
        return [*rows, {"": "PyTorch is absent"}]
    model = json.loads((run / "config.json").read_text())["model"]
    np.savez(bench.scratch / "batches.npz", *batches(run, model))
    for mode in "eager", "compiled":
        theirs = bench.peer(peer, bench.scratch / "batches.npz", json.dumps(model), mode)
        rows.append({"": f"PyTorch, bf16, fused AdamW, {mode}", "tokens a second": int(theirs.output)} | theirs.cost)
    return rows


def _sequences(bench: Bench, run: Path) -> dict[str, data.Ragged]:
    tokenizer = data.Tokenizer.load(run / "tokenizer.json")
    return data.encode_pairs(*data.read_pairs(split(bench, "train")), tokenizer, max_length=256).sequences
