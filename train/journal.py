"""Where a run's figures go: metrics.jsonl, TensorBoard, the progress bar and the user's callback."""

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from ..zoo.run_folder import METRICS, read_json_lines, write_whole

log = logging.getLogger("lexax")

OnMetrics = Callable[[dict[str, Any]], None]


class Journal:
    def __init__(self, folder: Path, start: int, total: int | None, unit: str, on_metrics: OnMetrics | None) -> None:
        path = folder / METRICS
        # Steps after the last checkpoint are about to be taken again.
        write_whole(path, "".join(f"{json.dumps(line)}\n" for line in read_json_lines(path) if line["step"] <= start))
        self._file = path.open("a", buffering=1)
        self._board = SummaryWriter(str(folder.resolve() / "tensorboard"), purge_step=start + 1)
        self._bar = tqdm(total=total, initial=start, unit="step", disable=None, dynamic_ncols=True)
        self._total, self._unit, self._on_metrics = total, unit, on_metrics
        self._count, self._since, self._last_said = 0.0, time.monotonic(), time.monotonic()

    def tick(self, count: float) -> None:
        self._count += count
        self._bar.update()

    def write(self, step: int, figures: dict[str, float], validation: dict[str, float]) -> None:
        now = time.monotonic()
        rate = {f"{self._unit}_per_second": self._count / max(now - self._since, 1e-9)}
        self._count, self._since = 0.0, now
        figures = figures | rate | {f"valid_{name}": value for name, value in validation.items()}
        self._file.write(json.dumps({"step": step} | figures) + "\n")
        for name, value in figures.items():
            self._board.add_scalar(name, value, step)
        self._bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
        # With no terminal there is no bar, and a log file gets a line now and then.
        if validation or (self._bar.disable and now - self._last_said > 30):
            shown = (f"{name} {value:.4g}" for name, value in figures.items() if name.startswith(("loss", "valid")))
            log.info(f"step {step:,}{f' of {self._total:,}' if self._total else ''}: {', '.join(shown)}")
            self._last_said = now
        if self._on_metrics:
            self._on_metrics({"step": step} | figures)

    def close(self) -> None:
        for output in self._bar, self._board, self._file:
            output.close()
