"""Word vectors on several cores. Lanes train apart for one step, and then their changes are merged.

Threads that share a table, as in word2vec, give other vectors at each run. Here only the number of lanes matters.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ....data.io.threads import cores
from ....zoo.layers.word_tables import Tables, gather
from ..job import Batch, Metrics, State
from .sparse import SparseStep

type _Moves = Float[Array, "rows dim"]
type _Places = Int[Array, "lanes moves"]


class LaneStep:
    """A batch has `lanes`, each a batch for `SparseStep` with the `rows` that it copies, and `merges` for the tables.

    Called, it is a pure function like any step. XLA would run that on one core, so a CPU takes `in_threads`.
    """

    def __init__(self, sparse: SparseStep) -> None:
        self._sparse = sparse

    def __call__(self, state: State, batch: Batch, _key: PRNGKeyArray) -> tuple[State, Metrics]:
        return self._step(state, batch, jax.jit, map)

    def in_threads(self, options: dict[str, object]) -> Callable[[State, Batch], tuple[State, Metrics]]:
        """The step, with its parts compiled under `options`. It takes the state's buffers."""
        jit, pool = cache(partial(jax.jit, compiler_options=options)), ThreadPoolExecutor(cores())

        def on_cores(function: Callable, *items: Iterable) -> Iterable:
            return pool.map(lambda *each: jax.block_until_ready(function(*each)), *items)

        return partial(self._step, jit=jit, each=on_cores)

    def _step(self, state: State, batch: Batch, jit: Callable, each: Callable) -> tuple[State, Metrics]:
        subwords, tables, rate = self._sparse.subwords, dict(state.params), self._sparse.rate(state, 0)
        if subwords:
            tables["inputs"], load = jit(subwords.compose)(tables["inputs"], batch["spellings"], rate)
        train = partial(jit(self._train), state.replace(params=tables))
        moves, losses = zip(*each(train, batch["lanes"]), strict=True)
        if subwords:
            tables["inputs"] = jnp.zeros_like(tables["inputs"])
        for name, (rows, sources, targets) in batch["merges"].items():
            merged = each(partial(jit(merge), [own[name] for own in moves]), rows, sources, targets)
            tables[name] = jit(_add, donate_argnums=0)(tables[name], rows, list(merged))
        if subwords:
            spread = jit(subwords.spread, donate_argnums=0)
            tables["inputs"] = spread(state.params["inputs"], batch["spellings"], tables["inputs"], load)
        return state.replace(params=tables), {"loss": losses[0], "count": batch["read"], "learning_rate": rate}

    def _train(self, state: State, lane: Batch) -> tuple[Tables, Array]:
        """How the lane moves each row that it copies, and its loss."""
        before = {name: gather(table, lane["rows"][name]) for name, table in state.params.items()}
        after, loss = self._sparse.updates(state.replace(params=before), lane)
        return jax.tree.map(jnp.subtract, after, before), loss


def merge(moves: list[_Moves], rows: Array, sources: _Places, targets: _Places) -> _Moves:
    """Row by row, moves that point different ways add up, and moves that agree are averaged (Maleki et al. 2021)."""
    found, targets = jnp.concatenate(list(map(gather, moves, sources))), targets.ravel()
    total = jax.ops.segment_sum(found, targets, len(rows))
    apart = jax.ops.segment_sum(jnp.square(found).sum(-1, keepdims=True), targets, len(rows))
    return total * jnp.minimum(1, apart / (jnp.square(total).sum(-1, keepdims=True) + 1e-30))


def _add(table: Array, rows: Int[Array, "parts rows"], parts: list[_Moves]) -> Array:
    for own, moves in zip(rows, parts, strict=True):
        table = table.at[own].add(moves, mode="drop")
    return table
