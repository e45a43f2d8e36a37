"""The promises of the package as a whole: its start-up, its examples, and installing it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toys import labelled_lines, topic_lines, write_lines

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd=None, **variables):
    environment = os.environ | {"XLA_FLAGS": ""} | variables
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, env=environment
    )
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["train", "transformer", "--help"], ["generate", "-h"]])
def test_reading_settings_imports_no_jax(arguments):
    imported = python("-X", "importtime", "-m", "lexax.train", *arguments).stderr.split()
    assert "tyro" in imported
    assert not {"jax", "tensorflow", "numpy"} & set(imported)


def test_word_vectors_need_no_tensorflow():
    code = "from lexax import train; import sys; train.fit('skipgram', ['a b'] * 9, steps=1); print(*sys.modules)"
    assert "tensorflow" not in python("-c", code).stdout.split()


def test_work_on_local_files_opens_no_connection(tmp_path, missing):
    if not shutil.which("strace"):
        missing("strace is not installed")
    write_lines(tmp_path / "labels", [f"__label__{label} {text}" for text, label in labelled_lines(40)])
    commands = [
        "train skipgram --data labels --out words --steps 1",
        "export words --out vectors",
        "train text-cnn --data labels --init vectors --out run --steps 3",
        "classify run --input labels",
        "eval run --data labels",
        "report run",
    ]
    many_cores = "from lexax.train.engine import job; job.cores = lambda: 32"  # Then tf.data builds the batches.
    run = f"[train.main(c.split()) for c in {commands}]"
    code = f"import sys; from lexax import train; {many_cores}; {run}; sys.modules['tensorflow']"
    # It sees the calls of TensorFlow and TensorStore too, and any look-up of a name.
    trace = (
        "strace",
        "--follow-forks",
        "--seccomp-bpf",
        "--trace=connect,sendto,sendmsg,sendmmsg,execve",
        "--output",
        "calls",
    )
    environment = {name: value for name, value in os.environ.items() if name != "NO_GCE_CHECK"}
    subprocess.run([*trace, sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True, capture_output=True)
    calls = (tmp_path / "calls").read_text()
    assert "execve" in calls and "AF_INET" not in calls


def test_the_same_seed_gives_the_same_vectors_on_one_core_and_on_all(tmp_path):
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("cores cannot be chosen here")
    corpus, cores = write_lines(tmp_path / "text", topic_lines(20_000, size=200)), os.sched_getaffinity(0)
    fit = f"train.fit('skipgram', {str(corpus)!r}, epochs=1).vectors.tobytes()"
    code = "import os, zlib; os.sched_setaffinity(0, {}); from lexax import train; print(zlib.crc32({}))"
    assert python("-c", code.format({min(cores)}, fit)).stdout == python("-c", code.format(cores, fit)).stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path, request):
    if "sentence-transformers/" in example.read_text():
        request.getfixturevalue("transformers")  # Whoever has set that up also expects downloads.
    assert python(example, cwd=tmp_path).stdout
    assert list(tmp_path.glob("runs/*/metrics.jsonl"))


def test_the_demo_runs_from_a_wheel_beside_a_users_own_train_and_data(tmp_path, missing):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--no-deps", "--target", site]
    built = subprocess.run([*install, source], capture_output=True, text=True)
    if "Failed to fetch" in built.stderr:
        missing("building a wheel needs to download setuptools")
    assert built.returncode == 0, built.stderr
    shutil.rmtree(source)

    (home / "data").mkdir(parents=True)
    (home / "train.py").write_text("from lexax.train import cli\nprint(cli.__file__)\ncli.main(['demo'])\n")
    output = python("train.py", cwd=home, PYTHONPATH=str(site)).stdout
    assert output.startswith(str(site))
    assert int(output.split("phrases right: ")[1].split()[0]) > 950
    assert (home / "runs/demo/attention.png").read_bytes().startswith(b"\x89PNG")


def test_similar_imports_no_jax(vectors_run):
    assert "jax" not in python("-X", "importtime", "-m", "lexax.train", "similar", vectors_run, "a0").stderr.split()
