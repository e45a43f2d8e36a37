"""Layer normalization (Ba et al. 2016) and RMS normalization (Zhang and Sennrich 2019)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def rms_norm(
    inputs: Float[Array, "*batch dim"], scale: Float[Array, " dim"], epsilon: float
) -> Float[Array, "*batch dim"]:
    """`x / sqrt(mean(x ** 2) + epsilon) * scale`, computed in float32. The result has the dtype of the inputs."""
    x = inputs.astype(jnp.float32)
    return (x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon) * scale).astype(inputs.dtype)


def layer_norm(
    inputs: Float[Array, "*batch dim"], scale: Float[Array, " dim"], bias: Float[Array, " dim"], epsilon: float
) -> Float[Array, "*batch dim"]:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, computed in float32. It keeps the inputs' dtype."""
    return (_normalize if inputs.dtype == jnp.float32 else _normalize_narrow)(inputs, scale, bias, epsilon)


def _normalize(inputs: Array, scale: Array, bias: Array, epsilon: float) -> Array:
    return _forward(inputs, scale, bias, epsilon)[0]


def _forward(inputs: Array, scale: Array, bias: Array, epsilon: float) -> tuple[Array, tuple[Array, ...]]:
    x = inputs.astype(jnp.float32)
    sums = x.sum(-1, keepdims=True), jnp.square(x).sum(-1, keepdims=True)
    mean, gain = _statistics(*sums, inputs.shape[-1], epsilon)
    return ((x - mean) * (gain * scale) + bias).astype(inputs.dtype), (inputs, scale, *sums)


def _statistics(total: Array, squares: Array, dim: int, epsilon: float) -> tuple[Array, Array]:
    mean = total / dim
    return mean, jax.lax.rsqrt(jnp.maximum(squares / dim - jnp.square(mean), 0) + epsilon)


def _backward(epsilon: float, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array, Array]:
    inputs, scale, total, squares = saved
    mean, gain = _statistics(total, squares, inputs.shape[-1], epsilon)
    unit, cotangent = (inputs.astype(jnp.float32) - mean) * gain, cotangent.astype(jnp.float32)
    scaled, rows = cotangent * scale, tuple(range(inputs.ndim - 1))
    along = scaled.sum(-1, keepdims=True) + unit * (scaled * unit).sum(-1, keepdims=True)
    return (
        (gain * (scaled - along / inputs.shape[-1])).astype(inputs.dtype),
        (cotangent * unit).sum(rows),
        cotangent.sum(rows),
    )


# Written out, the backward pass reads narrow inputs twice and keeps no float32 copy of them. A CPU is slower with it.
_normalize_narrow = jax.custom_vjp(_normalize, nondiff_argnums=(3,))
_normalize_narrow.defvjp(_forward, _backward)
