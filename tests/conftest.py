import gc
import inspect
import io
import json
import logging
import os
import subprocess
import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

os.environ["NO_GCE_CHECK"] = "true"
# A test that misses the fake bucket then fails on a closed local port, and never calls the cloud.
os.environ |= dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], "http://127.0.0.1:9")
os.environ |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], "127.0.0.1:9")

import jax

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")

# Most of the suite's time would go to optimizing tiny programs. The examples and the demo run without these flags.
QUICK_TO_COMPILE = "--xla_cpu_parallel_codegen_split_count=1"
if not find_spec("jax_plugins"):
    os.environ.setdefault("XLA_FLAGS", QUICK_TO_COMPILE)


# These start first, so that no worker is left with one of them at the end.
SLOWEST_FILES = "conformance", "gpu_tools", "hosts", "project", "captioning", "crashes", "meshes", "lowering", "docs"


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Workers share it, so that each program is compiled once."""
    base = tmp_path_factory.getbasetemp()
    os.environ["LEXAX_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session", autouse=True)
def collect_garbage_rarely():
    """Traces pile up, and Python would spend a tenth of the suite's time searching them for cycles."""
    gc.set_threshold(100_000)


@pytest.fixture(scope="module", autouse=True)
def optimize_only_what_runs_long(request):
    runs_long = request.path.stem in ("test_word_vectors", "test_documents_and_sentences", "test_fit")
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu" and not runs_long)


@pytest.fixture
def messages(caplog, monkeypatch):
    """What lexax says, as `messages.text`."""
    log = logging.getLogger("lexax")
    log.addHandler(caplog.handler)
    monkeypatch.setattr(log, "propagate", False)  # Or the root logger would record each message again.
    caplog.set_level(logging.INFO, "lexax")
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def missing():
    """Skips a test for want of something outside the repository, or in CI fails it."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared_data(missing):
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def peers_python(missing):
    python = Path(__file__).parents[1] / ".venv-peers/bin/python"
    return python if python.exists() else missing("the peers are not installed: make peers")


@pytest.fixture(scope="session")
def in_peers(peers_python):
    """Calls a function in the peers' environment. It does its own imports, and its arguments and result are JSON."""

    def call(function, *arguments):
        result = f"{function.__name__}(*json.load(sys.stdin))"
        source = textwrap.dedent(inspect.getsource(function))
        code = f"import json, sys\n{source}\njson.dump({result}, sys.stdout, default=lambda array: array.tolist())"
        given = json.dumps(arguments, default=str)
        return json.loads(subprocess.check_output([peers_python, "-c", code], input=given, text=True))

    return call


@pytest.fixture(scope="session")
def transformers(peers_python, tmp_path_factory):
    """Runs jobs of a script in benchmarks/peers in the peers' environment, and gives each one's arrays."""

    def run(jobs, name="hf_outputs.py"):
        script = Path(__file__).parents[1] / "benchmarks/peers" / name
        folder = tmp_path_factory.mktemp("transformers")
        jobs = [job | {"out": str(folder / f"{index}.npz")} for index, job in enumerate(jobs)]
        subprocess.run([peers_python, script, json.dumps(jobs)], check=True)
        return [dict(np.load(job["out"])) for job in jobs]

    return run


@pytest.fixture(scope="session")
def translator_run(tmp_path_factory):
    """A run folder whose model reverses words."""
    from toys import TINY_TRANSLATOR, reversal_pairs

    from lexax import train

    folder = tmp_path_factory.mktemp("runs") / "reverse"
    train.fit("transformer", reversal_pairs(1500), folder, steps=400, eval_every=200, **TINY_TRANSLATOR)
    return folder


@pytest.fixture(scope="session")
def vectors_run(tmp_path_factory):
    from toys import topic_lines

    from lexax import train

    folder = tmp_path_factory.mktemp("runs") / "topics"
    train.fit("skipgram", topic_lines(2000), folder, epochs=10, model={"dim": 16})
    return folder


@pytest.fixture
def lexax(capsys, monkeypatch):
    """Runs the command line in this process, and gives the lines that it prints."""
    from lexax.train.cli import main

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out.split("\n")[:-1]

    return run
