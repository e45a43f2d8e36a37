"""The step of any model that trains by a loss and an optax transform."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ...zoo.kernels.devices import row_parts, split_rows
from ...zoo.kernels.dropout import in_microbatch
from ...zoo.layers.basic import WHOLE_BATCH
from ...zoo.pipelines.placement import shard_batch, to_host
from ..distributed import meshes
from .job import Batch, Init, Metrics, State, Step, Variables

Loss = Callable[[Any, Batch, bool], tuple[Any, Any]]
"""`(bound module, batch, train) -> (sum, weight)`. Unlike means, sums add up over microbatches and devices."""
Schedule = Callable[[Array, Array], Array]
"""`(step, total_steps) -> learning rate`."""
Keys = dict[str, PRNGKeyArray]

_SMALL = 2**18  # numbers, for which a launch takes longer than the arithmetic


def dense_init(
    module: nn.Module, loss: Loss, batch: Batch, optimizer: optax.GradientTransformation, averaged: bool
) -> Init:
    def init(key: PRNGKeyArray, pretrained: Variables | None = None) -> State:
        collections = overlay(dict(nn.init(loss, module)(key, batch, False)), pretrained)
        params = collections.pop("params")
        return State(params, collections, optimizer.init(params), params if averaged else None)

    return init


def overlay(fresh: PyTree, pretrained: PyTree) -> PyTree:
    """`fresh`, with each array replaced by the one that `pretrained` has at the same path, if any."""
    given = dict(jax.tree.leaves_with_path(pretrained))
    return jax.tree.map_with_path(lambda path, leaf: given[path].astype(leaf.dtype) if path in given else leaf, fresh)


def dense_step(
    module: nn.Module,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    schedule: Schedule | None = None,
    clip: float | None = None,
    average: float = 0.0,
) -> Step:
    """`schedule` scales the optimizer's updates. The weights' running mean spans `average` of the steps so far.

    The step takes a fourth argument, the number of microbatches to take its batch in.
    """

    def summed_loss(params: PyTree, collections: PyTree, batch: Batch, keys: Keys) -> tuple[Array, Any]:
        apply = nn.apply(loss, module, mutable=list(collections))
        params = scale_together(1.0, params)  # So that the layers' casts share kernels too.
        (total, weight), updated = apply(meshes.for_a_step(params) | collections, batch, True, rngs=keys)
        return total.astype(jnp.float32), (jnp.asarray(weight, jnp.float32), dict(updated))

    def sums(state: State, collections: PyTree, batch: Batch, keys: Keys) -> tuple[PyTree, Any]:
        differentiate = jax.value_and_grad(summed_loss, has_aux=True)
        (total, (weight, collections)), gradients = differentiate(state.params, collections, batch, keys)
        return collections, (total, weight, gradients)

    def accumulated_sums(state: State, batch: Batch, key: PRNGKeyArray, microbatches: int) -> tuple[PyTree, Any]:
        def add(carry: tuple[PyTree, Any], microbatch: tuple[Array, Batch, PRNGKeyArray]) -> tuple[Any, None]:
            index, rows, own_key = microbatch
            with in_microbatch(index, microbatches):
                collections, more = sums(state, carry[0], rows, {"dropout": own_key, WHOLE_BATCH: key})
            return (collections, jax.tree.map(jnp.add, carry[1], more)), None

        parts = row_parts(jax.sharding.get_abstract_mesh())
        by_microbatch = jax.tree.map(lambda rows: split_rows(rows, microbatches, parts), batch)
        zeros = jnp.float32(0), jnp.float32(0), jax.tree.map(jnp.zeros_like, state.params)
        each = jnp.arange(microbatches), by_microbatch, jax.random.split(key, microbatches)
        return jax.lax.scan(add, (state.collections, zeros), each)[0]

    def step(state: State, batch: Batch, key: PRNGKeyArray, microbatches: int = 1) -> tuple[State, Metrics]:
        if microbatches == 1:
            collections, (total, weight, gradients) = sums(state, state.collections, batch, {"dropout": key})
        else:
            collections, (total, weight, gradients) = accumulated_sums(state, batch, key, microbatches)
        scale = 1 / jnp.where(weight > 0, weight, 1)
        metrics = {"loss": total * scale, "count": weight, "gradient_norm": global_norm(gradients) * scale}
        if clip:
            scale *= jnp.minimum(1, clip / metrics["gradient_norm"])
        updates, optimizer_state = optimizer.update(scale_together(scale, gradients), state.optimizer, state.params)
        if schedule:
            metrics["learning_rate"] = schedule(state.step, state.total_steps)
            updates = scale_together(metrics["learning_rate"], updates)
        params = optax.apply_updates(state.params, updates)
        mean = optax.incremental_update(params, state.average, 1 / (1 + average * state.step)) if average else None
        return state.replace(params=params, collections=collections, optimizer=optimizer_state, average=mean), metrics

    return step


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


def mean_loss(module: nn.Module, loss: Loss, pad: bool = True) -> Callable[[PyTree, Any], float]:
    """A function from variables and an iterable of batches to the loss over all of them.

    `pad` says that rows of zeros weigh nothing, and may be added so that a batch divides among devices.
    """
    sums = jax.jit(lambda variables, batch: nn.apply(loss, module)(variables, batch, False))

    def evaluate(variables: PyTree, batches: Any) -> float:
        parts = [to_host(sums(variables, shard_batch(variables, batch, pad))) for batch in batches]
        return sum(float(total) for total, _ in parts) / (sum(float(weight) for _, weight in parts) or 1)

    return evaluate
