"""Real processes on loopback, each with a data cache of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import chex
import numpy as np
import pytest
from fake_gcs import gcs  # noqa: F401
from toys import Interruption, interrupt_at, read_metrics, reversal_pairs, topic_lines, write_lines

from lexax import train, zoo
from lexax.train.cli import main
from lexax.train.recipes.settings import flag, flatten

STEPS = 24
SETTINGS = {
    "model": {"dim": 16, "heads": 2, "hidden": 16, "encoder_layers": 1, "decoder_layers": 1},
    "vocab": {"kind": "word"},
    "optimizer": {"kind": "adamw"},
    "batch_tokens": 512,
    "precision": "float32",
    "steps": STEPS,
    "log_every": 1,
    "eval_every": STEPS,
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    for name, side in zip(("source", "target"), zip(*reversal_pairs(400), strict=True), strict=True):
        write_lines(folder / name, side)
    return folder


@pytest.fixture
def start(home):
    """Starts a process for each list of flags, as one cluster. None outlives the test."""
    started = []

    def start(*own_flags, devices=1, program=("-m", "lexax.train")):
        # Read only now, since the `gcs` fixture may have set its variables after this one was made.
        inherited = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        for host, flags in enumerate(own_flags):
            environment = {
                "JAX_PLATFORMS": "cpu",
                "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
                "JAX_NUM_CPU_DEVICES": str(devices),
                "LEXAX_CACHE": str(home / f"cache {host}"),
            }
            arguments = ["train", *flags, "--cluster", address, "--hosts", 2, "--host", host]
            command = [sys.executable, *program, *map(str, arguments)]
            started.append(
                subprocess.Popen(command, env=inherited | environment, cwd=home, stderr=subprocess.PIPE, text=True)
            )
        return started[-len(own_flags) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def translator(out, *more):
    flags = [part for name, value in flatten(SETTINGS).items() for part in (flag(name), value)]
    return ["transformer", "--data", "source", "target", "--out", out, "--mesh", "fsdp", *flags, *more]


def finish(processes):
    said = [process.communicate(timeout=240)[1] for process in processes]
    return [process.returncode for process in processes], said


def wait_for(processes, happened):
    while not happened():
        assert all(process.poll() is None for process in processes), finish(processes)
        time.sleep(0.002)


def losses(run):
    return [line["loss"] for line in read_metrics(run)]


def test_two_hosts_train_as_one_does_and_survive_a_kill_and_a_sigterm(start, home):
    train.fit("transformer", [home / "source", home / "target"], home / "one", devices=1, **SETTINGS)
    codes, said = finish(start(*[translator("unbroken")] * 2))
    assert codes == [0, 0], said
    assert "2 x cpu of 2 hosts" in said[0] and "Training on" not in said[1]
    np.testing.assert_allclose(losses(home / "unbroken"), losses(home / "one"), rtol=1e-3)
    one, two = (read_metrics(home / name)[-1] for name in ("one", "unbroken"))
    assert two["valid_loss"] == pytest.approx(one["valid_loss"], rel=1e-3)
    first, second = ({*os.listdir(home / f"cache {host}/compiled")} for host in (0, 1))
    assert {name for name in first if name.startswith("jit_step")} & second

    hosts = start(*[translator("broken", "--save-every", 4)] * 2)
    wait_for(hosts, (home / "broken/checkpoints/8").exists)
    hosts[1].kill()
    assert all(finish(hosts)[0])
    assert len(losses(home / "broken")) < STEPS
    codes, said = finish(start(*[translator("broken")] * 2))
    assert codes == [0, 0] and "Resuming" in said[0], said
    chex.assert_trees_all_equal(*(zoo.load_variables(home / name) for name in ("broken", "unbroken")))

    hosts = start(*[translator("stopped")] * 2)
    wait_for(
        hosts, lambda: (home / "stopped/metrics.jsonl").exists() and (home / "stopped/metrics.jsonl").stat().st_size
    )
    hosts[1].terminate()
    codes, said = finish(hosts)
    assert codes == [-signal.SIGTERM] * 2 and "Saved step" in said[0], said
    assert len(losses(home / "stopped")) < STEPS
    train.fit("transformer", [home / "source", home / "target"], home / "stopped", devices=1, **SETTINGS)
    np.testing.assert_allclose(losses(home / "stopped"), losses(home / "one"), rtol=1e-3)


def words(corpus, out, *more):
    return ["skipgram", "--data", corpus, "--out", out, "--steps", 3, "--model.dim", 8, *more]


def test_word_vectors_on_two_hosts_into_a_bucket(start, home, gcs):  # noqa: F811
    corpus = gcs.put("corpus", "\n".join(topic_lines(200)).encode())
    codes, said = finish(start(*[words(corpus, f"{gcs.url}/run", "--mesh", "data=2,tensor=2")] * 2, devices=2))
    assert codes == [0, 0], said
    alone = train.fit("skipgram", topic_lines(200), steps=3, model={"dim": 8})
    np.testing.assert_allclose(zoo.load(f"{gcs.url}/run").vectors, alone.vectors, atol=1e-4)


def test_a_run_in_a_bucket_resumes_and_is_scored_and_reported(gcs, home):  # noqa: F811
    run, settings = f"{gcs.url}/runs/words", {"steps": 6, "log_every": 1, "model.dim": 8}
    with pytest.raises(Interruption):
        train.fit("skipgram", topic_lines(200), run, save_every=2, on_metrics=interrupt_at(5), **settings)
    resumed = train.fit("skipgram", topic_lines(200), run, **settings)
    np.testing.assert_array_equal(resumed.vectors, train.fit("skipgram", topic_lines(200), **settings).vectors)
    assert len(gcs.objects["runs/words/metrics.jsonl"].splitlines()) == 6
    assert any(name.startswith("runs/words/tensorboard/events") for name in gcs.objects)
    main(["eval", run, "--data", gcs.put("rated", b"a0 a1 9\na0 b1 1\n")])
    main(["report", run])
    assert b"rated: coverage" in gcs.objects["runs/words/report.html"]


# Runs several commands in one process, which saves starting one for each. The cluster's flags come last.
IN_TURN = """
import json, sys
from lexax.train.cli import main

for flags in json.loads(sys.argv[2]):
    try:
        main(["train", *map(str, flags), *sys.argv[3:]])
    except SystemExit as exit:
        print("exit status", status := exit.code, file=sys.stderr)
sys.exit(status)
"""


def test_one_hosts_mistake_is_told_on_all(start):
    mistakes = {
        "cannot read absent": words("absent", "mistaken"),
        "must have the same data and settings": words("target", "mistaken"),
        "--out must be shared": words("source", "elsewhere"),
    }
    commands = [words("source", "mistaken")] * len(mistakes), list(mistakes.values())
    codes, said = finish(start(*([json.dumps(each)] for each in commands), program=("-c", IN_TURN)))
    assert codes == [2, 2], said
    for text in said:
        *outputs, _ = text.split("exit status 2")
        assert all(message in output for message, output in zip(mistakes, outputs, strict=True)), said


def test_a_host_that_never_joins(start):
    (code,), (said,) = finish(start(words("source", "alone", "--join-seconds", 1)))
    assert code == 2 and "not every host joined" in said
