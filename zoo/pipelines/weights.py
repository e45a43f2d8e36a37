"""Putting parameters on devices in a precision, one array at a time, so that no second copy of a model is held."""

from typing import Protocol, runtime_checkable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ..abilities import Precision
from ..formats.huggingface.files import release
from ..kernels.int8 import Int8Matrix, is_int8
from ..layers.attention_fn import AttentionFn
from ..layers.embeddings import OUTPUT_KERNEL
from ..layers.roles import LAYER_MATRICES, MATRICES, Role, map_with_roles
from ..models.gpt2 import GPT2
from ..models.transformer import Transformer
from .meshes import network_shardings
from .placement import put, to_host


@runtime_checkable
class TransformerWriter(Protocol):
    """A Transformer with a language-model output."""

    attention_fn: AttentionFn

    def logits(self, features: Array) -> Array: ...


def abstract(params: PyTree) -> PyTree:
    """Their shapes and types. Nothing is read."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)), params
    )


def stored_types(module: nn.Module, params: PyTree, precision: Precision) -> PyTree:
    """The abstract parameters in `precision`. Norms, biases and positions are always float32."""
    # These two were released with float32 token tables, and keep their results.
    narrow_tables = isinstance(module, TransformerWriter) and not isinstance(module, GPT2 | Transformer)

    def stored(role: Role, leaf: Array) -> PyTree:
        if isinstance(leaf, Int8Matrix) or not jnp.issubdtype(leaf.dtype, jnp.floating):
            return abstract(leaf)
        if precision == "int8" and role in LAYER_MATRICES:
            return Int8Matrix.abstract(*leaf.shape)
        narrow = precision == "bfloat16" and role in MATRICES
        narrow |= precision != "float32" and role is Role.TOKEN_EMBEDDING and narrow_tables
        return jax.ShapeDtypeStruct(leaf.shape, jnp.bfloat16 if narrow else jnp.float32)

    return map_with_roles(stored, params)


def inference_types(module: nn.Module, params: PyTree, precision: Precision) -> PyTree:
    """`stored_types`. int8 also has a rounded copy of the output layer's table."""
    types = stored_types(module, params, precision)
    if precision != "int8":
        return types
    if not isinstance(module, TransformerWriter):
        raise UserError(f"int8 is for Transformers that generate text, and this is a {type(module).__name__} model")
    return types | {OUTPUT_KERNEL: Int8Matrix.abstract(*_output_table(params).shape[::-1])}


def put_for_inference(module: nn.Module, params: PyTree, precision: Precision, mesh: Mesh | None) -> PyTree:
    types = inference_types(module, params, precision)
    if OUTPUT_KERNEL in types and OUTPUT_KERNEL not in params:
        params = params | {OUTPUT_KERNEL: _output_table(params).T}
    return put_params(params, mesh, types)


def put_params(params: PyTree, mesh: Mesh | None, types: PyTree = None) -> PyTree:
    """`params` with the abstract `types`, on `mesh` or else on the first device."""
    types = abstract(params) if types is None else types
    (wanted, structure), leaves = jax.tree.flatten(types, is_int8), jax.tree.leaves(params, is_int8)
    shardings = jax.tree.leaves(network_shardings(types, mesh), is_int8) if mesh else [None] * len(leaves)
    # The largest go first, so that their copies on the host come and go while little else is held.
    for index in sorted(range(len(leaves)), key=lambda index: -np.prod(wanted[index].shape)):
        leaves[index] = jax.block_until_ready(_put_as(leaves[index], wanted[index], shardings[index]))
    return jax.tree.unflatten(structure, leaves)


def _put_as(leaf: PyTree, wanted: jax.ShapeDtypeStruct | Int8Matrix, sharding: PyTree) -> PyTree:
    if isinstance(wanted, Int8Matrix):
        if isinstance(leaf, Int8Matrix) and (sharding is None or leaf.values.sharding == sharding.values):
            return leaf
        rounded = to_host(leaf)
        if not isinstance(rounded, Int8Matrix):
            rounded = Int8Matrix.of(rounded)
            release(leaf)
        return jax.tree.map(put, rounded, sharding) if sharding else jax.device_put(rounded)
    if isinstance(leaf, jax.Array) and (sharding is None or leaf.sharding == sharding):
        return leaf.astype(wanted.dtype)
    return put(to_host(leaf) if isinstance(leaf, jax.Array) else leaf, sharding, wanted.dtype)


def _output_table(params: PyTree) -> Array:
    return params["output_embedding"] if "output_embedding" in params else params["embedding"]
