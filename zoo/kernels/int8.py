"""Matrix products on 8-bit weights."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int8


class Int8Matrix(struct.PyTreeNode):
    """Stands for `values.T * input_scale[:, None] * output_scale + means[:, None]`.

    With a scale for each output alone, a few large or off-centre rows would take most of the 8 bits.
    """

    values: Int8[Array, "outputs inputs"]
    means: Float[Array, " inputs"]
    input_scale: Float[Array, " inputs"]
    output_scale: Float[Array, " outputs"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[::-1]

    @classmethod
    def of(cls, matrix: Float[np.ndarray, "inputs outputs"]) -> Self:
        """Its arrays are on the host. The matrix may be a model's largest, so it is copied only once."""
        centred = np.array(matrix, np.float32, order="C")
        means = centred.mean(1)
        centred -= means[:, None]
        input_scale = np.concatenate([np.abs(rows).mean(1) for rows in np.array_split(centred, 16)]) + 1e-20
        centred /= input_scale[:, None]
        output_scale = np.maximum(centred.max(0), -centred.min(0)) / 127 + 1e-20
        centred /= output_scale
        values = np.rint(centred, out=centred).astype(np.int8)
        return cls(*(np.ascontiguousarray(each) for each in (values.T, means, input_scale, output_scale)))  # type: ignore[arg-type]

    @classmethod
    def abstract(cls, inputs: int, outputs: int) -> Self:
        scales = (jax.ShapeDtypeStruct((size,), np.float32) for size in (inputs, inputs, outputs))
        return cls(jax.ShapeDtypeStruct((outputs, inputs), np.int8), *scales)  # type: ignore[arg-type]

    def times(self, rows: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        """For inference. Activations have outliers that 8 bits would not survive, so each gets two 8-bit digits."""
        offset, rows = (rows * self.means).sum(1, keepdims=True), rows * self.input_scale
        scale = jnp.abs(rows).max(1) / 127 + 1e-30
        # A CPU lays out a product's right operand anew at each call, so the weights go on the left.
        columns = rows.T / scale
        high = jnp.rint(columns)
        digits = jnp.concatenate([high, jnp.rint((columns - high) * 254)], 1).astype(jnp.int8)
        high, low = jnp.split(jnp.dot(self.values, digits, preferred_element_type=jnp.int32).astype(jnp.float32), 2, 1)
        return ((high + low / 254) * scale).T * self.output_scale + offset


def is_int8(node: object) -> bool:
    return isinstance(node, Int8Matrix)
