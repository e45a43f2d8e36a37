"""Attention with one head and a choice of score, by itself and inside a recurrent layer."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..kernels import scores
from ..kernels.attention import masked_softmax
from ..kernels.matmul import matmul
from ..kernels.recurrence import Multiply, recur
from .basic import Dense, record
from .cells import CELLS, State
from .recurrent import Mask, RecurrentBase, States

Weights = Float[Array, "batch queries keys"]


class Annotations(NamedTuple):
    """The keys and values of a sequence (annotations, in Bahdanau et al. 2014)."""

    key: Float[Array, "batch keys depth"]
    value: Float[Array, "batch keys dim"]
    mask: Mask


class Attention(nn.Module):
    """Queries and values are `dim` wide. Apply it with `mutable="intermediates"` to get the weights."""

    dim: int
    score: str = "additive"
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        depth, normal = self.dim // 2, nn.initializers.normal(self.dim**-0.5)
        self.key = Dense(depth, self.dtype)
        parameters: tuple[Array, ...] = ()
        if self.score == "additive":
            parameters = self.param("kernel", normal, (self.dim, depth)), self.param("vector", normal, (depth,))
        elif self.score == "bilinear":
            parameters = (self.param("kernel", normal, (self.dim, self.dim)) * self.dim**-0.5,)
        elif self.score == "cosine":
            # Cosines alone lie too close together for a softmax to choose among them.
            parameters = (8 * jnp.exp(self.param("sharpness", nn.initializers.zeros, ())),)
        self.parameters = parameters

    def annotate(self, states: States, mask: Mask) -> Annotations:
        return Annotations(self.key(states) if self.score == "additive" else states, states, mask)

    def __call__(self, queries: States, source: Annotations) -> States:
        """For each query, the mean of the source's values under its weights."""
        weights = masked_softmax(
            getattr(scores, self.score)(queries, source.key, *self.parameters), source.mask[:, None]
        )
        self.record(weights)
        return matmul(weights, source.value)

    def record(self, weights: Weights) -> None:
        record(self, "weights", weights[:, None])


class AttentiveRecurrent(RecurrentBase):
    """Before each step the previous output attends to the source, and the context vector is one more input."""

    score: str = "additive"
    gated: bool = False
    """Scale the context vector by a gate computed from the query."""
    hard: bool = False
    """Read only the position with the largest weight, with a straight-through gradient."""

    def setup(self) -> None:
        super().setup()
        self.source_attention = Attention(self.hidden, self.score, self.dtype)
        self.context_kernel = self.param("context_kernel", nn.initializers.lecun_uniform(), self.kernel.shape)
        self.gate = self.param("gate", nn.initializers.zeros, (self.hidden + 1,)) if self.gated else None

    def __call__(
        self,
        inputs: States,
        state: State,
        source: Annotations,
        query_offsets: States | None = None,
        noise: Weights | None = None,
    ) -> tuple[States, States, State, Weights]:
        """The output and the context at each position, the last state, and the weights.

        `query_offsets` are added to the queries, and `noise` to the scores.
        """
        update, score, hard = CELLS[self.cell].update, getattr(scores, self.score), self.hard

        def step(multiply: Multiply, constants: tuple, state: State, now: tuple) -> tuple[State, tuple]:
            (parameters, key, mask, gate), (from_input, query_offset, noise) = constants, now
            query = state[0] if query_offset is None else state[0] + query_offset
            weights = masked_softmax(
                score(query[:, None], key, *parameters)[:, 0] + (0 if noise is None else noise), mask
            )
            context = multiply("values", _straight_through_argmax(weights) if hard else weights)
            if gate is not None:
                context *= nn.sigmoid(matmul(query, gate[1:, None]) + gate[0])
            state = update(from_input + multiply("context", context), multiply("state", state[0]), state)
            return state, (state[0], context, weights)

        matrices = {"state": self.kernel, "context": self.context_kernel, "values": source.value}
        constants = self.source_attention.parameters, source.key, source.mask, self.gate
        by_time = self.project(inputs), *jax.tree.map(lambda array: array.swapaxes(0, 1), (query_offsets, noise))
        state, by_time = recur(step, matrices, constants, state, by_time, self.dtype)
        outputs, contexts, weights = (array.swapaxes(0, 1) for array in by_time)
        self.source_attention.record(weights)
        return outputs, contexts, state, weights


def _straight_through_argmax(weights: Array) -> Array:
    return jax.nn.one_hot(weights.argmax(-1), weights.shape[-1]) + weights - jax.lax.stop_gradient(weights)
