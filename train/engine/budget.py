"""From epochs, steps or minutes to the number of steps that a run takes."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence
from itertools import cycle

import jax

from ...data.errors import UserError
from ...data.types import Json
from ..distributed import cluster
from ..recipes.base import DenseOptions, Options
from .job import Batch, Job
from .sharded_job import ShardedJob
from .storage.checkpoints import Checkpoints

log = logging.getLogger("lexax")

MOST_STEPS = 2**31 - 1
SECONDS_BETWEEN_SAVES = 300
_MARGIN = 0.9  # for building batches, and for changes in speed


def plan(job: Job, options: Options, saved: dict[str, Json] | None, calibrate: Callable[[], int]) -> dict[str, Json]:
    """The `budget` entry of config.json. `saved` is that of the run being resumed, which may grow but not shrink."""
    if saved and not (options.epochs or options.steps) and options.minutes in (None, saved["minutes"]):
        return saved
    if options.minutes and saved and saved["minutes"]:
        if options.minutes < saved["minutes"]:
            raise UserError(f"minutes was {saved['minutes']}, not {options.minutes}: a run's budget can only grow")
        steps: int | None = max(calibrate(), saved["steps"])
    elif options.minutes:
        steps = calibrate()
    elif options.epochs:
        if job.steps_per_epoch is None:
            raise UserError("these batches have no epochs; give steps, minutes or steps_per_epoch")
        steps = options.epochs * job.steps_per_epoch
    else:
        steps = options.steps or job.default_steps

    if steps and steps > MOST_STEPS:
        raise UserError(f"the budget comes to {steps:,} steps, and the most is {MOST_STEPS:,}")
    if saved and saved["steps"] and steps:
        if steps < saved["steps"]:
            raise UserError(f"the budget was {saved['steps']:,} steps, not {steps:,}: it can only grow")
        if steps > saved["steps"]:
            log.info(f"Extending the run from {saved['steps']:,} to {steps:,} steps, with a new schedule")
    return {"steps": steps, "minutes": options.minutes}


def validation_interval(eval_every: int | None, total_steps: int | None) -> int:
    return eval_every or min(max(-(-(total_steps or MOST_STEPS) // 8), 100), 2000)


def steps_in_time(
    job: Job, sharded: ShardedJob, checkpoints: Checkpoints, sample: Sequence[Batch], options: Options, started: float
) -> int:
    """Time a few steps, a validation and a save, on a state that is then thrown away.

    Time since `started` counts against the budget.
    """
    minutes, eval_every = options.minutes or 0, options.eval_every if isinstance(options, DenseOptions) else None
    state = sharded.with_total_steps(sharded.init(), MOST_STEPS)

    def time_step(batch: Batch) -> float:
        nonlocal state
        before = time.monotonic()
        state, _ = jax.block_until_ready(sharded.step(state, batch))
        return time.monotonic() - before

    def time_validation() -> float:
        before = time.monotonic()
        if job.validate:
            job.validate(sharded.variables(state))
        return time.monotonic() - before

    # The first call with each shape compiles it.
    for batch in {str(jax.tree.map(jax.numpy.shape, batch)): batch for batch in sample}.values():
        time_step(batch)
    time_validation()
    times: list[float] = []
    for batch in cycle(sample):
        times.append(time_step(batch))
        if len(times) >= 3 and any(cluster.exchange(sum(times) > min(minutes * 0.6, 15))):
            break
    per_step, validation = statistics.median(times), time_validation()
    blocked, saving = checkpoints.time_save(state)

    # The last save is waited for. However long the start took, a tiny budget still gets some training.
    seconds = max(60 * minutes * _MARGIN - (time.monotonic() - started) - saving, 15 * minutes)
    between_validations = validation_interval(eval_every, int(seconds / per_step)) if job.validate else math.inf
    between_saves = min(between_validations, options.save_every or math.inf, SECONDS_BETWEEN_SAVES / per_step)
    # On a CPU, a save competes with training. An accelerator waits only for the copy, and for an unfinished save.
    lost = saving if jax.default_backend() == "cpu" else max(blocked, saving - between_saves * per_step)
    steps = int(seconds / (per_step + validation / between_validations + lost / between_saves)) or 1
    steps = min(cluster.exchange(steps))
    log.info(f"A step takes {per_step:.3g} s, so {minutes:g} minutes allow {steps:,} steps")
    return steps
