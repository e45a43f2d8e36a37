"""The step of word-vector models: gather a few rows, take their gradients, and add them back."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..zoo.kernels.negative_sampling import RowGradients, descend, negative_sampling_blocks, softmax_blocks
from .job import Batch, Metrics, State, Step

Tables = dict[str, Float[Array, "vocab dim"]]
Objective = Callable[[Tables, Batch], tuple[Array, dict[str, tuple[Array, RowGradients]]]]
"""From the tables and one update's blocks to the mean loss, and for each table the rows to move, with gradients."""


def sparse_step(objective: Objective, learning_rate: float) -> Step:
    """A step is many small updates in one device loop. The rate falls to zero over the run, as in word2vec."""

    def step(state: State, batch: Batch, _key: PRNGKeyArray) -> tuple[State, Metrics]:
        def blocks(index: Array | int) -> Batch:
            return {name: array[index] for name, array in batch.items() if array.ndim}

        def rate(index: Array | int) -> Array:
            return learning_rate * (1 - (state.step + index / jnp.maximum(batch["updates"], 1)) / state.total_steps)

        def update(index: Array, tables: Tables) -> Tables:
            _, moves = objective(tables, blocks(index))
            return {name: descend(table, *moves[name], rate(index)) for name, table in tables.items()}

        # Only one update's loss is computed, since the logarithms would slow the rest.
        tables = jax.lax.fori_loop(0, batch["updates"], update, state.params)
        loss, _ = objective(tables, blocks(0))
        return state.replace(params=tables), {"loss": loss, "count": batch["read"], "learning_rate": rate(0)}

    return step


def window_weights(
    lines: Int[Array, "blocks width"], window: int, columns: int
) -> Float[Array, "blocks centres columns"]:
    """How much each word of a block counts as a context of each centre. Columns past the block's width are zero.

    word2vec draws a window size from 1 to `window` for each centre. These weights are the expectation of that.
    """
    width = lines.shape[1]
    distance = abs(np.arange(columns) - np.arange(window, width - window)[:, None])
    band = np.where((distance > 0) & (distance <= window), (window + 1 - distance) / window, 0).astype(np.float32)
    centres = lines[:, window:-window, None]
    others = jnp.pad(lines, ((0, 0), (0, columns - width)))[:, None]
    return jnp.where((centres == others) & (centres >= 0), band, 0)


def _gather(table: Float[Array, "vocab dim"], rows: Int[Array, "*rows"]) -> Float[Array, "*rows dim"]:
    return table.at[rows].get(mode="promise_in_bounds")


def skipgram_negative_sampling(window: int, negatives: int) -> Objective:
    def objective(tables: Tables, blocks: Batch) -> tuple[Array, dict[str, tuple[Array, RowGradients]]]:
        words, noise = blocks["words"], blocks["noise"]
        centres, outputs = words[:, window:-window], jnp.concatenate([words, noise], axis=1)
        is_context = np.arange(outputs.shape[1]) < words.shape[1]
        pairs = window_weights(blocks["lines"], window, outputs.shape[1])
        # A centre owes `negatives` draws for each of its pairs, and spreads them over the block's noise words.
        weights = jnp.where(is_context, pairs, pairs.sum(2, keepdims=True) * (negatives / noise.shape[1]))
        loss, for_centres, for_outputs = negative_sampling_blocks(
            _gather(tables["inputs"], centres), _gather(tables["outputs"], outputs), weights, is_context.astype("f")
        )
        return loss / jnp.maximum(pairs.sum(), 1e-6), {
            "inputs": (centres, for_centres),
            "outputs": (outputs, for_outputs),
        }

    return objective


def skipgram_softmax(window: int) -> Objective:
    def objective(tables: Tables, blocks: Batch) -> tuple[Array, dict[str, tuple[Array, RowGradients]]]:
        words = blocks["words"]
        centres, pairs = words[:, window:-window], window_weights(blocks["lines"], window, words.shape[1])

        vectors, outputs = _gather(tables["inputs"], centres), tables["outputs"]
        loss, for_centres, for_outputs = softmax_blocks(vectors, outputs, words, pairs)
        moves = {"inputs": (centres, for_centres), "outputs": (jnp.arange(len(outputs))[None], for_outputs)}
        return loss / jnp.maximum(pairs.sum(), 1e-6), moves

    return objective
