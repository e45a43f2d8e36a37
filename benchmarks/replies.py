"""A summarizer and a chat model, trained from JSON lines, beside baselines that learn nothing."""

import gzip
import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

from harness import Bench, Row

from lexax.data.readers.pairs import read_examples
from lexax.train.metrics.text_scores import overlap_scores, rouge_scores

SHOWN = "rouge1", "rouge2", "rougeL", "bleu"


def summaries(bench: Bench) -> list[Row]:
    """SciTLDR: from an abstract to one sentence."""
    train, valid, test = (bench.data / f"scitldr/{name}.jsonl.gz" for name in ("train", "dev", "test"))
    sizes = "--model.max-length", 768, "--vocab.size", 4000, "--batch-tokens", 8192, "--model.dim", 128
    options = "--valid", valid, *sizes, "--model.hidden", 128, "--eval-every", 10**6
    with gzip.open(test, "rt", encoding="utf-8") as lines:
        first_sentences = [json.loads(line)["source"][0] for line in lines]
    return _beside(bench, train, test, options, {"the first sentence": first_sentences})


def chat(bench: Bench) -> list[Row]:
    """Topical-Chat: from a turn to the next. Every tenth turn of test_freq is scored; the other files train."""

    def turns(*names: str) -> list[tuple[str, str]]:
        files = (json.loads(gzip.decompress((bench.data / f"topical-chat/{n}.json.gz").read_bytes())) for n in names)
        talks = ([turn["message"] for turn in talk["content"]] for file in files for talk in file.values())
        return [pair for talk in talks for pair in pairwise(" ".join(message.split()) for message in talk)]

    train, test = bench.scratch / "train.jsonl", bench.scratch / "test.jsonl"
    known, asked = turns("valid_freq", "valid_rare", "test_rare"), turns("test_freq")[::10]
    for path, pairs in (train, known), (test, asked):
        path.write_text("".join(json.dumps({"message": first, "reply": second}) + "\n" for first, second in pairs))
    commonest = Counter(reply for _, reply in known).most_common(1)[0][0]
    baselines = {
        "the message again": [message for message, _ in asked],
        "the commonest reply": [commonest] * len(asked),
    }
    options = "--vocab.size", 4000, "--model.dim", 128, "--eval-every", 10**6
    return _beside(bench, train, test, options, baselines, fields=("message", "reply"))


def _beside(
    bench: Bench, train: Path, test: Path, options: tuple, baselines: dict[str, list[str]], fields: tuple = ()
) -> list[Row]:
    run, named = bench.scratch / "run", ("--fields", *fields) if fields else ()
    cost = bench.lexax(
        "train", "rnnsearch", "--data", train, *named, *options, "--minutes", bench.minutes, "--out", run
    )
    sources, references = zip(*read_examples(test, fields=fields).items, strict=True)
    (bench.scratch / "asked.txt").write_text(" ".join(sources[0].split()) + "\n", encoding="utf-8")
    answer = bench.lexax("generate", run, "--input", bench.scratch / "asked.txt").output
    scores = {"rnnsearch": bench.scores(run, "--data", test, *named, "--beam", 1)}
    scores |= {
        name: rouge_scores(outputs, references) | overlap_scores(outputs, references)
        for name, outputs in baselines.items()
    }
    rows = [{"": name} | {key: figures[key] for key in SHOWN} for name, figures in scores.items()]
    return [rows[0] | cost.cost | {"first answer": answer}, *rows[1:]]
