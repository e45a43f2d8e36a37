"""Recurrent cells, as their equations. Each is given the two products `x W + b` and `h U`, and the state."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import sigmoid
from jaxtyping import Array, Float

Gates = Float[Array, "batch gates"]
State = tuple[Float[Array, "batch hidden"], ...]
"""The output first."""


def rnn(from_input: Gates, from_state: Gates, state: State) -> State:
    """Elman 1990."""
    return (jnp.tanh(from_input + from_state),)


def gru(from_input: Gates, from_state: Gates, state: State) -> State:
    """Cho et al. 2014, with the reset gate applied after the product, so that a step needs only one."""
    (reset, update, new), (old_reset, old_update, old) = jnp.split(from_input, 3, -1), jnp.split(from_state, 3, -1)
    keep = sigmoid(update + old_update)
    return (keep * state[0] + (1 - keep) * jnp.tanh(new + sigmoid(reset + old_reset) * old),)


def lstm(from_input: Gates, from_state: Gates, state: State) -> State:
    """Hochreiter and Schmidhuber 1997. The forget gate has 1 added, so that a new network remembers."""
    write, forget, new, read = jnp.split(from_input + from_state, 4, -1)
    memory = sigmoid(forget + 1) * state[1] + sigmoid(write) * jnp.tanh(new)
    return sigmoid(read) * jnp.tanh(memory), memory


class Cell(NamedTuple):
    update: Callable[[Gates, Gates, State], State]
    gates: int
    parts: int
    """Arrays in its state."""


# Recomputing the gates in the backward pass costs less than storing each of them at every step.
CELLS = {
    "rnn": Cell(jax.checkpoint(rnn, prevent_cse=False), gates=1, parts=1),
    "gru": Cell(jax.checkpoint(gru, prevent_cse=False), gates=3, parts=1),
    "lstm": Cell(jax.checkpoint(lstm, prevent_cse=False), gates=4, parts=2),
}
