"""Real processes that are killed, interrupted, or run out of room."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import chex
import pytest
from toys import labelled_lines, read_metrics, topic_lines, write_lines

from lexax import zoo

STEPS = 64
RUNS = {
    "dense": ("text-cnn --valid text --eval-every 6 --model.filters 16", "__label__{1} {0}", labelled_lines(400)),
    "sparse": ("skipgram --model.dim 128", "{}", [[line] for line in topic_lines(400)]),
}


@pytest.fixture(scope="module", params=RUNS)
def crashes(request, tmp_path_factory):
    home, (flags, form, examples) = tmp_path_factory.mktemp("crashes"), RUNS[request.param]
    write_lines(home / "text", [form.format(*example) for example in examples])
    arguments = f"kills,full_disk,ctrl_c {flags} --data text --steps {STEPS} --log-every 1 --save-every 2".split()
    finished = subprocess.run(
        [sys.executable, Path(__file__).parents[2] / "crashing.py", *arguments],
        cwd=home,
        env=os.environ | {"LEXAX_CACHE": str(home / "cache"), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stderr
    return home, json.loads(finished.stdout), finished.stderr


@pytest.mark.parametrize(
    ("fault", "statuses", "message"),
    [
        ("kills", [-signal.SIGKILL] * 20, "Resuming kills"),
        ("full_disk", [2], "File too large. The checkpoint of step"),
        ("ctrl_c", [130], "Train into the same folder to go on"),
    ],
    ids=["20 kills", "a full disk", "Ctrl-C"],
)
def test_a_run_resumes_to_the_bits_of_an_unbroken_one(crashes, fault, statuses, message):
    home, endings, said = crashes
    assert (endings["unbroken"], endings[fault], endings[f"{fault} resumed"]) == (0, statuses, 0), said
    assert 0 < max(endings[f"{fault} left"]) < STEPS and message in said
    for checkpoint in "best", "latest":
        chex.assert_trees_all_equal(*(zoo.load_variables(home / name, checkpoint) for name in (fault, "unbroken")))
    broken, unbroken = ([(m["step"], m["loss"]) for m in read_metrics(home / name)] for name in (fault, "unbroken"))
    assert broken == unbroken
    assert not [*home.glob("cache/data/*.partial"), *home.glob(f"{fault}/checkpoints/*tmp*")]
