"""The step of word-vector models: gather a few rows, take their gradients, and add them back."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from ...zoo.kernels.negative_sampling import RowGradients, descend
from ...zoo.layers.word_tables import Blocks, RowUpdates, Tables
from .job import Batch, Metrics, State, Step

Gradients = Callable[[Tables, Blocks], tuple[Array, RowUpdates]]
Updates = Callable[[Tables], tuple[Tables, Array]]
Around = Callable[[Tables, Batch, Array, Updates], tuple[Tables, Array]]
"""`(tables, batch, rate, updates) -> (tables, loss)`, for a model that runs its updates on tables that it derives."""


def sparse_step(
    gradients: Gradients, learning_rate: float, frozen_words: int = 0, around: Around | None = None
) -> Step:
    """A step is many small updates in one device loop. The rate falls to zero over the run, as in word2vec.

    `batch["blocks"]` has arrays that lead with the update. The first `frozen_words` input rows never move.
    """

    def rate(state: State, batch: Batch, index: Array | int) -> Array:
        return learning_rate * (1 - (state.step + index / jnp.maximum(batch["updates"], 1)) / state.total_steps)

    def updates(state: State, batch: Batch, tables: Tables) -> tuple[Tables, Array]:
        def blocks(index: Array | int) -> Blocks:
            return {name: _sharded(array[index]) for name, array in batch["blocks"].items()}

        def update(index: Array, tables: Tables) -> Tables:
            _, moves = gradients(tables, blocks(index))
            if frozen_words:
                rows, found = moves["inputs"]
                moves["inputs"] = rows, found._replace(gradient=found.gradient * (rows >= frozen_words)[..., None])
            moves = _gathered(moves)
            return {name: descend(table, *moves[name], rate(state, batch, index)) for name, table in tables.items()}

        tables = jax.lax.fori_loop(0, batch["updates"], update, tables)
        # Only one update's loss is computed, since the logarithms would slow the rest.
        return tables, gradients(tables, blocks(0))[0]

    def step(state: State, batch: Batch, _key: PRNGKeyArray) -> tuple[State, Metrics]:
        run, first_rate = partial(updates, state, batch), rate(state, batch, 0)
        tables, loss = around(state.params, batch, first_rate, run) if around else run(state.params)
        return state.replace(params=tables), {"loss": loss, "count": batch["read"], "learning_rate": first_rate}

    return step


def _sharded(blocks: Array) -> Array:
    """Each copy of the tables finds the gradients of some of an update's blocks."""
    copies = jax.sharding.get_abstract_mesh().shape.get("data", 1)
    return jax.lax.with_sharding_constraint(blocks, PartitionSpec("data")) if copies > 1 else blocks


def _gathered(moves: RowUpdates) -> RowUpdates:
    """Every copy then applies all the updates. Otherwise XLA would add up whole tables between devices."""
    if jax.sharding.get_abstract_mesh().shape.get("data", 1) == 1:
        return moves

    def whole(array: Array, *last: tuple[str, ...]) -> Array:
        return jax.lax.with_sharding_constraint(array, PartitionSpec(*[None] * (array.ndim - len(last)), *last))

    return {
        name: (whole(rows), RowGradients(whole(gradient, ("fsdp", "tensor")), whole(curvature)))
        for name, (rows, (gradient, curvature)) in moves.items()
    }
