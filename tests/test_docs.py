"""The manual's examples, run as they are written, on toy files.

Each training takes two steps of a shrunken model, and a tiny model stands in for each Hugging Face name.
"""

import dataclasses
import glob
import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from task_data import with_settings
from toys import write_lines

from lexax import train, zoo
from lexax.train import fitting
from lexax.train.recipes import RECIPES
from lexax.train.tasks.registry import TASKS
from lexax.zoo import architectures
from lexax.zoo.formats.huggingface import files
from lexax.zoo.formats.huggingface.family import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = {
    **dict.fromkeys(("model.dim", "model.hidden", "model.decoder_hidden", "model.filters"), 8),
    **dict.fromkeys(("model.layers", "model.encoder_layers", "model.decoder_layers"), 1),
    "model.heads": 2,
    "model.context": 128,
    "model.image_size": 32,
    "encoder": "small",
    "optimizer.kind": "adamw",
    "batch_tokens": 256,
    "precision": "float32",
}
WORDS = "paris rome new york king woman man cat dog oak a slow sad film".split()  # noqa: SIM905
LINES = [" ".join(np.roll(WORDS, shift)[:6]) for shift in range(30)]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def table(header, *columns):
    return [header, *map(("\t" if "\t" in header else ",").join, zip(*columns, strict=True))]


def write_files(home):
    labels, ratings = ["bad", "good"] * 15, [str(number / 7) for number in range(30)]
    contents = {
        "corpus.txt lines.txt sentences.txt train.de train.en val.de val.en test.de test.en": LINES,
        "reviews.pos reviews.neg pos/1.txt": LINES,
        "names.conll test.conll": ["paris\tB-LOC", "oak\tO", ""] * 30,
        "novels/one.txt": [f"{line.capitalize()}." for line in LINES],
        "reviews.csv train.csv test.csv": table("text,label", LINES, labels),
        "faq.csv": table("question,context,answer", LINES, LINES, LINES),
        "papers.jsonl": [json.dumps({"abstract": line, "summary": line}) for line in LINES],
        "chats.jsonl test-chats.jsonl": [
            json.dumps({"messages": [{"role": role, "content": line} for role in ("user", "assistant")]})
            for line in LINES
        ],
        "SICK_train.txt SICK_test_annotated.txt": table("sentence_A\tsentence_B\tscore", LINES, LINES[::-1], ratings),
        "questions-words.txt": [": family", "man king woman cat"],
        "wordsim353.tsv": ["cat\tdog\t7", "cat\toak\t1"],
        "glove.6B.100d.txt": [word + f" {number}" * 8 for number, word in enumerate(WORDS, 1)],
        "captions.txt": [f"dog.jpg#0\t{line}" for line in LINES],
    }
    for folder in "pos", "novels", "photos", "new":
        (home / folder).mkdir()
    for names, lines in contents.items():
        for name in names.split():
            write_lines(home / name, lines)
    for folder in "photos", "new", ".":
        Image.new("RGB", (9, 9), "brown").save(home / folder / "dog.jpg")
    for archive, members in ("reviews.tar.gz", ["pos", "novels"]), ("test.tar", ["photos"]):
        with tarfile.open(home / archive, "w:gz" if archive.endswith("gz") else "w") as tar:
            for member in members:
                tar.add(home / member, member)


def stand_in(name):
    name = name.replace("SmolLM2", "llama")
    return next((family for family in ("NER", "mnli", "gpt2", "t5", "bart", "llama") if family in name), "bert")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The files, and the runs that some pages use without making them."""
    home, real = tmp_path_factory.mktemp("docs"), fitting._train

    def shrunken(recipe, *arguments):
        recipe = dataclasses.replace(recipe, epochs=None, minutes=None, steps=2, mesh=None, devices=1)
        return real(with_settings(recipe, TINY), *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "_train", shrunken)
        patch.setattr(files, "download", lambda name, _: home / "hub" / stand_in(name))
        write_files(home)
        for name in "bert", "gpt2":
            train.fit(name, home / "corpus.txt").save(home / "hub" / name)
        for name in "t5", "bart":
            train.fit(name, home / "papers.jsonl").save(home / "hub" / name)
        train.fit("bert-tag", home / "names.conll").save(home / "hub" / "NER")
        train.fit("bert-classify", [("a", "b", "entailment"), ("b", "a", "neutral")]).save(home / "hub" / "mnli")
        train.fit("llama", home / "chats.jsonl").save(home / "hub" / "llama")
        train.fit("transformer", [home / "train.de", home / "train.en"], home / "runs/de-en")
        for name in "wiki", "first", "second":
            train.fit("skipgram", home / "corpus.txt", home / "runs" / name)
        yield home


def run_command(line, lexax):
    """`make` and `pip` set up the place that this runs in."""
    words, given = shlex.split(line, comments=True), ""
    if not words or words[0] in ("make", "pip"):
        return
    if "|" in words:
        (program, text), words = words[: words.index("|")], words[words.index("|") + 1 :]
        given = {"echo": text, "ls": "\n".join(glob.glob(text))}[program]
    assert words[0] == "lexax"
    try:
        printed = lexax(*words[1:], stdin=given.encode())
    except SystemExit as exit:
        assert exit.code == 0, line
    else:
        assert printed or not given, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, home, lexax, tmp_path, monkeypatch):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for run in re.findall(r"(?:--out |out=\")(runs/[\w-]+)", page.read_text()):
        shutil.rmtree(run, ignore_errors=True)
    names, known = (
        {"__name__": __name__},
        [(each, dict(each)) for each in (FAMILIES, RECIPES, TASKS, architectures.ARCHITECTURES)],
    )
    try:
        for language, code in blocks(page):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            for line in code.splitlines() if language == "sh" else ():
                run_command(line, lexax)
    finally:
        for registry, before in known:
            registry.clear()
            registry.update(before)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], path


def test_a_model_is_registered_once_and_replaces_none_of_ours():
    for name, config, message in ("gnmt", object, "own architectures"), ("mine", zoo.GNMTConfig, "config of gnmt"):
        with pytest.raises(ValueError, match=message):
            zoo.register(name, config, object, like="gnmt")
    with pytest.raises(ValueError, match=r"zoo\.register"):
        zoo.build(object(), 10)
