"""Embeddings of token ids, or of each word's characters, with about unit variance."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from ..kernels.devices import activation_type
from ..kernels.gathering import SHARDS, Sharded
from ..kernels.matmul import matmul, matmul_transposed
from .basic import Dense
from .convolution import MaxOverTime

Tokens = Int[Array, "batch length"]
CharacterIds = Int[Array, "batch length letters"]
Source = Tokens | CharacterIds

OUTPUT_KERNEL = "output_kernel"
_ALPHABET = 2048  # Characters beyond Latin, Greek, Cyrillic, Hebrew and Arabic share rows.


def not_padding(source: Source) -> Bool[Array, "batch length"]:
    return (source if source.ndim == 2 else source[..., 0]) != 0


def look_up(table: Float[Array, "vocab dim"], tokens: Int[Array, "*batch"]) -> Float[Array, "*batch dim"]:
    """Rows start at unit length, which suits an output layer that shares them, and are scaled up for the input."""
    # `take` gives NaN past the table's end, where indexing would silently repeat its last row.
    return jnp.take(table, tokens, axis=0) * table.shape[1] ** 0.5


def new_table(
    module: nn.Module, name: str, rows: int, dim: int, dtype: DTypeLike = jnp.float32
) -> Float[Array, "rows dim"]:
    """A parameter of `module`. Under fsdp its shards are gathered in `dtype`."""
    table = module.param(name, nn.initializers.normal(dim**-0.5), (rows, dim))
    shards: Sharded | None = module.get_variable(SHARDS, name)
    return table if shards is None else shards.gather(activation_type(dtype))


def token_logits(
    module: nn.Module, features: Float[Array, "*batch dim"], table: Float[Array, "vocab dim"], table_first: bool = False
) -> Float[Array, "*batch vocab"]:
    """`features @ table.T`. A model with 8-bit weights has the table a second time, as `output_kernel`.

    `table_first` decodes faster on a CPU, but rounds differently. GPT-2 and the Transformer keep their scores.
    """
    if table_first and not module.has_variable("params", OUTPUT_KERNEL):
        return matmul_transposed(features, table, module.dtype)
    return matmul(features, module.get_variable("params", OUTPUT_KERNEL, table.T), module.dtype)


class CharacterCNN(nn.Module):
    """A word's vector from its spelling (Kim et al. 2016): convolutions, the maximum over time, and a highway layer."""

    dim: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, spellings: CharacterIds) -> Float[Array, "batch length dim"]:
        letters = look_up(new_table(self, "letters", _ALPHABET, 16, self.dtype), spellings % _ALPHABET)
        found = MaxOverTime((2, 3, 4, 5), self.dim // 2, self.dtype, name="convolutions")(letters, spellings != 0)
        words = Dense(self.dim, self.dtype, name="projection")(nn.LayerNorm(name="norm")(found))
        gate, changed = jnp.split(Dense(2 * self.dim, self.dtype, name="highway")(words), 2, -1)
        return words + nn.sigmoid(gate - 2) * (nn.relu(changed) - words)
