"""Recurrent layers: one, a bidirectional pair, and a stack. At padding the state passes through unchanged."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from ..kernels.recurrence import Multiply, recur
from .basic import Dense, Dropout
from .cells import CELLS, Gates, State

States = Float[Array, "batch length dim"]
Mask = Bool[Array, "batch length"]
"""False at padding."""


class RecurrentBase(nn.Module):
    """A cell's weights, and the work that can be done before the loop over time."""

    hidden: int
    cell: str = "lstm"
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        gates = CELLS[self.cell].gates * self.hidden
        self.input = Dense(gates, self.dtype)
        self.steady = Dense(gates, self.dtype, use_bias=False)
        self.kernel = self.param("kernel", nn.initializers.lecun_uniform(), (self.hidden, gates))

    def project(self, inputs: States, steady: Array | None = None) -> Float[Array, "length batch gates"]:
        """The inputs' share of the gates, for all steps at once. `steady` is an extra input, constant over time."""
        return self.input(inputs.swapaxes(0, 1)) + (0 if steady is None else self.steady(steady))

    def state_from(self, output: Float[Array, "batch hidden"]) -> State:
        """A state all of whose parts start at `output`."""
        return (output,) * CELLS[self.cell].parts


class Recurrent(RecurrentBase):
    reverse: bool = False

    def __call__(
        self, inputs: States, mask: Mask | None = None, state: State | None = None, steady: Array | None = None
    ) -> tuple[States, State]:
        """The output at each position, and the state after the last that is not padding."""
        update = CELLS[self.cell].update

        def step(multiply: Multiply, _: None, old: State, now: tuple[Gates, Array | None]) -> tuple[State, Array]:
            from_input, real = now
            new = update(from_input, multiply("state", old[0]), old)
            if real is not None:
                new = jax.tree.map(lambda new, old: jnp.where(real[:, None], new, old), new, old)
            return new, new[0]

        state = state or self.state_from(jnp.zeros((len(inputs), self.hidden)))
        by_time = self.project(inputs, steady), None if mask is None else mask.T
        state, outputs = recur(step, {"state": self.kernel}, None, state, by_time, self.dtype, self.reverse)
        return outputs.swapaxes(0, 1), state


class Bidirectional(nn.Module):
    """Two layers that read in opposite directions, each `hidden` wide, with their outputs and states side by side."""

    hidden: int
    cell: str = "lstm"
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: States, mask: Mask | None = None) -> tuple[States, State]:
        forward = Recurrent(self.hidden, self.cell, self.dtype, name="forward")(inputs, mask)
        backward = Recurrent(self.hidden, self.cell, self.dtype, reverse=True, name="backward")(inputs, mask)
        return jax.tree.map(lambda *halves: jnp.concatenate(halves, -1), forward, backward)


class Stack(nn.Module):
    """Layers with dropout between them. A residual layer adds its input to its output, if their widths agree."""

    layers: int
    hidden: int
    cell: str = "lstm"
    dropout: float = 0.0
    residual: bool = False
    bidirectional: bool = False
    """Then each direction has half of `hidden`."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        inputs: States,
        mask: Mask | None = None,
        states: list[State] | None = None,
        train: bool = False,
        beside: States | None = None,
        steady: Array | None = None,
    ) -> tuple[States, list[State]]:
        """The top outputs, and each layer's last state. `beside` and `steady` are extra inputs to every layer."""
        last = []
        for index in range(self.layers):
            below = Dropout(self.dropout)(inputs, train) if index else inputs
            below = below if beside is None else jnp.concatenate([below, beside], -1)
            if self.bidirectional:
                outputs, state = Bidirectional(self.hidden // 2, self.cell, self.dtype, name=f"{index}")(below, mask)
            else:
                layer = Recurrent(self.hidden, self.cell, self.dtype, name=f"{index}")
                outputs, state = layer(below, mask, states[index] if states else None, steady)
            inputs = inputs + outputs if self.residual and inputs.shape == outputs.shape else outputs
            last.append(state)
        return inputs, last

    @nn.nowrap
    def zero_states(self, batch: int) -> list[State]:
        return [(jnp.zeros((batch, self.hidden)),) * CELLS[self.cell].parts] * self.layers
