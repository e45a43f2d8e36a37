"""Tagging, embedders, search and classifiers, beside transformers and sentence-transformers."""

import json
from itertools import islice

import numpy as np
from checkpoints import MINILM
from harness import Bench, Row
from tuning import squad_by_article

from lexax import data, zoo
from lexax.data.readers.label_sets import LabelSet
from lexax.data.readers.questions import read_questions
from lexax.data.readers.tagging.schemes import spans_of, word_places
from lexax.train import evaluate, fit
from lexax.train.metrics.label_scores import label_scores, span_scores

DISTILBERT = "distilbert/distilbert-base-uncased"
PUBLISHED = {
    "dslim/bert-base-NER": "spans",
    "FacebookAI/xlm-roberta-base": "states",
    "sentence-transformers/all-mpnet-base-v2": "vectors",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "vectors",
    "intfloat/e5-small-v2": "vectors",
    "facebook/bart-large-mnli": "zero-shot",
}
TEXTS = [
    "Wolfgang Schäuble left Berlin for the World Bank's office in New York, on a Lufthansa flight.",
    "Größere  Häuser: naïve café, 東京の天気, привет 🙂 and",
    "The match ended 2-1.",
]
LABELS = ["travel", "sport", "the weather"]


def parity(bench: Bench) -> list[Row]:
    """The largest difference in what each checkpoint is used for."""
    peer = bench.peer("hf_encoders.py", json.dumps([TEXTS, LABELS, PUBLISHED]))
    found, rows = json.loads(peer.output.splitlines()[-1]), []
    for name, kind in PUBLISHED.items():
        model, theirs, row = zoo.load(name), found[name], {"": name, "output": kind}
        if kind == "spans":
            ours = [[[s["start"], s["end"], s["label"], s["score"]] for s in spans] for spans in model.tag(TEXTS)]
            row["same spans"] = [[s[:3] for s in each] for each in ours] == [[s[:3] for s in each] for each in theirs]
            ours, theirs = ([span[3] for spans in side for span in spans] for side in (ours, theirs))
        elif kind == "states":
            states = dict(model.token_outputs(model.tokenize(TEXTS)))
            ours, theirs = np.concatenate([states[index] for index in sorted(states)]), np.concatenate(theirs)
        else:
            ours = model.embed(TEXTS) if kind == "vectors" else model.zero_shot(LABELS).probabilities(TEXTS)
        rows.append(row | {"difference": float(np.abs(np.subtract(ours, theirs)).max())})
    return rows


def tuned(bench: Bench, recipe: str, *flags: object) -> tuple[object, Row]:
    run = bench.scratch / recipe
    return run, bench.lexax("train", recipe, *flags, "--out", run).cost


def their_outputs(bench: Bench, kind: str, checkpoint: str, train: list, test: list) -> tuple[list, Row]:
    (path := bench.scratch / "examples.json").write_text(json.dumps([train, test]))
    peer = bench.peer("hf_encoder_tuning.py", kind, checkpoint, path)
    return json.loads(peer.output.splitlines()[-1]), peer.cost


def wnut(bench: Bench) -> list[Row]:
    """lexax picks its checkpoint on the dev set. The same code scores both sides."""
    folder = bench.data / "wnut17"
    run, cost = tuned(bench, "bert-tag", "--init", DISTILBERT, "--data", folder)
    train, test = (data.read_tagged(folder / f"{name}.conll.gz") for name in ("train", "test"))

    def tags(example: tuple) -> list[str]:
        inside = ([s for s in example.spans if s.start <= start < s.end] for start, _ in word_places(example.words))
        places = zip(inside, word_places(example.words), strict=True)
        return [f"{'BI'[spans[0].start < start]}-{spans[0].label}" if spans else "O" for spans, (start, _) in places]

    examples = [(each.words, tags(each)) for each in train]
    outputs, their_cost = their_outputs(bench, "tags", DISTILBERT, examples, [each.words for each in test])
    theirs, ours = (
        span_scores(list(map(spans_of, outputs)), [spans_of(tags(each)) for each in test]),
        bench.scores(run, "--data", folder),
    )
    sides = ("lexax", ours, cost), ("transformers", theirs, their_cost)
    return [
        {"": name} | {key: scores[key] for key in ("precision", "recall", "f1")} | used for name, scores, used in sides
    ]


