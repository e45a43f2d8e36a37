"""The input pipeline by itself."""

import json
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
from harness import Bench, Row

from lexax import data
from lexax.data.batching.streams import StreamBatches
from lexax.data.examples.masking import MaskedBatches
from lexax.data.io.tensorflow import import_tensorflow
from lexax.data.tokenizers.bert import BertTokenizer

KINDS, SIZES, SECONDS = ("windows", "masked", "packed", "bucketed"), (10_000_000, 100_000_000), 3


def pipeline(bench: Bench) -> list[Row]:
    """Random tokens, memory-mapped as the cache has them. Pairs have from 5 to 60 tokens a side."""
    rows = []
    for size in SIZES:
        random = np.random.default_rng(0)
        np.save(bench.scratch / "values.npy", random.integers(5, 8000, size, np.int32))
        for side in "source", "target":
            ends = np.append(0, random.integers(5, 61, size // 66).cumsum())
            np.save(bench.scratch / f"{side}.npy", ends + (side == "target") * (size // 2))
        rows += [
            {"": kind, "tokens": size} | json.loads(bench.python(__file__, kind, bench.scratch).output)
            for kind in KINDS
        ]
    return sorted(rows, key=lambda row: KINDS.index(row[""]))


def _batches(kind: str, folder: Path, tokens: int) -> tuple:
    values = np.asarray(np.load(folder / "values.npy", "r"))
    if kind == "windows":
        return StreamBatches(values, 128, tokens), ["scored"]
    if kind == "masked":
        return MaskedBatches(values, BertTokenizer.learn(["a b c"] * 3, size=200), 128, tokens), ["segments"]
    sides = {
        side: data.Ragged(values, np.asarray(np.load(folder / f"{side}.npy", "r"))) for side in ("source", "target")
    }
    return data.Batches(sides, tokens, kind), list(sides)


def _private_megabytes() -> float:
    """Pages of mapped files are left out: the system takes those back when it needs them."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1000


def _measure(kind: str, folder: Path) -> Row:
    import_tensorflow()
    row, peak = {}, [_private_megabytes()]

    def watch() -> None:
        while True:
            peak.append(_private_megabytes())
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    for tokens in 2048, 32768:
        start = time.perf_counter()
        batches, counted = _batches(kind, folder, tokens)
        row["seconds to plan"], stream, count = time.perf_counter() - start, data.prefetch(batches), 0
        list(islice(stream, 3))
        start = time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            batch = next(stream)
            count += sum(np.count_nonzero(batch[name]) for name in counted)
        row[f"M tokens a second, batches of {tokens}"] = count / (time.perf_counter() - start) / 1e6
        del stream, batches
    return row | {"peak MB": max(peak), "of which imports": peak[0]}


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], Path(sys.argv[2]))))
