"""lexax beside its peers, on whatever device is present. Each side is a fresh process with cold caches."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

import captions
import checkpoints
import claims
import classification
import contests
import documents
import encoders
import inference
import language_models
import llama
import races
import replies
import scaling
import seq2seq
import survey
import translation
import tuning
import tyro
import vector_files
import word_vectors
from harness import Bench, Row


def race(contest: contests.Contest, **plan: Any) -> Callable[[Bench], list[Row]]:
    return partial(races.to_equal_score, contest, **plan)


TRANSLATORS = "transformer", "rnnsearch", "gnmt", "encoder-decoder", "sutskever"
BENCHMARKS = {
    **{
        f"{recipe}-{dim}": partial(word_vectors.training, recipe, dim)
        for recipe, dim in [*product(("skipgram", "fasttext"), (100, 300)), ("cbow", 100)]
    },
    "sif": documents.sif,
    "doc2vec": documents.doc2vec,
    "vector-files": vector_files.loading_and_search,
    "skip-thought": documents.skip_thought,
    "transformer-steps": partial(races.steps, contests.TRANSFORMER, 2048, 60),
    "lstm-steps": partial(races.steps, contests.LSTM, 2048, 100),
    "bert-steps": partial(races.steps, contests.bert(tuning.BERT_BASE), 1024, 25),
    "transformer-race": race(
        contests.TRANSFORMER, steps=680, goal=35, tokens=1024, rates=(1e-3, 2e-3, 4e-3), trial=350
    ),
    "rnnsearch-race": race(contests.RNNSEARCH, steps=900, tokens=1024, rates=(2e-3, 4e-3, 8e-3), trial=200),
    "gpt2-race": race(contests.GPT2, steps=1000, tokens=1024, rates=(4e-3, 8e-3, 1.6e-2), trial=600),
    "text-cnn-race": race(
        contests.TEXT_CNN, steps=1400, tokens=512, rates=(1e-3, 2e-3, 4e-3), trial=1400, mode="eager"
    ),
    "bert-race": race(
        contests.bert(checkpoints.MINILM), steps=400, tokens=1024, rates=(5e-5, 1e-4, 2e-4), trial=150, mode="eager"
    ),
    **{f"{recipe}-bleu": partial(translation.bleu, recipe) for recipe in TRANSLATORS},
    "rnn-lm": language_models.perplexity,
    "large-vocabulary": language_models.large_vocabulary,
    "summaries": replies.summaries,
    "chat": replies.chat,
    "claims": claims.claims,
    **{f"text-cnn-{name}": getattr(classification, name) for name in ("mr", "trec", "sst2", "vectors")},
    "resnet": captions.resnet,
    **{recipe: partial(captions.bleu, recipe) for recipe in ("show-tell", "show-attend-tell")},
    "show-attend-tell-dinov2": partial(captions.bleu, "show-attend-tell", flags=captions.DINOV2),
    "survey": survey.survey,
    "pipeline": scaling.pipeline,
    "skipgram-devices": word_vectors.on_four_devices,
    "parity": checkpoints.parity,
    "seq2seq-parity": seq2seq.parity,
    "llama-parity": llama.parity,
    "t5-summaries": seq2seq.summaries,
    "llama-chat": llama.chat,
    "checkpoint-scores": checkpoints.scores,
    **{name: getattr(inference, name) for name in ("generation", "writers", "int8", "embeddings", "translating")},
    "embedder-defaults": encoders.embedder_defaults,
    "encoder-parity": encoders.parity,
    **{
        name.replace("_", "-"): getattr(encoders, name) for name in ("wnut", "goemotions", "banking_embedder", "search")
    },
    **{
        f"{recipe}-{name}": partial(encoders.calibration, recipe, name)
        for recipe, name in product(("text-cnn", "bert-classify"), ("banking77", "imdb"))
    },
    "mrpc": tuning.mrpc,
    "sts-b": tuning.sts_b,
    "squad": tuning.squad,
    "pretraining": tuning.pretraining,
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
        minutes: The budget of each run that is given a time: translators, large-vocabulary, summaries and chat.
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