def goemotions(bench: Bench) -> list[Row]:
    paths = [bench.data / f"goemotions/{name}.tsv.gz" for name in ("train", "test")]
    run, cost = tuned(bench, "bert-classify", "--init", MINILM, "--data", paths[0])
    train, test = (data.read_labelled(path, several=True) for path in paths)
    examples = [(text, labels.names) for text, labels in zip(train.inputs(), train.labels, strict=True)]
    outputs, their_cost = their_outputs(bench, "labels", MINILM, examples, test.inputs())
    theirs, ours = label_scores([], list(map(LabelSet.of, outputs)), test.labels), bench.scores(run, "--data", paths[1])
    return [{"": "lexax"} | {name: ours[name] for name in theirs} | cost, {"": "transformers"} | theirs | their_cost]


def banking_embedder(bench: Bench) -> list[Row]:
    paths = [bench.data / f"banking77/{name}.csv.gz" for name in ("train", "test")]
    run, cost = tuned(bench, "bert-embed", "--init", MINILM, "--data", paths[0])
    flags = "--data", paths[1], "--train", paths[0], "--probe", "neighbours"
    rows = [{"": "untuned"} | bench.scores(MINILM, *flags), {"": "lexax"} | bench.scores(run, *flags) | cost]
    train, test = map(data.read_labelled, paths)
    examples = list(zip(train.inputs(), train.labels, strict=True))
    outputs, their_cost = their_outputs(bench, "embedder", MINILM, examples, test.inputs())
    return [*rows, {"": "sentence-transformers", "accuracy": np.equal(outputs, test.labels).mean()} | their_cost]


def embedder_defaults(bench: Bench) -> list[Row]:
    """Small sets of other kinds, before and after tuning. SQuAD is split by article, and trains on 380 paragraphs."""
    known, unseen = (read_questions(path) for path in squad_by_article(bench))
    by_paragraph = {each.context: (each.question, each.context) for each in known}
    sets = {
        "SQuAD": ([*by_paragraph.values()][::4][:380], [(each.question, each.context) for each in unseen]),
        "MNLI": [bench.data / f"glue/MNLI-sample/{name}.tsv" for name in ("train", "dev_matched")],
    }
    rows = []
    for name, (examples, test) in sets.items():
        for state, model in ("untuned", zoo.load(MINILM)), ("tuned", fit("bert-embed", examples, init=MINILM)):
            rows.append({"": f"{name}, {state}"} | evaluate(model, test, probe="retrieval"))
    return rows


def calibration(recipe: str, name: str, bench: Bench) -> list[Row]:
    pattern = {"banking77": "banking77/{}.csv.gz", "imdb": "imdb/aclImdb-{}.tar.xz"}[name]
    train, test = (bench.data / pattern.format(split) for split in ("train", "test"))
    run, cost = tuned(bench, recipe, *(("--init", MINILM) if recipe == "bert-classify" else ()), "--data", train)
    scores = bench.scores(run, "--data", test)
    return [{"": f"{recipe}, {name}"} | {key: scores[key] for key in ("accuracy", "calibration_error")} | cost]


def search(bench: Bench, passages: int = 100_000) -> list[Row]:
    """Whole processes, on Wikipedia's paragraphs and 100 of SQuAD's questions. The later query is one new question."""
    lines = (
        line for line in data.read_corpus(bench.data / "enwiki/enwiki-17m.txt.xz") if 20 <= len(line.split()) <= 200
    )
    questions = [each.question for each in read_questions(bench.data / "squad/dev-v1.1.json.gz")[::100]]
    contents = {
        "corpus": islice(lines, passages),
        "queries": questions[:100],
        "first": questions[100:101],
        "later": questions[101:102],
    }
    for name, content in contents.items():
        (bench.scratch / name).write_text("".join(f"{line}\n" for line in content), "utf-8")
    command = "-m", "lexax.train", "search", MINILM, "--json", "--corpus", bench.scratch / "corpus", "--input"
    ours, _, later = (
        bench.python(*command, bench.scratch / name, cache=bench.scratch / "cache") for name in list(contents)[1:]
    )
    theirs = bench.peer("st_search.py", MINILM, bench.scratch / "corpus", bench.scratch / "queries")
    found = zip(map(json.loads, ours.output.splitlines()), json.loads(theirs.output.splitlines()[-1]), strict=True)
    same = np.mean([len({int(hit["id"]) for hit in hits} & set(rows)) / 10 for hits, rows in found])
    return [
        {"": "lexax", "the same top 10": same} | ours.cost,
        {"": "sentence-transformers"} | theirs.cost,
        {"": "lexax, a later query"} | later.cost,
    ]
