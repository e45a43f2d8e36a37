"""Training BERT and GPT-2: fine-tuning checkpoints, and pretraining small ones."""

import gzip
import json

import numpy as np
from checkpoints import MINILM, their_logits, write_questions
from harness import Bench, Row, read_metrics

from lexax import data, train, zoo
from lexax.data.readers.questions import read_questions

BERT_BASE = "google-bert/bert-base-uncased"
SMALL_BERT = "--model.dim", 128, "--model.layers", 2
BATCH = "--batch-tokens", 2048


def glue(task: str, checkpoint: str, bench: Bench) -> list[Row]:
    """The best checkpoint is chosen on examples held out of train, and scored once on dev, here and after export."""
    run, exported, folder = bench.scratch / "run", bench.scratch / "exported", bench.data / "glue" / task
    cost = bench.lexax("train", "bert-classify", "--init", checkpoint, "--data", folder, "--out", run).cost
    bench.lexax("export", run, "--format", "hf", "--out", exported)
    dev = data.read_labelled(folder / "dev.tsv")
    ours, (theirs, _) = zoo.load(run).logits(dev.inputs()), their_logits(bench, exported, dev)
    return [
        {"": task}
        | cost
        | bench.scores(run, "--data", folder)
        | {"exported, largest difference": float(np.abs(ours - theirs).max())}
    ]


def mrpc(bench: Bench) -> list[Row]:
    return glue("MRPC", BERT_BASE, bench)


def sts_b(bench: Bench) -> list[Row]:
    return glue("STS-B", MINILM, bench)


def pretraining(bench: Bench) -> list[Row]:
    """A small BERT with and without Wikipedia first: on SST-2, and from SQuAD dev's first 40 articles to its last 8."""
    pretrained, sst = bench.scratch / "pretrained", bench.data / "glue/SST-2"
    wikipedia = "--data", bench.data / "enwiki/enwiki-17m.txt.xz"
    cost = bench.lexax("train", "bert", *wikipedia, *SMALL_BERT, "--steps", 6000, "--out", pretrained).cost
    rows = [{"": "pretraining"} | cost | {"masked accuracy": read_metrics(pretrained)[-1]["valid_accuracy"]}]
    known, unseen = squad_by_article(bench)
    for name, start in ("pretrained", ("--init", pretrained)), ("from scratch", SMALL_BERT):
        classifier, reader = bench.scratch / f"{name} sst", bench.scratch / f"{name} squad"
        bench.lexax("train", "bert-classify", *start, *BATCH, "--data", sst, "--out", classifier)
        bench.lexax("train", "bert-qa", *start, *BATCH, "--data", known, "--out", reader)
        answers = bench.scores(reader, "--data", unseen)
        row = {"": name, "SST-2": bench.scores(classifier, "--data", sst)["accuracy"]}
        rows.append(row | {"exact match": answers["exact_match"], "F1": answers["f1"]})
    return rows


def squad(bench: Bench) -> list[Row]:
    """A published encoder on the same articles, before it has learned and after."""
    (known, unseen), rows = squad_by_article(bench), []
    for steps in 1, 400:
        run = bench.scratch / f"{steps}"
        train.fit("bert-qa", known, run, init=MINILM, steps=steps, eval_every=steps)
        rows.append({"steps": steps} | train.evaluate(run, unseen))
    return rows


def squad_by_article(bench: Bench) -> list:
    path = bench.data / "squad/dev-v1.1.json.gz"
    articles = json.loads(gzip.decompress(path.read_bytes()))["data"]
    first = sum(len(paragraph["qas"]) for article in articles[:40] for paragraph in article["paragraphs"])
    questions, paths = read_questions(path), [bench.scratch / "known.jsonl", bench.scratch / "unseen.jsonl"]
    write_questions(paths[0], questions[:first])
    write_questions(paths[1], questions[first:])
    return paths
