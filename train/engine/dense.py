"""The step of any model that trains with a loss and an optax optimizer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray, PyTree

from ...data.errors import UserError
from ...zoo.kernels.devices import row_parts, split_rows
from ...zoo.kernels.dropout import in_microbatch
from ...zoo.layers.basic import WHOLE_BATCH
from ...zoo.pipelines.placement import shard_batch, to_host
from ..distributed import meshes
from ..optim.optimizers import Schedule
from .job import Batch, Init, Metrics, State, Step, Variables

type LossOutput = (
    tuple[ArrayLike, ArrayLike] | tuple[ArrayLike, ArrayLike, Mapping[str, ArrayLike | tuple[ArrayLike, ArrayLike]]]
)
"""`(sum, weight)`, and perhaps metrics: each a sum over the same weight, or its own `(sum, weight)`."""
type Loss = Callable[[Any, Batch, bool], tuple[Any, Any]]
"""`(bound module, batch, train) -> (sum, weight)`. Unlike means, sums add up over microbatches and devices."""
type LossWithMetrics = Callable[[Any, Batch, bool], LossOutput]
type Frozen = Callable[[str], bool] | None
"""Tells from its path, such as `encoder/embedding`, whether a parameter is frozen."""
type _Sums = dict[str, tuple[Array, Array]]

MICROBATCHES = "microbatches"
"""The entry of a batch that tells a loss over the whole batch how many parts to work in."""
_RESERVED = {"loss", "count", "step", "gradient_norm", "learning_rate", "peak_share", "examples_per_second"}
_SMALL = 2**18  # numbers, for which a kernel launch takes longer than the arithmetic


def dense_init(
    module: nn.Module,
    loss: LossWithMetrics,
    batch: Batch,
    optimizer: optax.GradientTransformation,
    averaged: bool,
    frozen: Frozen = None,
) -> Init:
    def init(key: PRNGKeyArray, pretrained: Variables | None = None) -> State:
        collections = overlay(dict(nn.init(loss, module)(key, batch, False)), pretrained)
        params = collections.pop("params")
        return State(params, collections, optimizer.init(trainable(params, frozen)), params if averaged else None)

    return init


def dense_step(
    module: nn.Module,
    loss: LossWithMetrics,
    optimizer: optax.GradientTransformation,
    *,
    schedule: Schedule | None = None,
    clip: float | None = None,
    average: float = 0.0,
    frozen: Frozen = None,
    whole_batch: bool = False,
) -> Step:
    """`schedule` scales the optimizer's updates. The weights' running mean spans `average` of the steps so far.

    The step takes a fourth argument, the number of microbatches. With `whole_batch`, the loss makes them itself.
    """

    def gradients_of(
        params: PyTree, collections: Variables, batch: Batch, keys: dict[str, PRNGKeyArray]
    ) -> tuple[Variables, tuple[_Sums, PyTree]]:
        def summed_loss(trained: PyTree) -> tuple[Array, tuple[_Sums, Variables]]:
            apply = nn.apply(loss, module, mutable=list(collections))
            whole = scale_together(1.0, overlay(params, trained))  # So that the layers' casts share kernels too.
            output, updated = apply(meshes.step_variables(whole) | collections, batch, True, rngs=keys)
            sums = named_sums(output)
            return sums["loss"][0], (sums, dict(updated))

        gradients, (sums, updated) = jax.grad(summed_loss, has_aux=True)(trainable(params, frozen))
        return updated, (sums, gradients)

    def accumulate(state: State, batch: Batch, key: PRNGKeyArray, count: int) -> tuple[Variables, tuple[_Sums, PyTree]]:
        def add(carry: tuple[Variables, PyTree], microbatch: PyTree) -> tuple[tuple[Variables, PyTree], _Sums]:
            (collections, total), (index, rows, own_key) = carry, microbatch
            with in_microbatch(index, count):
                keys = {"dropout": own_key, WHOLE_BATCH: key}
                collections, (sums, gradients) = gradients_of(state.params, collections, rows, keys)
            return (collections, jax.tree.map(jnp.add, total, gradients)), sums

        parts = row_parts(jax.sharding.get_abstract_mesh())
        split = jax.tree.map(lambda rows: split_rows(rows, count, parts), batch)
        zeros = jax.tree.map(jnp.zeros_like, trainable(state.params, frozen))
        microbatches = jnp.arange(count), split, jax.random.split(key, count)
        (collections, gradients), sums = jax.lax.scan(add, (state.collections, zeros), microbatches)
        return collections, (jax.tree.map(jnp.sum, sums), gradients)

    def step(state: State, batch: Batch, key: PRNGKeyArray, microbatches: int = 1) -> tuple[State, Metrics]:
        if microbatches == 1 or whole_batch:
            batch = batch | {MICROBATCHES: microbatches} if whole_batch else batch
            collections, (sums, gradients) = gradients_of(state.params, state.collections, batch, {"dropout": key})
        else:
            collections, (sums, gradients) = accumulate(state, batch, key, microbatches)
        scales = {name: 1 / jnp.where(weight > 0, weight, 1) for name, (_, weight) in sums.items()}
        metrics, scale = {name: total * scales[name] for name, (total, _) in sums.items()}, scales["loss"]
        metrics |= {"count": sums["loss"][1], "gradient_norm": global_norm(gradients) * scale}
        if clip:
            scale *= jnp.minimum(1, clip / metrics["gradient_norm"])
        trained = trainable(state.params, frozen)
        updates, optimizer_state = optimizer.update(scale_together(scale, gradients), state.optimizer, trained)
        if schedule:
            metrics["learning_rate"] = schedule(state.step, state.total_steps)
            updates = scale_together(metrics["learning_rate"], updates)
        trained, mean = optax.apply_updates(trained, updates), None
        if average:
            rate = 1 / (1 + average * state.step)
            mean = overlay(state.average, optax.incremental_update(trained, trainable(state.average, frozen), rate))
        params = overlay(state.params, trained)
        return state.replace(params=params, collections=collections, optimizer=optimizer_state, average=mean), metrics

    return step


def overlay(fresh: PyTree, replacements: PyTree) -> PyTree:
    """`fresh`, with each array replaced by the one that `replacements` has at the same path, if any."""
    given = dict(jax.tree.leaves_with_path(replacements))
    return jax.tree.map_with_path(lambda path, leaf: given[path].astype(leaf.dtype) if path in given else leaf, fresh)


def trainable(params: PyTree, frozen: Frozen) -> PyTree:
    """`params` with None for each frozen array, which JAX and optax then skip."""
    return jax.tree.map_with_path(lambda path, leaf: None if frozen and frozen(path_name(path)) else leaf, params)


def path_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def named_sums(output: LossOutput) -> _Sums:
    """The sum and the weight of the loss and of each metric, in float32."""
    if not isinstance(output, tuple | list) or len(output) not in (2, 3):
        raise UserError("the loss must return (sum, weight) or (sum, weight, metrics)")
    metrics = output[2] if len(output) == 3 else {}
    if reserved := sorted(_RESERVED & metrics.keys()):
        raise UserError(f"lexax already logs {reserved[0]!r}; give your metric another name")
    sums = {}
    for name, value in {"loss": (output[0], output[1]), **metrics}.items():
        total, weight = value if isinstance(value, tuple) else (value, output[1])
        if jnp.ndim(total) or jnp.ndim(weight):
            raise UserError(f"the sum and the weight of {name!r} must be scalars; add them up over the batch")
        sums[name] = jnp.asarray(total, jnp.float32), jnp.asarray(weight, jnp.float32)
    return sums


def global_norm(tree: PyTree) -> Array:
    """Arrays of one shape are added before they are reduced, so a GPU launches a few kernels and not hundreds."""
    by_shape = defaultdict(list)
    for leaf in jax.tree.leaves(tree):
        by_shape[leaf.shape].append(jnp.square(leaf))
    return jnp.sqrt(sum(jnp.sum(sum(squares)) for squares in by_shape.values()))


def scale_together(factor: Array | float, tree: PyTree) -> PyTree:
    """`factor * tree`. On a GPU, small arrays of one shape share a copy of the factor, so XLA gives them one kernel."""
    shapes = {leaf.shape for leaf in jax.tree.leaves(tree) if leaf.size <= _SMALL and jax.default_backend() == "gpu"}
    copies = {shape: jax.lax.optimization_barrier(jnp.full(shape, factor)) for shape in sorted(shapes)}
    return jax.tree.map(lambda leaf: copies.get(leaf.shape, factor) * leaf, tree)


def evaluation_tokens(vocab_size: int) -> int:
    """Tokens in an evaluation batch: fewer for a large vocabulary, since each has a logit for all of it."""
    return min(2048, 2**26 // vocab_size)


def mean_metrics(
    module: nn.Module, loss: LossWithMetrics, pad: bool = True
) -> Callable[[Variables, Iterable[Batch]], dict[str, float]]:
    """A function from variables and batches to the loss and the metrics over all of those batches.

    `pad` says that rows of zeros have no weight, and may be added so that a batch divides among devices.
    """
    sums = jax.jit(lambda variables, batch: named_sums(nn.apply(loss, module)(variables, batch, False)))

    def evaluate(variables: Variables, batches: Iterable[Batch]) -> dict[str, float]:
        totals = defaultdict[str, np.ndarray](lambda: np.zeros(2), loss=np.zeros(2))
        for batch in batches:
            for name, pair in to_host(sums(variables, shard_batch(variables, batch, pad))).items():
                totals[name] += pair
        return {name: float(total / (weight or 1)) for name, (total, weight) in totals.items()}

    return evaluate


def mean_loss(module: nn.Module, loss: Loss) -> Callable[[Variables, Iterable[Batch]], float]:
    evaluate = mean_metrics(module, loss)
    return lambda variables, batches: evaluate(variables, batches)["loss"]
