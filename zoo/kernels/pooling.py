"""The maximum over time, for rows that hold several examples."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


@jax.custom_vjp
def segment_max(
    values: Float[Array, "batch length dim"], segments: Int[Array, "batch length"]
) -> Float[Array, "batch length dim"]:
    """Entry `i` of a row is the largest of 0 and the values of its example `i + 1`. Padding, segment 0, takes no part.

    Positions that tie share the gradient, as they do in `jnp.max`.
    """
    return _each_row(values, segments, "max")


def _each_row(values: Array, segments: Array, combine: str) -> Array:
    def one_row(values: Array, segments: Array) -> Array:
        return getattr(jnp.zeros_like(values).at[segments - 1], combine)(
            values, mode="drop", wrap_negative_indices=False
        )

    return jax.vmap(one_row)(values, segments)


def _forward(values: Array, segments: Array) -> tuple[Array, tuple[Array, ...]]:
    largest = segment_max(values, segments)
    return largest, (values, segments, largest)


def _backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, None]:
    values, segments, largest = saved

    def at_positions(by_example: Array) -> Array:
        return jax.vmap(lambda row, segments: row.at[segments - 1].get(mode="clip"))(by_example, segments)

    wins = (values == at_positions(largest)) & (values > 0) & (segments != 0)[..., None]
    winners = _each_row(wins.astype(values.dtype), segments, "add")
    return jnp.where(wins, at_positions(cotangent / jnp.maximum(winners, 1)), 0), None


segment_max.defvjp(_forward, _backward)
