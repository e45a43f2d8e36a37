"""lexax beside its peers, on whatever device is present. Each side is a fresh process with cold caches."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Literal

import documents
import translation
import tyro
import vector_files
import word_vectors
from harness import Bench

BENCHMARKS = {
    **{recipe: partial(word_vectors.training, recipe) for recipe in ("skipgram", "cbow", "fasttext")},
    "sif": documents.sif,
    "doc2vec": documents.doc2vec,
    "vector-files": vector_files.loading_and_search,
    "transformer-steps": translation.steps,
    "transformer-bleu": translation.bleu,
}


def main(
    only: tuple[Literal[tuple(BENCHMARKS)], ...] = tuple(BENCHMARKS),
    data: Path = Path(__file__).parents[2] / "shared" / "data",
    peer_python: Path = Path(sys.executable),
    minutes: float = 10,
) -> None:
    """Print one Markdown table for each benchmark.

    Args:
        only: The benchmarks to run.
        data: The folder of data sets.
        peer_python: An interpreter that has the peers. One that it lacks is reported as absent.
        minutes: The budget for transformer-bleu.
    """
    if not data.is_dir():
        sys.exit(f"{data} is missing; docs/performance.md says what it must hold")
    for name in only:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(data, Path(scratch), peer_python, minutes)
            rows = BENCHMARKS[name](bench)
            print(f"\n{name}, on {bench.device()} with {os.cpu_count()} cores\n")
        columns = list(dict.fromkeys(column for row in rows for column in row))
        for cells in columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows):
            print("|", " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
