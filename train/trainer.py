"""The one training loop. It owns compiling, logging, validating, saving and resuming, and knows no model."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

import jax

from ..data.errors import UserError
from ..zoo import run_folder
from . import budget, heap, run, runtime
from .job import Batch, Job, Metrics, State
from .journal import Journal, OnMetrics
from .recipes.base import DenseOptions, Options
from .sharding import ShardedJob

log = logging.getLogger("lexax")

_SECONDS_BETWEEN_SAVES = 300


def train(job: Job, options: Options, out: Path, on_metrics: OnMetrics | None, started: float) -> None:
    """Run `job` in `out`, from that folder's latest checkpoint if it has one. `started` is when the budget began."""
    dense = options if isinstance(options, DenseOptions) else DenseOptions()
    sharded = ShardedJob(job, runtime.choose_devices(options), options.seed, dense.accumulate)
    log.info(f"Training on {len(sharded.devices)} x {sharded.devices[0].device_kind}")
    with run.claim(out) as checkpoints:
        saved, start = run.saved_config(out, job.config), checkpoints.latest_step
        batches = job.batches(start)

        def calibrate() -> int:
            nonlocal batches
            if not (sample := list(islice(batches, 8))):
                raise UserError("there are no batches to train on")
            batches = chain(sample, batches)
            return budget.steps_in_time(job, sharded, sample, options.minutes or 0, started, dense.eval_every)

        planned = budget.plan(job, options, saved and saved["budget"], calibrate)
        total = planned["steps"]
        if saved and start >= (total or math.inf):
            log.info(f"{out} has already finished its {start:,} steps; a larger budget would extend it")
            return
        if saved:
            log.info(f"Resuming {out} from step {start:,}")
        state = checkpoints.restore(sharded.abstract_state()) if saved else sharded.init()
        run_folder.write_config(out, (saved or job.config) | {"budget": planned})
        for name, text in ({} if saved else job.files).items():
            run_folder.write_whole(out / name, text)

        with closing(Journal(out, start, total, job.unit, on_metrics)) as journal, _deferred_signals() as signals:
            loop = _Loop(job, sharded, checkpoints, journal, options, dense, total)
            loop.run(sharded.with_total_steps(state, total or budget.MOST_STEPS), batches, signals)


class _Loop:
    def __init__(
        self,
        job: Job,
        sharded: ShardedJob,
        checkpoints: run.Checkpoints,
        journal: Journal,
        options: Options,
        dense: DenseOptions,
        total: int | None,
    ) -> None:
        self.job, self.sharded, self.checkpoints, self.journal = job, sharded, checkpoints, journal
        self.options, self.total, self.patience = options, total, dense.patience
        self.eval_every = budget.validation_interval(dense.eval_every, total)
        self.standing = checkpoints.standing()

    def run(self, state: State, batches: Iterator[Batch], signals: list[int]) -> None:
        step, saved_at = self.checkpoints.latest_step, time.monotonic()
        batch = next(batches, None)
        if batch is None and not step:
            raise UserError("there are no batches to train on")
        unread: tuple[int, Metrics] | None = None
        sweep = heap.Sweeper()
        while batch is not None and not self.out_of_patience(step):
            state, metrics = self.sharded.step(state, batch)
            step += 1
            batch = None if step == self.total else next(batches, None)
            # Metrics are read a step late, so that the device always has work.
            if unread:
                self.record(*unread)
            unread = step, metrics
            sweep()

            stopping = bool(signals)
            validating = self.job.validate is not None and (batch is None or step % self.eval_every == 0)
            due = (
                step % (self.options.save_every or math.inf) == 0
                or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES
            )
            if validating or due or stopping or batch is None:
                unread = None
                self.record(step, metrics, state if validating else None, last=batch is None)
                self.checkpoints.save(step, state, self.standing)
                saved_at = time.monotonic()
            if stopping:
                log.info(f"Saved step {step:,}. Train into the same folder to go on")
                return
        if batch is not None:
            log.info(
                f"Stopped early at step {step:,}: the best score is still that of step {self.standing.best_step:,}"
            )

    def record(self, step: int, metrics: Metrics, to_validate: State | None = None, last: bool = False) -> None:
        figures = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if not math.isfinite(figures["loss"]):
            raise self.checkpoints.diverged(step, "the loss")
        self.journal.tick(figures.pop("count"))
        validation = {}
        self.standing = run.Standing(best_score=self.standing.best_score, best_step=self.standing.best_step)
        if to_validate is not None and self.job.validate:
            validation = self.job.validate(self.sharded.variables(to_validate))
            score = self.job.score(validation)
            if not math.isfinite(score):
                raise self.checkpoints.diverged(step, "the validation score")
            improved = score > self.standing.best_score
            self.standing = run.Standing(score, score, step) if improved else self.standing._replace(score=score)
        if validation or last or step == 1 or step % self.options.log_every == 0:
            self.journal.write(step, figures, validation)

    def out_of_patience(self, step: int) -> bool:
        if not (self.patience and self.standing.best_step):
            return False
        return step // self.eval_every - self.standing.best_step // self.eval_every >= self.patience


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back a first Ctrl-C or SIGTERM until the block ends, so that the loop can save. Gives those received."""
    received: list[int] = []
    watched = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {
        number: handler for number in watched if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def hold(number: int, _frame: object) -> None:
        received.append(number)
        restore()

    for number in previous:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
