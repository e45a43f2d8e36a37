"""`loop`: the training loop for a Flax module of the user's own."""

import dataclasses
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count, islice
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import xxhash

from ..data.batching.shares import Share
from ..data.errors import UserError
from ..zoo.formats.checkpoints import load_variables
from .engine import runtime, trainer
from .engine.dense import Loss, dense_init, dense_step, mean_loss
from .engine.job import Batch, Job
from .engine.metrics_log import OnMetrics
from .fitting import folder_or_temporary
from .recipes.base import DenseOptions
from .recipes.settings import override


def loop(
    module: nn.Module,
    loss: Loss,
    batches: Callable[[int], Batch] | Iterable[Batch],
    *,
    optimizer: optax.GradientTransformation,
    out: str | os.PathLike | None = None,
    valid: Iterable[Batch] | None = None,
    on_metrics: OnMetrics | None = None,
    clip: float | None = None,
    average: float = 0.0,
    **options: Any,
) -> dict[str, Any]:
    """Train `module`, or resume the run in `out`, and return its variables: the best by `valid`, or else the last.

    Args:
        loss: `loss(model, batch, train) -> (sum, weight)`, where `model` is `module` bound to its variables and to a
            `dropout` stream. It also initializes the module.
        batches: A function from the step to a batch, or an iterable of batches, such as a `tf.data.Dataset`. An
            iterable may be endless, and is skipped forward on resume. Every array leads with the batch axis.
        valid: Batches to measure the loss on. They are held in memory.
        on_metrics: Called with each line of metrics.jsonl, as a dict.
        clip: The largest gradient norm.
        average: Keep a running mean of the weights over about this share of the steps, and return that.
        options: `steps` or `minutes`, `seed`, `accumulate`, `patience` and the other fields of `DenseOptions`.
    """
    started, settings = time.monotonic(), override(DenseOptions(), options)
    runtime.start(settings)
    if callable(batches) and not (settings.steps or settings.minutes or settings.epochs):
        raise UserError("a function gives batches without end; set steps or minutes")
    first, batches_from = _peek(batches)
    init = dense_init(module, loss, first, optimizer, averaged=bool(average))
    evaluate, held_out = mean_loss(module, loss, pad=False), [] if valid is None else list(_arrays(valid))
    fields = {field.name: getattr(module, field.name) for field in dataclasses.fields(module) if field.name != "parent"}
    plain = {name: value for name, value in fields.items() if isinstance(value, int | float | str)}
    job = Job(
        init,
        dense_step(module, loss, optimizer, clip=clip, average=average),
        lambda step, share: first,
        lambda start, share: (jax.tree.map(partial(_own_rows, share), batch) for batch in batches_from(start)),
        steps_per_epoch=getattr(batches, "steps_per_epoch", None),
        validate=(lambda variables: {"loss": evaluate(variables, held_out)}) if held_out else None,
        config={
            "recipe": type(module).__name__,
            "settings": {"seed": settings.seed, "clip": clip, "average": average, "module": plain},
            "experiment": {"loss": _source_digest(loss), "first batch": _batch_digest(first)},
        },
    )
    with folder_or_temporary(out) as folder:
        figures = trainer.train(job, settings, folder, on_metrics, started)
        return figures or jax.device_put(load_variables(folder))


def _source_digest(function: Any) -> str:
    try:
        text = inspect.getsource(getattr(function, "func", function))
    except (OSError, TypeError):  # It was typed at a prompt, or is an object.
        text = getattr(function, "__qualname__", type(function).__qualname__)
    return xxhash.xxh3_64_hexdigest("".join(text.split()).encode())


def _batch_digest(batch: Batch) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(batch)))


def _peek(batches: Callable[[int], Batch] | Iterable[Batch]) -> tuple[Batch, Callable[[int], Iterator[Batch]]]:
    """The first batch, and all of them from a given step on."""
    if callable(batches):
        return batches(0), lambda start: map(batches, count(start))
    stream = _arrays(batches)
    if (first := next(stream, None)) is None:
        raise UserError("there are no batches to train on")
    return first, lambda start: islice(chain([first], stream), start, None)


def _own_rows(share: Share, array: Any) -> Any:
    if share.total == 1 or not np.ndim(array):
        return array
    if len(array) % share.total:
        raise UserError(f"a batch of {len(array)} rows does not divide among {share.total} devices")
    return np.asarray(array)[share.rows(len(array))]


def _arrays(batches: Any) -> Iterator[Batch]:
    return batches.as_numpy_iterator() if hasattr(batches, "as_numpy_iterator") else iter(batches)
