"""Running one side of a benchmark as a process, and measuring all of it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]


class Finished(NamedTuple):
    output: str
    seconds: float
    gigabytes: float

    @property
    def cost(self) -> Row:
        return {"seconds": self.seconds, "peak GB": self.gigabytes}


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path
    peer_python: Path
    minutes: float

    def lexax(self, *arguments: object) -> Finished:
        return self.python("-m", "lexax.train", *arguments)

    def python(self, *arguments: object) -> Finished:
        with tempfile.TemporaryDirectory() as cache:
            return _measure([sys.executable, *arguments], os.environ | {"LEXAX_CACHE": cache})

    def has_peer(self, package: str) -> bool:
        return subprocess.run([self.peer_python, "-c", f"import {package}"], capture_output=True).returncode == 0

    def peer(self, script: str, *arguments: object) -> Finished:
        # Settings that hold OpenBLAS to an older processor would slow a peer.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        return _measure([self.peer_python, Path(__file__).parent / "peers" / script, *arguments], environment)

    def device(self) -> str:
        return self.python("-c", "import jax; print(jax.device_count(), 'x', jax.devices()[0].device_kind)").output


def read_metrics(run: Path) -> list[Row]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def _measure(command: list[object], environment: dict[str, str]) -> Finished:
    start = time.perf_counter()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True, env=environment) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Finished(output.strip(), time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)
