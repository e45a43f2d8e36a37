"""`loop`: the training loop for your own Flax module and loss."""

import dataclasses
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from fnmatch import fnmatchcase
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import PyTree

from ..data.batching.batches import Batches as TokenBatches
from ..data.batching.shares import Share
from ..data.errors import UserError
from ..data.io.paths import as_path
from ..data.types import PathLike
from ..zoo.formats import run_folder
from ..zoo.formats.checkpoints import load_variables
from ..zoo.pipelines.placement import to_host
from .engine import fingerprint, runtime, trainer
from .engine.dense import (
    Frozen,
    LossOutput,
    LossWithMetrics,
    dense_init,
    dense_step,
    mean_metrics,
    named_sums,
    overlay,
    path_name,
)
from .engine.job import Batch, Job, Stream, Variables
from .engine.metrics_log import OnMetrics
from .fitting import folder_or_temporary
from .recipes.base import DenseOptions
from .recipes.settings import override, suggestion

# NNX is imported only for an NNX module, since some pairs of versions (flax 0.12.12, jax 0.12.2) cannot import it.
if TYPE_CHECKING:
    from flax import nnx

    from .engine.nnx_bridge import NNXBridge

log = logging.getLogger("lexax")

type Batches = Callable[[int], Batch] | Iterable[Batch]
type Freeze = str | Iterable[str] | Callable[[str], bool]


class RunOptions(TypedDict, total=False):
    """The fields of `DenseOptions`, which describes them."""

    epochs: int | None
    steps: int | None
    minutes: float | None
    seed: int
    device: Literal["cpu", "gpu", "tpu"] | None
    devices: int | None
    mesh: str | None
    cluster: str | None
    hosts: int | None
    host: int | None
    join_seconds: float
    dry_run: bool
    profile: bool
    log_every: int
    save_every: int | None
    eval_every: int | None
    patience: int | None
    accumulate: int | None
    remat: bool


class LoopOptions(RunOptions, total=False):
    out: PathLike | None
    valid: Iterable[Batch] | None
    on_metrics: OnMetrics | None
    clip: float | None
    average: float
    params: PyTree
    freeze: Freeze
    best_metric: str
    best_mode: Literal["min", "max"] | None
    steps_per_epoch: int | None


