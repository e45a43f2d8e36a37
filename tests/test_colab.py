"""The Colab notebook's own cells: what they install, and what they train at a small size."""

import json
import re
import subprocess
import sys
import tomllib
from functools import partial
from html.parser import HTMLParser
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock, call

import pytest
from toys import Interruption, interrupt_at, read_metrics, topic_lines, write_lines

from lexax import train

ROOT = Path(__file__).parents[1]
NOTEBOOK = json.loads((ROOT / "tpu_scripts/colab.ipynb").read_text(encoding="utf-8"))
CODE = [cell for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
# Colab keeps the id in a cell's metadata when it saves a notebook.
CELLS = {cell["metadata"]["id"]: "".join(cell["source"]) for cell in CODE}


def pins(text):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE))


TPU_IMAGE = pins((ROOT / "tests/versions/colab.txt").read_text())
GPU_IMAGE = TPU_IMAGE | {"tensorflow": "2.20.0", "protobuf": "5.29.6"}


class Runtime:
    """The variables that cells share. The cells are plain Python, with no magics."""

    def __init__(self, *cells):
        self.variables = {}
        for cell in cells:
            self.run(cell)

    def run(self, cell, **form):
        """Colab's form writes its values into the cell's text, and so does this."""
        source = CELLS[cell]
        for name, value in form.items():
            (line,) = re.findall(rf"^{name} = .*  # @param", source, re.MULTILINE)
            source = source.replace(line, f"{name} = {value!r}  # @param")
        exec(compile(source, f"<cell {cell}>", "exec"), self.variables)


@pytest.fixture(autouse=True)
def small_and_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("LEXAX_NOTEBOOK_SIZE", "small")
    monkeypatch.chdir(tmp_path)


def connect():
    return Runtime("storage", "imports")


def test_no_output_is_stored_and_every_cell_is_tested_here():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CODE)
    assert list(CELLS) == ["storage", "install", "imports", "vectors", "translator", "bert", "gpt2", "report", "leave"]


def test_drive_is_mounted_and_flushed_only_on_request(monkeypatch):
    drive = Mock()
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive))
    runtime = Runtime("storage", "leave")
    assert not drive.mock_calls
    runtime.run("storage", USE_DRIVE=True)
    runtime.run("leave")
    assert drive.mock_calls == [call.mount("/content/drive"), call.flush_and_unmount()]
    assert runtime.variables["runs"].is_relative_to("/content/drive/MyDrive")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the install cell where only an image's packages are installed. Gives the arguments of each `pip install`."""
    site = tmp_path / "site"
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        f'{need}; extra == "{name}"' for name, needs in project["optional-dependencies"].items() for need in needs
    ]

    def add(name, version, needs=()):
        folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir(parents=True)
        write_lines(
            folder / "METADATA", [f"Name: {name}", f"Version: {version}", *map("Requires-Dist: {}".format, needs)]
        )
        write_lines(folder / "top_level.txt", [name.removesuffix("-cpu")])

    def run(image, pip_error="", **form):
        commands = []

        def pip(command, **_):
            assert command[:4] == [sys.executable, "-m", "pip", "install"]
            commands.append(command[4:])
            return subprocess.CompletedProcess(command, bool(pip_error), "", pip_error)

        for name, version in image.items():
            add(name, version)
        add("lexax", project["version"], project["dependencies"] + extras)
        with monkeypatch.context() as patch:
            patch.setattr(metadata.Distribution, "discover", partial(metadata.Distribution.discover, path=[str(site)]))
            patch.setattr(subprocess, "run", pip)
            Runtime("storage").run("install", **form)
        return commands

    return run


@pytest.mark.parametrize(
    ("image", "add_tensorflow", "builds"),
    [
        pytest.param(TPU_IMAGE, False, set(), id="TPU"),
        pytest.param(TPU_IMAGE, True, {"tensorflow-cpu"}, id="TPU, adding TensorFlow"),
        pytest.param(TPU_IMAGE | {"tensorflow-cpu": "2.20.0"}, True, {"tensorflow-cpu"}, id="TPU, a second time"),
        pytest.param(GPU_IMAGE, False, {"tensorflow"}, id="GPU"),
        pytest.param(GPU_IMAGE, True, {"tensorflow"}, id="GPU, adding TensorFlow"),
    ],
)
def test_installing_leaves_jax_and_tensorflow_as_they_were(image, add_tensorflow, builds, install, tmp_path, missing):
    itself, needs = install(image, SOURCE=str(ROOT), ADD_TENSORFLOW=add_tensorflow)
    assert "--no-deps" in itself
    # uv treats the versions in its output file as pip treats installed ones: it keeps each unless it cannot.
    resolved = write_lines(tmp_path / "resolved.txt", map("==".join, image.items()))
    colab = ["--python-version", "3.13", "--python-platform", "x86_64-manylinux_2_35", "--python", sys.executable]
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", *colab, "--output-file", resolved]
    finished = subprocess.run(command, input="\n".join(needs), capture_output=True, text=True)
    if "Failed to fetch" in finished.stderr:
        missing("resolving needs the package index")
    assert finished.returncode == 0, finished.stderr

    after = pins(resolved.read_text())
    assert {name: after[name] for name in image} == image
    assert after.keys() & {"tensorflow", "tensorflow-cpu"} == builds
    assert ("tensorflow-datasets" in after) == bool(builds)
    assert "tyro" in after and not after.keys() & {"libtpu", "jax-cuda12-plugin"}


