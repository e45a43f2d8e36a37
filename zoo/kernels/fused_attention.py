"""The accelerators' fused attention kernels, and when each applies. Call them through `attention`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from .devices import mesh_of

Backend = Literal["xla", "cudnn", "splash"]

_SPLASH_TILE = 128
# The longest side of a block of scores. From v5p on, a core has the vector memory and the matrix units for more.
_SPLASH_BLOCKS = {"TPU v2": 256, "TPU v3": 256, "TPU v4": 512, "TPU v5 lite": 512}
_NEWER_SPLASH_BLOCK = 1024

_portable = ContextVar("portable", default=False)


@contextmanager
def portable() -> Iterator[None]:
    """For tracing a program that must run on any platform: within it, no fused kernel is chosen."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def choose(query: Array, key: Array, value: Array, causal: bool, masked: bool) -> Backend:
    """The fastest back end that takes these operands on the default device. `masked` is any mask but lengths."""
    device = jax.devices()[0]
    _, queries, _, depth = query.shape
    keys = key.shape[1]
    # Neither kernel multiplies float32 exactly.
    narrow = query.dtype == key.dtype == value.dtype and query.dtype in (jnp.bfloat16, jnp.float16)
    if _portable.get() or not narrow or value.shape[-1] != depth or (causal and queries != keys):
        return "xla"
    if device.platform == "gpu" and "nvidia" in device.device_kind.lower():
        even = not masked or queries % 2 == keys % 2 == 0
        if even and queries > 1 and depth % 8 == 0 and depth <= 128 and float(device.compute_capability) >= 8:
            return "cudnn"
    if device.platform == "tpu" and queries % _SPLASH_TILE == keys % _SPLASH_TILE == 0:
        return "splash"
    return "xla"


def cudnn(
    query: Array, key: Array, value: Array, causal: bool, scale: float, lengths: Array | None, allowed: Array | None
) -> Array:
    """It skips the blocks that `causal` and `lengths` rule out. `allowed` is any other mask, and is read whole."""

    def attend(query: Array, key: Array, value: Array, lengths: Array | None, allowed: Array | None) -> Array:
        mask = None if allowed is None else allowed[:, None]
        return jax.nn.dot_product_attention(
            query,
            key,
            value,
            mask=mask,
            scale=scale,
            is_causal=causal,
            key_value_seq_lengths=lengths,
            implementation="cudnn",
        )

    return _on_each_device(attend, query, key, value, lengths, allowed)


def splash(
    query: Array, key: Array, value: Array, causal: bool, scale: float, segments: tuple[Array, Array] | None
) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as pallas

    queries, keys = query.shape[1], key.shape[1]
    mask = (pallas.CausalMask if causal else pallas.FullMask)((queries, keys))
    tall, wide = splash_block(queries), splash_block(keys)
    inner = math.gcd(wide, 512)  # The keys of a block are multiplied in runs of this many, forward and backward.
    blocks = pallas.BlockSizes(tall, wide, inner, tall, wide, inner, use_fused_bwd_kernel=True)

    def attend(query: Array, key: Array, value: Array, segments: tuple[Array, Array] | None) -> Array:
        kernel = pallas.make_splash_mha_single_device(
            pallas.MultiHeadMask([mask] * query.shape[2]), block_sizes=blocks, interpret=jax.default_backend() != "tpu"
        )
        heads_first = (x.swapaxes(1, 2) for x in (query * scale, key, value))
        return jax.vmap(kernel)(*heads_first, segments and pallas.SegmentIds(*segments)).swapaxes(1, 2)

    return _on_each_device(attend, query, key, value, segments)


def splash_block(length: int) -> int:
    """The largest block that suits the chip and divides `length`. The kernel's own 128 leaves a TPU mostly idle."""
    kind = jax.devices()[0].device_kind
    return math.gcd(length, next((n for name, n in _SPLASH_BLOCKS.items() if name in kind), _NEWER_SPLASH_BLOCK))


def _on_each_device(attend: Callable[..., Array], query: Array, key: Array, value: Array, *masks: object) -> Array:
    """XLA cannot partition these kernels, so each device is handed its rows and heads.

    The `tensor` axis splits the key heads if it can, and else the rows. An axis that divides neither repeats work.
    """
    mesh, (rows, _, heads, _) = mesh_of(query), key.shape
    if mesh.size <= 1 or mesh.manual_axes:
        return attend(query, key, value, *masks)
    by_head = "tensor" if "tensor" in mesh.shape and heads % mesh.shape["tensor"] == 0 else None
    by_row = []
    for axis, size in mesh.shape.items():
        if axis != by_head and rows % size == 0:
            by_row.append(axis)
            rows //= size
    operand, mask = PartitionSpec(tuple(by_row), None, by_head), PartitionSpec(tuple(by_row))
    specs = (operand,) * 3 + (mask,) * len(masks)
    return jax.shard_map(attend, mesh=mesh, in_specs=specs, out_specs=operand, check_vma=False)(
        query, key, value, *masks
    )