@overload
def loop[Model: nn.Module](
    module: Model,
    loss: Callable[[Model, Batch, bool], LossOutput],
    batches: Batches,
    *,
    optimizer: optax.GradientTransformation,
    **options: Unpack[LoopOptions],
) -> Variables: ...
@overload
def loop[Model: nnx.Module](
    module: Model,
    loss: Callable[[Model, Batch, bool], LossOutput],
    batches: Batches,
    *,
    optimizer: optax.GradientTransformation,
    **options: Unpack[LoopOptions],
) -> Model: ...
def loop(
    module: "nn.Module | nnx.Module",
    loss: LossWithMetrics,
    batches: Batches,
    *,
    optimizer: optax.GradientTransformation,
    out: PathLike | None = None,
    valid: Iterable[Batch] | None = None,
    on_metrics: OnMetrics | None = None,
    clip: float | None = None,
    average: float = 0.0,
    params: PyTree = None,
    freeze: Freeze = (),
    best_metric: str = "loss",
    best_mode: Literal["min", "max"] | None = None,
    steps_per_epoch: int | None = None,
    **options: Unpack[RunOptions],
) -> "Variables | nnx.Module":
    """Train `module`, or resume the run in `out`. The result is the best checkpoint by `valid`, or else the last.

    Returns a Linen module's variables. An NNX module is updated in place and returned. A dry run returns its estimates.

    Args:
        loss: `loss(model, batch, train)` returns `(sum, weight)` or `(sum, weight, metrics)`, where each metric is a
            sum or its own `(sum, weight)`. A Linen `model` is bound to its variables and to a `dropout` stream.
        batches: A pure function from the step to a batch, or an iterable of batches, such as a `tf.data.Dataset`. An
            iterable may be endless, and is skipped forward on resume. Every array leads with the batch axis.
        valid: Validation batches. They are held in memory.
        on_metrics: Called with each line of metrics.jsonl, as a dict.
        clip: The largest gradient norm.
        average: Keep a running mean of the weights over about this share of the steps, and return that.
        params: Initial parameters as a nested dict, whole or in part. Flax variables with batch statistics work too.
        freeze: Parameters that do not train: path prefixes, patterns like `*/bias`, or a function of the path.
        best_metric: The validation metric that picks the best checkpoint, and that `patience` watches.
        best_mode: Whether lower or higher is better. By default "min" for the loss, and "max" for other metrics.
        steps_per_epoch: For `epochs`, if the batches have no length.
        options: `steps`, `epochs` or `minutes`, `seed`, `mesh`, `accumulate` and the other fields of `DenseOptions`.
    """
    started, settings = time.monotonic(), override(DenseOptions(), options)
    if best_mode not in (None, "min", "max"):
        raise UserError(f"best_mode must be min or max, not {best_mode!r}")
    best_mode = best_mode or ("min" if best_metric == "loss" else "max")
    runtime.start(settings)
    first, source, steps_per_epoch = _batch_source(batches, settings, steps_per_epoch)
    held_out = [] if valid is None else list(_iterate(valid))

    if isinstance(module, nn.Module):
        bridge, linen = None, module
        fields = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
    else:
        bridge, fields = _bridge(module, loss, settings), {}
        linen, loss = bridge.holder, bridge.loss
    frozen, patterns = _frozen(freeze)
    init = dense_init(linen, loss, first, optimizer, bool(average), frozen)
    step = dense_step(linen, loss, optimizer, clip=clip, average=average, frozen=frozen)
    shapes = jax.eval_shape(init, jax.random.key(0))
    _check_frozen(shapes.params, frozen, patterns)
    if best_metric != "loss":
        _check_metric(best_metric, linen, loss, shapes.variables, held_out)
    given = None if params is None else _match(params, shapes.variables)
    pretrained = to_host(overlay(bridge.variables(), given) if bridge else given)

    plain = {name: value for name, value in fields.items() if isinstance(value, int | float | str)}
    defining = {"seed": settings.seed, "clip": clip, "average": average, "module": plain}
    config: dict[str, object] = {
        "recipe": type(module).__name__,
        "settings": defining | {"best_metric": best_metric, "best_mode": best_mode},
    }
    if out is not None and not settings.dry_run:
        config["fingerprint"] = {
            "environment": fingerprint.environment(),
            "step": fingerprint.step_digest(step, shapes, first),
            "first_batch": fingerprint.arrays_digest(first),
            "params": _initial_digest(pretrained, out, in_place=bridge is not None),
        }
    evaluate = mean_metrics(linen, loss, pad=False)
    job = Job(
        init,
        step,
        source,
        pretrained=pretrained,
        steps_per_epoch=steps_per_epoch,
        validate=(lambda variables: evaluate(variables, held_out)) if held_out else None,
        score=lambda metrics: metrics[best_metric] * (1 if best_mode == "max" else -1),
        config=config,
    )
    with folder_or_temporary(out) as folder:
        if estimates := trainer.train(job, settings, folder, on_metrics, started):
            return estimates
        variables = jax.device_put(load_variables(folder))
    if bridge is None:
        return variables
    bridge.update(variables)
    return bridge.module


def _bridge(module: "nnx.Module", loss: LossWithMetrics, settings: DenseOptions) -> "NNXBridge[nnx.Module]":
    if "flax.nnx" not in sys.modules or not isinstance(module, sys.modules["flax.nnx"].Module):
        raise UserError(f"module must be an instance of a Linen or NNX module, not {type(module).__name__}")
    if settings.remat:
        raise UserError("remat is for Linen modules; use nnx.remat inside an NNX module")
    from .engine.nnx_bridge import NNXBridge

    return NNXBridge(module, loss)


def _match(params: PyTree, variables: Variables) -> Variables:
    """`variables` with the user's array at each path that has one, and None elsewhere."""
    if not isinstance(params, Mapping) or not params:
        raise UserError("params must be a nested dict of arrays")
    by_collection = any(name in variables and name not in variables["params"] for name in params)
    given, wanted = _by_path(params if by_collection else {"params": params}), _by_path(variables)
    if unknown := [path for path in given if path not in wanted]:
        advice = suggestion(unknown[0], wanted) or f"; it has {_listed(wanted)}"
        raise UserError(f"params has {_listed(unknown)}, which the module lacks or the loss never uses{advice}")
    for path, array in given.items():
        if np.shape(array) != wanted[path].shape:
            fault = f"{path} has shape {np.shape(array)}, but the module needs {wanted[path].shape}"
            raise UserError(f"{fault}. Leave it out of params to start it fresh")
    others = _listed(path for path in wanted if path not in given)
    log.info(f"Loaded {len(given)} of {len(wanted)} arrays" + (others and f". These start fresh: {others}"))
    arrays = jax.tree.map(np.asarray, to_host(given))
    return jax.tree.map_with_path(lambda path, _: arrays.get(path_name(path)), variables)


def _frozen(freeze: Freeze) -> tuple[Frozen, list[str]]:
    """A predicate on paths, and the patterns that it was made from."""
    if callable(freeze):
        return freeze, []
    patterns = [freeze] if isinstance(freeze, str) else list(freeze) if isinstance(freeze, Iterable) else [freeze]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UserError(f"freeze must be a path, a list of paths or a function, not {freeze!r}")
    return (lambda path: any(_matches(path, pattern) for pattern in patterns)) if patterns else None, patterns


