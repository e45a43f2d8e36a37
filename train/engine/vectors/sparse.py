"""The step of word-vector models: gather a few rows, take their gradients, and add them back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, PRNGKeyArray, PyTree

from ....zoo.kernels.negative_sampling import RowGradients, descend
from ....zoo.layers.word_tables import Blocks, RowUpdates, Tables
from ..job import Batch, Metrics, State


class Subwords(Protocol):
    """A model whose updates run on word vectors that it composes from its input rows, as `FastText` does."""

    def compose(self, inputs: Array, spellings: PyTree, rate: Array) -> tuple[Array, Array]: ...
    def spread(self, inputs: Array, spellings: PyTree, change: Array, load: Array) -> Array: ...


@dataclass(frozen=True)
class SparseStep:
    """A step is many small updates in one device loop. The rate falls to zero over the run, as in word2vec.

    `batch["blocks"]` has arrays that lead with the update. The first `frozen_words` input rows never move.
    """

    gradients: Callable[[Tables, Blocks], tuple[Array, RowUpdates]]
    learning_rate: float
    frozen_words: int = 0
    subwords: Subwords | None = None

    def __call__(self, state: State, batch: Batch, _key: PRNGKeyArray) -> tuple[State, Metrics]:
        tables, rate = state.params, self.rate(state, 0)
        if self.subwords:
            words, load = self.subwords.compose(tables["inputs"], batch["spellings"], rate)
            trained, loss = self.updates(state.replace(params=tables | {"inputs": words}), batch)
            inputs = self.subwords.spread(tables["inputs"], batch["spellings"], trained["inputs"] - words, load)
            tables = trained | {"inputs": inputs}
        else:
            tables, loss = self.updates(state, batch)
        return state.replace(params=tables), {"loss": loss, "count": batch["read"], "learning_rate": rate}

    def rate(self, state: State, share_of_step: Array | float) -> Array:
        return self.learning_rate * (1 - (state.step + share_of_step) / state.total_steps)

    def updates(self, state: State, batch: Batch) -> tuple[Tables, Array]:
        def blocks(index: Array | int) -> Blocks:
            return {name: _sharded(array[index]) for name, array in batch["blocks"].items()}

        def update(index: Array, tables: Tables) -> Tables:
            _, moves = self.gradients(tables, blocks(index))
            if self.frozen_words:
                rows, found = moves["inputs"]
                moves["inputs"] = rows, found._replace(gradient=found.gradient * (rows >= self.frozen_words)[..., None])
            moves, rate = _gathered(moves), self.rate(state, index / jnp.maximum(batch["updates"], 1))
            return {name: descend(table, *moves[name], rate) for name, table in tables.items()}

        tables = jax.lax.fori_loop(0, batch["updates"], update, state.params)
        # Only one update's loss is computed, since the logarithms would slow the rest.
        return tables, self.gradients(tables, blocks(0))[0]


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
