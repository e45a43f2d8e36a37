"""The one training loop. It owns compiling, logging, validating, saving and resuming, and knows no model."""

import logging
import math
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path

import jax
import numpy as np

from ...data.errors import UserError
from ...zoo.formats import run_folder
from ..distributed import cluster, compilation_cache, meshes
from ..recipes.base import DenseOptions, Options
from . import budget, costs, heap
from .job import Batch, Calibrated, Job, Metrics, State
from .metrics_log import MetricsLogger, NullLogger, OnMetrics
from .sharded_job import ShardedJob
from .storage import claims
from .storage.checkpoints import Checkpoints, Progress

log = logging.getLogger("lexax")

_TRACED_STEPS = 3, 8  # from, and up to


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        advice = "Make the model or the batch smaller; --dry-run gives their size"
        raise UserError(f"out of memory: {str(error).partition(chr(10))[0][:200]}. {advice}") from error


@_explaining_out_of_memory()
def train(
    job: Job, options: Options, out: Path, on_metrics: OnMetrics | None, started: float
) -> dict[str, str | float] | None:
    """Run `job` in `out`, from that folder's latest checkpoint if it has one. `started` is when the budget began.

    A dry run returns its estimates.
    """
    dense, sharded = options if isinstance(options, DenseOptions) else DenseOptions(), ShardedJob(job, options)
    if options.dry_run:
        return costs.estimate(sharded, next(job.batches(0, sharded.share)))
    log.info(f"Training on {meshes.describe(sharded.mesh)}")
    with claims.claim(out, job.config, job.sources) as (saved, checkpoints):
        compilation_cache.share()
        state = checkpoints.restore(sharded.abstract_state().without_base()) if saved else None
        # A peak may have to be timed, so it comes before the threads that build batches.
        start, peak = checkpoints.latest_step, costs.peak_flops(sharded.mesh.devices.ravel())
        batches = job.batches(start, sharded.share)

        def calibrate() -> int:
            nonlocal batches
            if not (sample := list(islice(batches, 8))):
                raise UserError("there are no batches to train on")
            batches = chain(sample, batches)
            return budget.steps_in_time(job, sharded, checkpoints, sample, options, started)

        planned = budget.plan(job, options, saved and saved["budget"], calibrate)
        total = planned["steps"]
        if saved and start >= (total or math.inf):
            log.info(f"{out} has already finished its {start:,} steps; a larger budget would extend it")
            return None
        if saved:
            log.info(f"Resuming {out} from step {start:,}")
        state = sharded.with_base(state) if state else sharded.init()
        state = sharded.with_total_steps(state, total or budget.MOST_STEPS)
        logger = NullLogger()
        with cluster.together():
            if cluster.is_first():
                # The fingerprint is renewed, so that a run from other libraries can be checked from now on.
                renewed = {name: value for name, value in job.config.items() if name == "fingerprint"}
                run_folder.write_config(out, (saved or job.config) | renewed | {"budget": planned})
                for name, text in ({} if saved else job.files).items():
                    run_folder.write_whole(out / name, text)
                logger = MetricsLogger(out, start, total, job.unit, peak, on_metrics)
        with _deferred_signals() as signals, closing(logger), cluster.explaining_lost_hosts():
            _Loop(job, sharded, checkpoints, logger, options, dense, total).run(state, batches, signals)
    return None


