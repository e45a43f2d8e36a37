"""Attention with one head and a choice of score, by itself and inside a recurrent layer."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..kernels import scores
from ..kernels.attention import masked_softmax
from ..kernels.recurrence import Multiply, recur
from .basic import Dense
from .cells import CELLS, Gates, State
from .recurrent import Mask, RecurrentBase, States

Weights = Float[Array, "batch queries keys"]


class Annotations(NamedTuple):
    """A sequence, ready to be attended to."""

    key: Float[Array, "batch keys depth"]
    value: Float[Array, "batch keys dim"]
    mask: Mask


def weigh(score: str, parameters: tuple[Array, ...], query: States, key: Array, mask: Mask) -> Weights:
    return masked_softmax(getattr(scores, score)(query, key, *parameters), mask[:, None])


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
        weights = weigh(self.score, self.parameters, queries, source.key, source.mask)
        self.record(weights)
        return weights @ source.value

    def record(self, weights: Weights) -> None:
        if not self.is_initializing():
            self.sow("intermediates", "weights", weights[:, None])


class AttentiveRecurrent(RecurrentBase):
    """Before each step the previous output attends to the source, and what it finds is one more input."""

    score: str = "additive"

    def setup(self) -> None:
        super().setup()
        self.source_attention = Attention(self.hidden, self.score, self.dtype)
        self.context_kernel = self.param("context_kernel", nn.initializers.lecun_uniform(), self.kernel.shape)

    def __call__(self, inputs: States, state: State, source: Annotations) -> tuple[States, States, State]:
        """The output and the context at each position, and the last state."""
        update, score = CELLS[self.cell].update, self.score

        def step(multiply: Multiply, scoring: tuple, state: State, from_input: Gates) -> tuple[State, tuple]:
            parameters, key, mask = scoring
            weights = weigh(score, parameters, state[0][:, None], key, mask)[:, 0]
            context = multiply("values", weights)
            state = update(from_input + multiply("context", context), multiply("state", state[0]), state)
            return state, (state[0], context, weights)

        matrices = {"state": self.kernel, "context": self.context_kernel, "values": source.value}
        scoring = self.source_attention.parameters, source.key, source.mask
        state, by_time = recur(step, matrices, scoring, state, self.project(inputs), self.dtype)
        outputs, contexts, weights = (array.swapaxes(0, 1) for array in by_time)
        self.source_attention.record(weights)
        return outputs, contexts, state
