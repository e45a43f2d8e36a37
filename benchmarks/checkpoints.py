"""Published BERT and GPT-2 checkpoints, in lexax and in transformers: outputs, scores and generation."""

import gzip
import json
from pathlib import Path

import jax
import numpy as np
from harness import Bench, Row

from lexax import data, zoo
from lexax.data.readers.labelled import Labelled
from lexax.data.readers.questions import read_questions
from lexax.train.metrics.label_scores import answer_scores

GPT2, MINILM = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The capital of France is", "Größere Häuser: naïve café, 東京の天気, привет 🙂 and", "A", "In 1969, two men"]
PERPLEXITY_LINES = 400


def parity(bench: Bench) -> list[Row]:
    """The largest difference at real tokens of a padded batch, over the largest value."""
    autos = dict.fromkeys(["google-bert/bert-base-uncased", "FacebookAI/roberta-base"], "AutoModelForMaskedLM")
    autos |= {MINILM: "AutoModel"} | dict.fromkeys(["distilbert/distilgpt2", GPT2], "AutoModelForCausalLM")
    jobs = [
        {
            "model": name,
            "auto": auto,
            "texts": TEXTS,
            "out": f"{bench.scratch}/{index}.npz",
            "generate": 40 * ("gpt" in name),
        }
        for index, (name, auto) in enumerate(autos.items())
    ]
    bench.peer("hf_outputs.py", json.dumps(jobs))
    rows = []
    for job in jobs:
        model, theirs = zoo.load(job["model"]), np.load(job["out"])
        real = theirs["attention_mask"] == 1
        ours = jax.jit(model.module.apply)({"params": model.params}, theirs["input_ids"], real)
        ids = model.tokenizer.ids(TEXTS) if job["generate"] else [model.tokenize(TEXTS).tokens.values]
        row = {"": job["model"], "same tokens": np.array_equal(np.concatenate(ids), theirs["input_ids"][real])}
        row["difference"] = float(np.abs(ours - theirs["output"])[real].max() / np.abs(theirs["output"][real]).max())
        if job["generate"]:
            row["same greedy text"] = model.generate(TEXTS, max_new_tokens=40) == theirs["greedy"].tolist()
        rows.append(row)
    return rows


def their_logits(bench: Bench, model: object, labelled: Labelled) -> tuple[np.ndarray, float]:
    lines = bench.scratch / "inputs.tsv"
    lines.write_text("".join("\t".join(texts) + "\n" for texts in zip(*labelled.parts, strict=True)), encoding="utf-8")
    finished = bench.peer("hf_tasks.py", "classify", model, lines)
    return np.array(json.loads(finished.output)["logits"]), finished.seconds


def scores(bench: Bench) -> list[Row]:
    """SST-2 dev; every 40th question of SQuAD dev; and the start of WikiText-2's test set, with a stride of 768."""

    def row(task: str, key: str, model: str, path: Path, theirs: float, seconds: float, *flags: object) -> Row:
        ours = bench.lexax("eval", model, "--data", path, *flags, "--json")
        figures = {"lexax": f"{json.loads(ours.output)[key]:.6g}", "transformers": f"{theirs:.6g}"}
        return {"": f"{task}, {key}"} | figures | {"lexax seconds": ours.seconds, "transformers seconds": seconds}

    name, path = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", bench.data / "glue/SST-2/dev.tsv"
    labelled = data.read_labelled(path)
    logits, seconds = their_logits(bench, name, labelled)
    rows = [row("SST-2", "accuracy", name, path, np.mean(logits.argmax(1) == np.array(labelled.labels, int)), seconds)]

    name, path = "distilbert/distilbert-base-cased-distilled-squad", bench.scratch / "questions.jsonl"
    questions = read_questions(bench.data / "squad/dev-v1.1.json.gz")[::40]
    write_questions(path, questions)
    peer = bench.peer("hf_tasks.py", "answer", name, path)
    theirs = answer_scores(json.loads(peer.output)["answers"], [each.answers for each in questions])
    rows.append(row("SQuAD", "f1", name, path, theirs["f1"], peer.seconds))

    path = bench.scratch / "wikitext.txt"
    lines = gzip.decompress((bench.data / "wikitext-2/wiki.test.raw.gz").read_bytes()).decode().split("\r\n")
    path.write_text("\n".join(lines[:PERPLEXITY_LINES]) + "\n", encoding="utf-8")
    peer = bench.peer("hf_tasks.py", "perplexity", GPT2, path, 768)
    theirs = json.loads(peer.output)
    task = f"WikiText-2, {theirs['tokens']:,} tokens"
    return [*rows, row(task, "perplexity", GPT2, path, theirs["perplexity"], peer.seconds, "--stride", 768)]


def write_questions(path: Path, questions: list) -> None:
    records = (each._asdict() | {"answers": {"text": each.answers, "answer_start": [each.start]}} for each in questions)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