class _Loop:
    def __init__(
        self,
        job: Job,
        sharded: ShardedJob,
        checkpoints: Checkpoints,
        logger: NullLogger,
        options: Options,
        dense: DenseOptions,
        total: int | None,
    ) -> None:
        self.job, self.sharded, self.checkpoints, self.logger = job, sharded, checkpoints, logger
        self.options, self.total, self.patience = options, total, dense.patience
        self.eval_every = budget.validation_interval(dense.eval_every, total)
        self.progress = checkpoints.progress()
        self.known_flops: dict[tuple[tuple[int, ...], ...], int] = {}

    def run(self, state: State, batches: Iterator[Batch], signals: list[int]) -> None:
        step, save_by = self.checkpoints.latest_step, time.monotonic() + budget.SECONDS_BETWEEN_SAVES
        batch = next(batches, None)
        if batch is None and not step:
            raise UserError("there are no batches to train on")
        pending: tuple[int, Metrics, int] | None = None
        first, trim_heap = step, heap.HeapTrimmer(jax.default_backend() == "cpu")
        flags: tuple[bool, ...] | jax.Array = False, False
        while batch is not None and not self.out_of_patience(step):
            if self.options.profile and step - first in _TRACED_STEPS:
                jax.block_until_ready(state)
                self.logger.trace(step - first == _TRACED_STEPS[0])
            flops = self.flops(batch)
            state, metrics = self.sharded.step(state, batch)
            step += 1
            batch = None if step == self.total else next(batches, None)
            # Metrics, and the flags of other hosts, are read a step late, so that the device always has work.
            if pending:
                self.record(*pending)
            pending = step, metrics, flops
            trim_heap()
            earlier, flags = flags, cluster.any_host(self.sharded.mesh, bool(signals), time.monotonic() > save_by)
            stopping, overdue = np.asarray(earlier if jax.process_count() > 1 else flags)

            validating = self.job.validate is not None and (batch is None or step % self.eval_every == 0)
            if validating or overdue or stopping or batch is None or step % (self.options.save_every or math.inf) == 0:
                self.record(*pending, state if validating else None, last=batch is None)
                if self.checkpoints.latest_step == first or batch is None:
                    compilation_cache.share()
                self.checkpoints.check_lease()
                self.logger.flush()
                self.checkpoints.save(step, state, self.progress)
                pending, flags, save_by = None, (False, False), time.monotonic() + budget.SECONDS_BETWEEN_SAVES
            if stopping:
                self.checkpoints.wait()
                log.info(f"Saved step {step:,}. Train into the same folder to go on")
                signals.append(signal.SIGTERM)  # It may have come to another host alone.
                cluster.leave()
                return
        if batch is None and step < (self.total or 0):
            log.warning(f"The batches ran out at step {step:,} of {self.total:,}. Set epochs, or give a function")
        if batch is not None:
            log.info(
                f"Stopped early at step {step:,}: the best score is still that of step {self.progress.best_step:,}"
            )

    def flops(self, batch: Batch) -> int:
        if (shapes := tuple(map(np.shape, jax.tree.leaves(batch)))) not in self.known_flops:
            self.known_flops[shapes] = costs.step_flops(self.sharded, batch)
        return self.known_flops[shapes]

    def record(
        self, step: int, metrics: Metrics, flops: int, to_validate: State | None = None, last: bool = False
    ) -> None:
        values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if not math.isfinite(values["loss"]):
            raise self.checkpoints.diverged(step, "the loss")
        self.logger.tick(values.pop("count"), flops)
        validation: dict[str, float] = {}
        self.progress = self.progress._replace(score=Progress().score, loss=values["loss"])
        if to_validate is not None and self.job.validate:
            found = self.job.validate(self.sharded.variables(to_validate))
            validation, calibration = cluster.exchange(found if isinstance(found, Calibrated) else (found, None))[0]
            score = self.job.score(validation)
            if not math.isfinite(score):
                raise self.checkpoints.diverged(step, "the validation score")
            self.progress = self.progress._replace(score=score, calibration=calibration)
            if score > self.progress.best_score:
                self.progress = self.progress._replace(best_score=score, best_step=step)
        if validation or last or step == 1 or step % self.options.log_every == 0:
            self.logger.write(step, values, validation)

    def out_of_patience(self, step: int) -> bool:
        if not (self.patience and self.progress.best_step):
            return False
        return step // self.eval_every - self.progress.best_step // self.eval_every >= self.patience


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back a first Ctrl-C or SIGTERM until the block ends, so that the loop can save. Yields those received."""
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
