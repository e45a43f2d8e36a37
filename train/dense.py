"""The step of any model that trains by a loss and an optax transform."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..zoo.placement import collect, spread
from .job import Batch, Metrics, State, Step

Loss = Callable[[Any, Batch, bool], tuple[Any, Any]]
"""`(bound module, batch, train) -> (sum, weight)`. Sums, unlike means, add up across padding, pieces and devices."""
Schedule = Callable[[Array, Array], Array]
"""`(step, total_steps) -> learning rate`."""


def dense_init(
    module: nn.Module, loss: Loss, batch: Batch, optimizer: optax.GradientTransformation, averaged: bool
) -> Callable[[PRNGKeyArray], State]:
    def init(key: PRNGKeyArray) -> State:
        collections = dict(nn.init(loss, module)(key, batch, False))
        params = collections.pop("params")
        return State(params, collections, optimizer.init(params), params if averaged else None)

    return init


def dense_step(
    module: nn.Module,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    schedule: Schedule | None = None,
    clip: float | None = None,
    accumulate: int = 1,
    average: float = 0.0,
) -> Step:
    """`schedule` scales the optimizer's updates. The weights' running mean spans `average` of the steps so far."""

    def summed_loss(params: PyTree, collections: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Any]:
        apply = nn.apply(loss, module, mutable=list(collections))
        (total, weight), updated = apply({"params": params, **collections}, batch, True, rngs={"dropout": key})
        return total.astype(jnp.float32), (jnp.asarray(weight, jnp.float32), dict(updated))

    def sums(state: State, collections: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[PyTree, Any]:
        differentiate = jax.value_and_grad(summed_loss, has_aux=True)
        (total, (weight, collections)), gradients = differentiate(state.params, collections, batch, key)
        return collections, (total, weight, gradients)

    def accumulated_sums(state: State, collections: PyTree, batch: Batch, key: PRNGKeyArray) -> tuple[PyTree, Any]:
        def add(carry: tuple[PyTree, Any], piece: tuple[Batch, PRNGKeyArray]) -> tuple[Any, None]:
            collections, more = sums(state, carry[0], *piece)
            return (collections, jax.tree.map(jnp.add, carry[1], more)), None

        # Every piece takes rows from every device's share, so that no rows move between devices.
        pieces = jax.tree.map(lambda rows: rows.reshape(-1, accumulate, *rows.shape[1:]).swapaxes(0, 1), batch)
        zeros = jnp.float32(0), jnp.float32(0), jax.tree.map(jnp.zeros_like, state.params)
        return jax.lax.scan(add, (collections, zeros), (pieces, jax.random.split(key, accumulate)))[0]

    def step(state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        add_up = sums if accumulate == 1 else accumulated_sums
        collections, (total, weight, gradients) = add_up(state, state.collections, batch, key)
        scale = 1 / jnp.where(weight > 0, weight, 1)
        metrics = {"loss": total * scale, "count": weight, "gradient_norm": optax.tree.norm(gradients) * scale}
        if clip:
            scale *= jnp.minimum(1, clip / metrics["gradient_norm"])
        updates, optimizer_state = optimizer.update(optax.tree.scale(scale, gradients), state.optimizer, state.params)
        if schedule:
            metrics["learning_rate"] = schedule(state.step, state.total_steps)
            updates = optax.tree.scale(metrics["learning_rate"], updates)
        params = optax.apply_updates(state.params, updates)
        mean = optax.incremental_update(params, state.average, 1 / (1 + average * state.step)) if average else None
        return state.replace(params=params, collections=collections, optimizer=optimizer_state, average=mean), metrics

    return step


def evaluation_tokens(vocab_size: int) -> int:
    """Tokens in an evaluation batch: fewer for a large vocabulary, since each has a logit for all of it."""
    return min(2048, 2**26 // vocab_size)


def mean_loss(module: nn.Module, loss: Loss, pad: bool = True) -> Callable[[PyTree, Any], float]:
    """A function from variables and an iterable of batches to the loss over all of them.

    `pad` says that rows of zeros weigh nothing, and may be added so that a batch divides among devices.
    """
    sums = jax.jit(lambda variables, batch: nn.apply(loss, module)(variables, batch, False))

    def evaluate(variables: PyTree, batches: Any) -> float:
        parts = [collect(sums(variables, spread(variables, batch, pad))) for batch in batches]
        return sum(float(total) for total, _ in parts) / (sum(float(weight) for _, weight in parts) or 1)

    return evaluate