def _matches(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern.rstrip('/')}/*")


def _check_frozen(params: PyTree, frozen: Frozen, patterns: list[str]) -> None:
    if frozen is None:
        return
    paths = list(_by_path(params))
    for pattern in patterns:
        if not any(_matches(path, pattern) for path in paths):
            raise UserError(f"freeze has {pattern!r}, which matches no parameter; there are {_listed(paths)}")
    if not (total := sum(bool(frozen(path)) for path in paths)):
        raise UserError(f"freeze matches no parameter; there are {_listed(paths)}")
    if total == len(paths):
        raise UserError("freeze matches every parameter, so nothing would train")
    log.info(f"Froze {total} of {len(paths)} parameter arrays")


def _check_metric(name: str, module: nn.Module, loss: LossWithMetrics, shapes: Variables, valid: list[Batch]) -> None:
    if not valid:
        raise UserError("best_metric needs validation batches; pass valid")
    known = jax.eval_shape(lambda variables: named_sums(nn.apply(loss, module)(variables, valid[0], False)), shapes)
    if name not in known:
        raise UserError(f"best_metric is {name!r}, but the loss returns only {_listed(known)}")


def _initial_digest(pretrained: Variables | None, out: PathLike, in_place: bool) -> str:
    """An NNX module that this run has already updated counts as the module that the run started from."""
    digest, folder = fingerprint.arrays_digest(pretrained), as_path(out)
    if in_place and run_folder.is_run(folder) and run_folder.saved_steps(folder):
        recorded = run_folder.read_config(folder).get("fingerprint", {}).get("params", digest)
        if recorded != digest == fingerprint.arrays_digest(load_variables(folder)):
            return recorded
    return digest


def _by_path(tree: PyTree) -> dict[str, jax.Array]:
    return {path_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _batch_source(
    batches: Batches, settings: DenseOptions, steps_per_epoch: int | None
) -> tuple[Batch, Callable[[int, Share], Batch] | Stream, int | None]:
    """The first batch, the job's source of batches, and the steps in an epoch if they are known."""
    if steps_per_epoch is not None and steps_per_epoch < 1:
        raise UserError(f"steps_per_epoch must be positive, not {steps_per_epoch}")
    steps_per_epoch = steps_per_epoch or getattr(batches, "steps_per_epoch", None)
    if callable(batches):
        if not (settings.steps or settings.minutes or settings.epochs):
            raise UserError("a function gives batches without end; set steps or minutes, or epochs and steps_per_epoch")
        # Your function may not be thread-safe, so only lexax's own batches are built ahead by several threads.
        if isinstance(batches, TokenBatches):
            return batches(0), lambda step, share: _own_rows(share, batches(step)), steps_per_epoch
        in_order = Stream(lambda start, share: (_own_rows(share, batches(step)) for step in count(start)))
        return batches(0), in_order, steps_per_epoch
    if settings.epochs and not steps_per_epoch:
        steps_per_epoch = _length(batches)
    stream = chain.from_iterable(_iterate(batches) for _ in range(settings.epochs or 1))
    if (first := next(stream, None)) is None:
        raise UserError("there are no batches to train on")

    def read(start: int, share: Share) -> Iterator[Batch]:
        return (_own_rows(share, batch) for batch in islice(chain([first], stream), start, None))

    return first, Stream(read), steps_per_epoch


def _length(batches: Iterable[Batch]) -> int:
    if isinstance(batches, Iterator):
        raise UserError("an iterator can be read only once, so it has no epochs; give a list, or set steps")
    if hasattr(batches, "cardinality"):  # tf.data gives -1 for an endless dataset, and -2 if it does not know.
        if (known := int(batches.cardinality())) == -1:
            raise UserError("this dataset is endless, so it has no epochs; set steps or steps_per_epoch")
        if known >= 0:
            return known
    elif isinstance(batches, Sized):
        return len(batches)
    log.info("Counting the batches of one epoch. Set steps_per_epoch to skip this")
    return sum(1 for _ in batches)


def _own_rows(share: Share, batch: Batch) -> Batch:
    def select(array: np.ndarray) -> np.ndarray:
        if len(array) % share.total:
            raise UserError(f"a batch of {len(array)} rows does not divide among {share.total} devices")
        return np.asarray(array)[share.rows(len(array))]

    return batch if share.total == 1 else jax.tree.map(lambda array: select(array) if np.ndim(array) else array, batch)


def _iterate(batches: Iterable[Batch]) -> Iterator[Batch]:
    return batches.as_numpy_iterator() if hasattr(batches, "as_numpy_iterator") else iter(batches)