def test_pip_may_not_replace_a_jax_that_is_too_old(install):
    _, needs = install(TPU_IMAGE | {"jax": "0.5.0", "jaxlib": "0.5.0"}, SOURCE=str(ROOT))
    assert {"jax==0.5.0", "jaxlib==0.5.0"} <= set(needs)


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        (" https://example.org/lexax.git ", "git+https://example.org/lexax.git"),
        ("git+https://example.org/lexax@main", "git+https://example.org/lexax@main"),
        ("https://example.org/lexax-1-py3-none-any.whl", "https://example.org/lexax-1-py3-none-any.whl"),
        ("lexax", "{here}/lexax"),
    ],
)
def test_sources(typed, passed, install, tmp_path):
    (tmp_path / "lexax").mkdir()
    assert install(TPU_IMAGE, SOURCE=typed)[0][-1] == passed.format(here=tmp_path.resolve())


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({}, "Fill in SOURCE"),
        ({"SOURCE": "lexax"}, "not a URL, a file or a folder"),
        ({"SOURCE": ".", "pip_error": "no pyproject.toml here"}, "no pyproject.toml here"),
    ],
)
def test_a_failed_install_says_why(form, message, install):
    with pytest.raises((ValueError, RuntimeError), match=message):
        install(TPU_IMAGE, **form)


def shown_report(runtime, run):
    """The tags that the report cell puts in the notebook, with their attributes."""
    runtime.variables["display"] = display = Mock()
    runtime.run("report", SHOW=run)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(display.call_args.args[0].data)
    return tags


def test_word_vectors_are_trained_once(capsys, messages):
    runtime = connect()
    capsys.readouterr()
    runtime.run("vectors")
    printed = capsys.readouterr().out
    assert set(printed.split()[1::2]) == {"cello", "flute", "oboe", "trumpet", "harp"}
    connect().run("vectors")
    assert "already finished" in messages.text and capsys.readouterr().out.endswith(printed)


def test_the_translator_resumes_after_a_disconnect(capsys, messages, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(train, "fit", partial(train.fit, on_metrics=interrupt_at(120)))
        connect().run("translator")
    saved = [line for line in read_metrics(Path("runs/translator")) if line["step"] <= 100]

    runtime = connect()
    runtime.run("translator")
    assert "from step 100" in messages.text
    # These lines hold timings, so a restart would not repeat them.
    assert read_metrics(Path("runs/translator"))[: len(saved)] == saved
    assert "20 July 1969 → 1969-07-20" in capsys.readouterr().out
    assert "<svg" in shown_report(runtime, "translator")[1][1]["srcdoc"]


def test_your_own_text_stays_inside_the_reports_frame(tmp_path):
    markup = "\"'></iframe><script>alert(1)</script>&quot;"
    corpus = write_lines(tmp_path / "corpus.txt", [f"{line} {markup}" for line in topic_lines(200)])
    runtime = connect()
    runtime.run("vectors", CORPUS=str(corpus), WORD="a0", RUN="mine")
    assert markup in runtime.variables["vectors"]
    (outer, _), (inner, frame) = shown_report(runtime, "mine")
    assert (outer, inner, frame["sandbox"]) == ("div", "iframe", "allow-scripts")
    assert frame["srcdoc"] == Path("runs/mine/report.html").read_text(encoding="utf-8")


def test_your_own_pairs_get_the_standard_recipe(monkeypatch):
    runtime = connect()
    with pytest.raises(ValueError, match="both"):
        runtime.run("translator", SOURCE_FILE="train.de")
    monkeypatch.setattr(train, "fit", fit := MagicMock())
    runtime.run("translator", SOURCE_FILE="train.de", TARGET_FILE="train.en")
    fit.assert_called_once_with("transformer", ["train.de", "train.en"], Path("runs/translator"), steps=200)


@pytest.mark.usefixtures("transformers")  # Whoever has set that up also expects downloads.
def test_bert_and_gpt2(capsys):
    runtime = connect()
    runtime.run("bert")
    assert "marvellous. → positive" in capsys.readouterr().out
    assert runtime.variables["classifier"].classify(["The concert was dreadful."]) == ["negative"]

    runtime.run("gpt2", PROMPT="One morning")
    samples = capsys.readouterr().out.split("One morning")[1:]
    assert len(set(samples)) == 3 and all(sample.strip() for sample in samples)
