"""The accelerators' fused attention kernels, and when each applies. `attention` is the way in."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

_SPLASH_TILE = 128


def choose(query: Array, key: Array, value: Array, causal: bool, masked: bool) -> Literal["xla", "cudnn", "splash"]:
    """The fastest back end that takes these operands on the default device."""
    device = jax.devices()[0]
    batch, queries, _, depth = query.shape
    keys = key.shape[1]
    if value.shape[-1] != depth or (causal and queries != keys):
        return "xla"
    if device.platform == "gpu" and "nvidia" in device.device_kind.lower():
        half_precision = query.dtype == key.dtype == value.dtype and query.dtype in (jnp.bfloat16, jnp.float16)
        even = not masked or queries % 2 == keys % 2 == 0
        if half_precision and even and depth % 8 == 0 and depth <= 128 and float(device.compute_capability) >= 8:
            return "cudnn"
    if device.platform == "tpu" and queries % _SPLASH_TILE == keys % _SPLASH_TILE == 0:
        # XLA cannot partition a Pallas kernel by itself, so several devices need a mesh to split the batch over.
        mesh = jax.sharding.get_abstract_mesh()
        if jax.device_count() == 1 or (not mesh.empty and batch % mesh.size == 0):
            return "splash"
    return "xla"


def cudnn(query: Array, key: Array, value: Array, causal: bool, allowed: Array | None) -> Array:
    mask = None if allowed is None else allowed[:, None]
    is_causal = causal and mask is None
    return jax.nn.dot_product_attention(query, key, value, mask=mask, is_causal=is_causal, implementation="cudnn")


def splash(query: Array, key: Array, value: Array, causal: bool, query_ids: Array, key_ids: Array) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as pallas

    _, queries, heads, depth = query.shape
    mask = (pallas.CausalMask if causal else pallas.FullMask)((queries, key.shape[1]))

    def attend(query: Array, key: Array, value: Array, query_ids: Array, key_ids: Array) -> Array:
        kernel = pallas.make_splash_mha_single_device(
            pallas.MultiHeadMask([mask] * heads), interpret=jax.default_backend() != "tpu"
        )
        heads_first = (x.swapaxes(1, 2) for x in (query * depth**-0.5, key, value))
        return jax.vmap(kernel)(*heads_first, pallas.SegmentIds(query_ids, key_ids)).swapaxes(1, 2)

    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.manual_axes:
        return attend(query, key, value, query_ids, key_ids)
    by_row = PartitionSpec(mesh.axis_names)
    sharded = jax.shard_map(attend, in_specs=by_row, out_specs=by_row, check_vma=False)
    return sharded(query, key, value, query_ids, key_ids)
