"""Convolution over images, in the mixed precision of `matmul`."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from .matmul import matmul, precision_of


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
    # A CPU has fast narrow products, and no such convolution, so each window is laid out as a row.
    padded = jnp.pad(images, [(0, 0), *margins, (0, 0)])
    across = jnp.concatenate([padded[:, :, shift : shift + width : stride] for shift in range(side)], -1)
    windows = jnp.concatenate([across[:, shift : shift + height : stride] for shift in range(side)], -1)
    return matmul(windows, kernel.reshape(-1, kernel.shape[-1]), dtype)
