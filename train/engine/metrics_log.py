"""Where a run's metrics go: metrics.jsonl, TensorBoard, the progress bar and the user's callback."""

import json
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import jax
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from ...data.io.paths import is_remote
from ...zoo.formats.run_folder import METRICS, read_json_lines, write_json_lines

log = logging.getLogger("lexax")

OnMetrics = Callable[[dict[str, float]], None]


class NullLogger:
    """The logger of every host but the first."""

    def tick(self, count: float, flops: float) -> None: ...
    def write(self, step: int, metrics: dict[str, float], validation: dict[str, float]) -> None: ...
    def trace(self, on: bool) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class MetricsLogger(NullLogger):
    def __init__(
        self, folder: Path, start: int, total: int | None, unit: str, peak_flops: float, on_metrics: OnMetrics | None
    ) -> None:
        self._open, self._folder, self._tracing = ExitStack(), folder, False
        # Nothing can be appended to a file in a bucket, so it is written here and copied there.
        self._local = Path(self._open.enter_context(tempfile.TemporaryDirectory())) if is_remote(folder) else folder
        # Steps after the last checkpoint are about to be taken again.
        kept = [line for line in read_json_lines(folder / METRICS) if line["step"] <= start]
        write_json_lines(self._local / METRICS, kept)
        self._events = str(self._local.resolve() / "tensorboard")
        self._board = self._open.enter_context(closing(SummaryWriter(self._events, purge_step=start + 1)))
        self._bar = self._open.enter_context(
            tqdm(total=total, initial=start, unit="step", disable=None, dynamic_ncols=True)
        )
        self._total, self._unit, self._peak, self._on_metrics = total, unit, peak_flops, on_metrics
        self._count, self._flops, self._since, self._last_logged = 0.0, 0.0, time.monotonic(), time.monotonic()
        self._copied: dict[Path, int] = {}

    def tick(self, count: float, flops: float) -> None:
        self._count, self._flops = self._count + count, self._flops + flops
        self._bar.update()

    def write(self, step: int, metrics: dict[str, float], validation: dict[str, float]) -> None:
        now = time.monotonic()
        seconds = max(now - self._since, 1e-9)
        rates = {f"{self._unit}_per_second": self._count / seconds, "peak_share": self._flops / seconds / self._peak}
        self._count, self._flops, self._since = 0.0, 0.0, now
        metrics = metrics | rates | {f"valid_{name}": value for name, value in validation.items()}
        with (self._local / METRICS).open("a") as file:  # A synced folder may upload only what has been closed.
            print(json.dumps({"step": step} | metrics), file=file)
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        self._bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
        # With no terminal there is no bar, and a log file gets a line now and then.
        if validation or (self._bar.disable and now - self._last_logged > 30):
            shown = [f"{name} {value:.4g}" for name, value in metrics.items() if name.startswith(("loss", "valid"))]
            speed = f"{rates[f'{self._unit}_per_second']:,.0f} {self._unit}/s, {rates['peak_share']:.0%} of peak"
            of_total = f" of {self._total:,}" if self._total else ""
            log.info(f"step {step:,}{of_total}: {', '.join(shown if validation else [*shown, speed])}")
            self._last_logged = now
        if self._on_metrics:
            self._on_metrics({"step": step} | metrics)

    def trace(self, on: bool) -> None:
        """Start or stop JAX's profiler."""
        if on and not self._tracing:
            jax.profiler.start_trace(self._events, create_perfetto_trace=True)
        elif self._tracing and not on:
            jax.profiler.stop_trace()
            log.info(f"Wrote a trace under {self._folder / 'tensorboard' / 'plugins' / 'profile'}")
        self._tracing = on

    def flush(self) -> None:
        if self._local == self._folder:
            return
        self._board.flush()
        for file in filter(os.path.isfile, self._local.rglob("*")):
            if self._copied.get(file) != (size := file.stat().st_size):
                (self._folder / file.relative_to(self._local)).write_bytes(file.read_bytes())
                self._copied[file] = size

    def close(self) -> None:
        with self._open:
            self.trace(False)
            self.flush()
