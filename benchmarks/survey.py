"""Every recipe and every command, on an input and on ten times as much, from the shell and from Python."""

import json
from itertools import islice
from pathlib import Path

from checkpoints import write_questions
from harness import Bench, Finished, Row
from inference import write_lines

from lexax import data, train
from lexax.data.io.folders import read_each
from lexax.data.readers.questions import read_questions

STEPS = 5
INPUTS = {
    "news": ("skipgram", "cbow", "fasttext", "doc2vec", "sif", "skip-thought", "rnn-lm", "bert", "gpt2"),
    "pairs": ("sutskever", "encoder-decoder", "rnnsearch", "gnmt", "transformer"),
    "labels": ("text-cnn", "bert-classify"),
    "questions": ("bert-qa",),
    "photos": ("show-tell", "show-attend-tell"),
}
# For a command: the recipe whose run it uses, and the method that does the same.
COMMANDS = {
    "generate": ("transformer", "generate"),
    "classify": ("text-cnn", "classify"),
    "fill": ("bert", "fill"),
    "answer": ("bert-qa", "answer"),
    "embed": ("bert", "embed"),
    "similar": ("skipgram", "nearest_to_lines"),
}
_PYTHON = "import json, sys; from lexax import train, zoo; given = json.loads(sys.argv[1]); "


def write_inputs(bench: Bench, scale: int) -> dict[str, list[Path]]:
    (folder := bench.scratch / f"{scale}x").mkdir()

    def first(count: int, path: str, name: str) -> Path:
        return write_lines(folder / name, list(islice(data.read_corpus(bench.data / path), count * scale)))

    write_questions(folder / "squad.jsonl", read_questions(bench.data / "squad/dev-v1.1.json.gz")[: 1000 * scale])
    (folder / "photos").mkdir()
    photos = read_each(str(bench.data / "flickr8k/images-train.tar"), lambda _, file: file.read())
    for name, content in islice(photos, 30 * scale):
        (folder / "photos" / Path(name).name).write_bytes(content)
    return {
        "news": [first(30_000, "lm1b-heldout/news.en.heldout-00000-to-00049.txt.xz", "news.txt")],
        "pairs": [first(2900, f"multi30k/train.{language}.gz", language) for language in ("en", "fr")],
        "labels": [first(6700, "glue/SST-2/train.tsv", "labels.tsv")],
        "questions": [folder / "squad.jsonl"],
        "photos": [bench.data / "flickr8k/Flickr8k.token.txt", folder / "photos"],
    }


def in_python(bench: Bench, code: str, *given: object, cache: Path | None = None) -> Finished:
    return bench.python("-c", _PYTHON + code, json.dumps(given, default=str), cache=cache)


def cell(finished: Finished) -> str:
    return f"{finished.seconds:.1f} s, {finished.gigabytes:.2f} GB"


def survey(bench: Bench) -> list[Row]:
    """Training has a cold cache and takes a few steps, so it shows all that a run costs besides its steps."""
    small, large, rows = write_inputs(bench, 1), write_inputs(bench, 10), []
    for kind, recipe in ((kind, recipe) for kind, recipes in INPUTS.items() for recipe in recipes):
        settings = {"steps": STEPS} | ({"init": bench.scratch / "skipgram"} if recipe == "sif" else {})
        flags = [part for name, value in settings.items() for part in (f"--{name}", value)]
        shell = bench.lexax("train", recipe, "--data", *small[kind], "--out", bench.scratch / f"1x/{recipe}", *flags)
        given = recipe, large[kind], bench.scratch / recipe, settings
        python = in_python(bench, "train.fit(*given[:3], **given[3])", *given)
        rows.append({"": f"train {recipe}", "shell, 1x": cell(shell), "Python, 10x": cell(python)})
    assert {type(recipe) for recipe in train.RECIPES.values()} == {type(train.RECIPES[r[""][6:]]) for r in rows}
    return rows + [row for command in COMMANDS for row in by_line(bench, command, large)] + whole(bench, small, large)


def by_line(bench: Bench, command: str, inputs: dict[str, list[Path]]) -> list[Row]:
    """200 lines and 2,000. The shell goes first, and leaves Python a warm compilation cache."""
    (recipe, method), row, cache = COMMANDS[command], {"": command}, bench.scratch / "cache"
    lines = list(islice(data.read_corpus(inputs["pairs"][0]), 2000))
    forms = {"fill": "{} [MASK]", "answer": "Who is there?\t{}", "similar": "{0:.0}the man"}
    for scale in 1, 10:
        path = write_lines(bench.scratch / "lines", [forms.get(command, "{}").format(x) for x in lines[: 200 * scale]])
        flags = "--input", path, *(("--out", bench.scratch / f"{scale}.npy") if command == "embed" else ())
        shell = bench.python("-m", "lexax.train", command, bench.scratch / recipe, *flags, cache=cache)
        code = f"zoo.load(given[0]).{method}(open(given[1]).read().splitlines())"
        python = in_python(bench, code, bench.scratch / recipe, path, cache=cache)
        row |= {f"shell, {scale}x": cell(shell), f"Python, {scale}x": cell(python)}
    return [row]


def whole(bench: Bench, small: dict[str, list[Path]], large: dict[str, list[Path]]) -> list[Row]:
    """The commands that take a whole file or run."""
    words, labels, out = bench.scratch / "skipgram", bench.scratch / "text-cnn", bench.scratch / "vectors.txt"
    few_words = bench.scratch / "1x/skipgram"
    ways = {
        "eval": ((labels, "--data", *small["labels"]), "train.evaluate(*given)", (labels, *large["labels"])),
        "export": ((few_words, "--out", out), "zoo.load(given[0]).save(given[1])", (words, out)),
        "report": ((few_words,), "train.report(*given)", (words,)),
    }
    return [
        {"": name, "shell, 1x": cell(bench.lexax(name, *flags)), "Python, 10x": cell(in_python(bench, code, *given))}
        for name, (flags, code, given) in ways.items()
    ]
