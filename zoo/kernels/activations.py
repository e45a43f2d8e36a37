"""The feed-forward network's activation functions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def _relu(inputs: Array) -> Array:
    return jnp.maximum(inputs, 0)


# The gradient reads the outputs, so the inputs need not be stored and cuBLAS can fuse ReLU into the product.
_relu.defjvps(lambda tangent, outputs, _: jnp.where(outputs > 0, tangent, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
    "gelu": lambda x: x / 2 * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu-tanh": jax.nn.gelu,
    "silu": jax.nn.silu,
}


def activate(name: str, inputs: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """In 16 bits, GELU takes its tanh form, which cuBLAS can fuse into the product.

    The two forms are within 0.0005 of each other, and bfloat16 rounds a value of 1 by up to 0.004.
    """
    return _narrow_gelu(inputs) if "gelu" in name and inputs.dtype != jnp.float32 else ACTIVATIONS[name](inputs)


@jax.custom_vjp
def _narrow_gelu(inputs: Array) -> Array:
    return jax.nn.gelu(inputs)


def _backward(inputs: Array, cotangent: Array) -> tuple[Array]:
    # Without the barrier, XLA would keep several of the forward pass's arrays, each as large as the inputs.
    inputs, cotangent = jax.lax.optimization_barrier((inputs, cotangent))
    _, pull_back = jax.vjp(jax.nn.gelu, inputs.astype(jnp.float32))
    return (pull_back(cotangent.astype(jnp.float32))[0].astype(inputs.dtype),)


_narrow_gelu.defvjp(lambda inputs: (_narrow_gelu(inputs), inputs), _backward)
