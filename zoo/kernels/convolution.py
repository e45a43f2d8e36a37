"""Convolutions: over time, for rows that hold several examples, and over images."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from .matmul import matmul, precision_of


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def window_sums(
    terms: Float[Array, "batch length terms"], segments: Int[Array, "batch length"], heights: Sequence[int]
) -> Float[Array, "batch length features"]:
    """A 1-D convolution, from each position's product with each row of each filter.

    `terms` has a block of columns for each filter row, height by height. A window starts at each position, and reads
    zeros past the end of its example.
    """
    blocks = iter(jnp.split(terms, sum(heights), -1))
    sums = [sum(_ahead(next(blocks), segments, shift) for shift in range(height)) for height in heights]
    return jnp.concatenate(sums, -1)


def _ahead(values: Array, segments: Array, shift: int) -> Array:
    def shifted(array: Array) -> Array:
        return jax.lax.pad(array, array.dtype.type(0), [(0, 0, 0), (-shift, shift, 0), (0, 0, 0)])

    return jnp.where(shifted(segments[..., None]) == segments[..., None], shifted(values), 0)


def _window_sums_backward(heights: Sequence[int], segments: Array, cotangent: Array) -> tuple[Array, None]:
    """Autodiff would pad each block to the full width, and add them all up."""
    by_height = zip(jnp.split(cotangent, len(heights), -1), heights, strict=True)
    return jnp.concatenate(
        [_ahead(part, segments, -shift) for part, height in by_height for shift in range(height)], -1
    ), None


window_sums.defvjp(
    lambda terms, segments, heights: (window_sums(terms, segments, heights), segments), _window_sums_backward
)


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


def convolve(
    images: Float[Array, "batch height width inputs"],
    kernel: Float[Array, "side side inputs outputs"],
    stride: int = 1,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "batch rows columns outputs"]:
    """With `side // 2` zeros around the image, for an odd side."""
    side, (_, height, width, _) = len(kernel), images.shape
    margins = [(side // 2, side // 2)] * 2
    if jax.default_backend() != "cpu":
        operands, layout = (images.astype(dtype), kernel.astype(dtype)), ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            *operands, (stride, stride), margins, dimension_numbers=layout, precision=precision_of(dtype)
        ).astype(jnp.float32)
    # A CPU has fast bfloat16 products but no fast bfloat16 convolution, so each window becomes a row (im2col).
    padded = jnp.pad(images, [(0, 0), *margins, (0, 0)])
    across = jnp.concatenate([padded[:, :, shift : shift + width : stride] for shift in range(side)], -1)
    windows = jnp.concatenate([across[:, shift : shift + height : stride] for shift in range(side)], -1)
    return matmul(windows, kernel.reshape(-1, kernel.shape[-1]), dtype)
