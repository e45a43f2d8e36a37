"""All that we want to know from a real GPU, in parts of under 9 minutes that need no network and no TensorFlow.

Each check is a process of its own, with a time limit. Every JSON line that it prints goes into OUT/PART.json at once,
so a failure loses only what was still to come. This file needs nothing but Python.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PACK = ROOT / ".gpu-trial"
PART_SECONDS = 520


class Check(NamedTuple):
    seconds: int
    """The least that it is allowed. It also gets what earlier checks have left over."""
    script: str
    """`lexax` for checks.py, or `peer` for PyTorch's side."""
    arguments: str


# In order of worth.
PARTS = {
    "conformance": {
        "kernels": Check(170, "lexax", "tests kernels"),
        "transformers and words": Check(200, "lexax", "tests main"),
        "other recipes": Check(150, "lexax", "tests others"),
    },
    "steps": {
        "gpt2-small": Check(90, "lexax", "steps gpt2-small"),
        "bert-base": Check(90, "lexax", "steps bert-base"),
        "gpt2-small, torch.compile": Check(170, "peer", "steps gpt2-small"),
        "bert-base, torch.compile": Check(170, "peer", "steps bert-base"),
    },
    "words": {
        "skipgram": Check(260, "lexax", "words 100"),
        "skipgram, 300 dimensions": Check(260, "lexax", "words 300"),
    },
    "translation": {"Multi30k en-de": Check(520, "lexax", "translation")},
    "generation": {
        "gpt2-small": Check(200, "lexax", "generation"),
        "transformers": Check(120, "peer", "generation dynamic"),
        "transformers, compiled": Check(200, "peer", "generation static"),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/gpu-trial")
    parser.add_argument("--data", type=Path, default=PACK / "data", help="as `make gpu-pack` writes it")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with torch and transformers")
    parser.add_argument("--rehearse", action="store_true", help="at a tiny size, on any device")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"data": str(options.data.resolve()), "scratch": scratch, "tiny": options.rehearse}
        scripts = {
            "lexax": ([sys.executable, ROOT / "benchmarks/gpu/checks.py"], lexax_environment(Path(scratch))),
            "peer": ([options.peer_python, ROOT / "benchmarks/peers/torch_large.py"], dict(os.environ)),
        }
        passed = [run_part(name, scripts, settings, options.out) for name in options.parts or PARTS]
    sys.exit(not all(passed))


def lexax_environment(scratch: Path) -> dict[str, str]:
    """Where lexax is not installed, this checkout and the packed wheels stand in."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    environment.setdefault("LEXAX_CACHE", str(scratch / "cache"))
    if find_spec("lexax"):
        return environment
    (site := scratch / "site").joinpath("lexax").mkdir(parents=True)
    for part in "data", "zoo", "train":
        (site / "lexax" / part).symlink_to(ROOT / part)
    if wheels := list(PACK.glob("wheels/*.whl")):
        install = "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site
        subprocess.run([sys.executable, *install, *wheels], check=True)
    return environment | {"PYTHONPATH": os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])}


def run_part(part: str, scripts: dict[str, Any], settings: dict[str, Any], out: Path) -> bool:
    results: dict[str, dict[str, Any]] = {}
    started, reserved = time.monotonic(), sum(check.seconds for check in PARTS[part].values())
    for name, check in PARTS[part].items():
        reserved -= check.seconds
        seconds = PART_SECONDS - reserved - (time.monotonic() - started)
        command, environment = scripts[check.script]
        command = [*command, json.dumps(settings | {"seconds": seconds}), *check.arguments.split()]
        for figures in run_check(command, environment, seconds):
            results.setdefault(name, {}).update(figures)
            (out / f"{part}.json").write_text(json.dumps(results, indent=2) + "\n")
            print(f"{part}, {name}: {json.dumps(figures)}", flush=True)
    return all(result["status"] == "passed" for result in results.values())


def run_check(command: list[Any], environment: dict[str, str], seconds: float) -> Any:
    """Yields its figures as they come, and then how it ended."""
    yield {"status": "running"}
    started = time.monotonic()
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True, process_group=0
        ) as process,
    ):

        def end() -> None:
            with suppress(ProcessLookupError):  # With the processes that it started, which may hold the GPU.
                os.killpg(process.pid, signal.SIGKILL)

        (timer := threading.Timer(seconds, end)).start()
        try:
            yield from (json.loads(line) for line in process.stdout if line.startswith('{"'))
            process.wait()
        finally:
            timer.cancel()
            end()
        taken = time.monotonic() - started
        status = "passed" if process.returncode == 0 else "timed out" if taken >= seconds else "failed"
        errors.seek(0)
        yield {"status": status, "seconds": round(taken, 1)} | (
            {"log": errors.read()[-3000:]} if process.returncode else {}
        )


if __name__ == "__main__":
    main()
