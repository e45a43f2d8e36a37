"""Where a GPU's time went, from the trace that `--profile` leaves in a run folder."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from jax.profiler import ProfileData


def busiest(run: Path, steps: int, top: int = 12) -> dict[str, Any]:
    """Milliseconds a step: in all kernels, and in the `top` kinds of kernel."""
    seconds, launches = Counter[str](), 0
    for plane in ProfileData.from_file(str(next(run.rglob("*.xplane.pb")))).planes:
        streams = [line for line in plane.lines if plane.name.startswith("/device") and "Stream" in line.name]
        for event in (event for line in streams for event in line.events):
            seconds[re.sub(r"[._]\d+$", "", event.name)[:70]] += event.duration_ns / 1e9
            launches += 1
    kinds = {name: round(1000 * taken / steps, 2) for name, taken in seconds.most_common(top)}
    return {"busy_ms": round(1000 * sum(seconds.values()) / steps, 2), "launches": launches // steps, "kernels": kinds}
