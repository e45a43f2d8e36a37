from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import AxisType

from lexax.zoo.kernels import fused_attention
from lexax.zoo.kernels.attention import KeyValueCache, attention


def formula(query, key, value, allowed):
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(query.shape[-1])
    weights = jax.nn.softmax(jnp.where(allowed[:, None], scores, -1e9)) * allowed.any(-1)[:, None, :, None]
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value), weights


def operands(length, batch=2, depth=8):
    return tuple(np.random.default_rng(0).normal(size=(3, batch, length, 2, depth)).astype("f"))


def masks(kind, length):
    """The kernel's keywords, and what they mean. With padding or packing, some queries see nothing."""
    position = np.arange(length)
    options, allowed = {}, np.ones((2, length, length), bool)
    if "causal" in kind:
        options["causal"] = True
        allowed &= position[:, None] >= position
    if "padding" in kind:
        options["key_mask"] = np.stack([(position > 1) & (position < length - 2), position < 0])
        allowed &= options["key_mask"][:, None]
    if "lengths" in kind:
        options["key_lengths"] = np.array([length - 3, 0], "i")
        allowed &= (position < options["key_lengths"][:, None])[:, None]
    if "packed" in kind:
        segments = np.stack([(position * 4 // length + 1) % 4, position * 2 // length + 1]).astype("i")
        options["segments"] = segments, segments
        allowed &= (segments[:, :, None] == segments[:, None]) & (segments[:, None] > 0)
    return options, allowed


def with_gradients(function, arrays):
    def run(*arrays):
        output, pull_back = jax.vjp(function, *arrays)
        return output, pull_back(jnp.cos(jnp.arange(output.size)).reshape(output.shape).astype(output.dtype))

    return jax.jit(run)(*arrays)


@pytest.mark.parametrize("kind", ["none", "causal", "padding", "packed", "causal lengths", "causal padding packed"])
@pytest.mark.parametrize("backend", ["xla", "splash", "cudnn"])
def test_value_and_gradient_match_the_formula(backend, kind, monkeypatch):
    length, dtype, tolerance = (128 if backend == "splash" else 12), jnp.float32, 2e-5
    if backend == "cudnn" and jax.default_backend() == "gpu":
        dtype, tolerance = jnp.bfloat16, 5e-2
    elif backend == "cudnn":
        # With no GPU this checks the masks that cuDNN is handed, on JAX's reference for the same call.
        real = jax.nn.dot_product_attention
        monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **k: real(*a, **k | {"implementation": "xla"}))
    (options, allowed), arrays = masks(kind, length), operands(length)

    def kernel(*arrays):
        return attention(*(x.astype(dtype) for x in arrays), **options, backend=backend).astype(jnp.float32)

    actual = with_gradients(kernel, arrays)
    chex.assert_tree_all_finite(actual)
    chex.assert_trees_all_close(actual, with_gradients(lambda *x: formula(*x, allowed)[0], arrays), atol=tolerance)
    assert not np.asarray(actual[0])[~allowed.any(-1)].any()


@pytest.mark.parametrize("backend", ["xla", "splash", "cudnn"])
def test_fewer_key_heads_and_another_scale(backend, monkeypatch):
    real, length = jax.nn.dot_product_attention, 128 if backend == "splash" else 12
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, **k: real(*a, **k | {"implementation": "xla"}))
    (options, allowed), (query, key, value) = masks("causal packed", length), operands(length)
    arrays = np.concatenate([query, key + value, -query], 2), key, value

    def repeated(query, key, value):
        return formula(query * 0.2 * 8**0.5, key.repeat(3, 2), value.repeat(3, 2), allowed)[0]

    actual = with_gradients(partial(attention, **options, scale=0.2, backend=backend), arrays)
    chex.assert_trees_all_close(actual, with_gradients(repeated, arrays), atol=2e-5)


@pytest.mark.parametrize(
    ("batch", "mask_shape", "dtype"), [((2,), (2, 1, 5, 5), "f"), ((2, 3), (3, 2, 1, 5), bool), ((), (5, 5), bool)]
)
def test_masks_bias_and_batch_axes_are_those_of_flax(batch, mask_shape, dtype):
    random = np.random.default_rng(0)
    arrays = *random.normal(size=(3, *batch, 5, 2, 4)).astype("f"), random.normal(size=(2, 5, 5)).astype("f")
    mask = ((random.random(mask_shape) < 0.5) | (np.arange(5) == 0)).astype(dtype)
    ours, theirs = (with_gradients(partial(each, mask=mask), arrays) for each in (attention, nn.dot_product_attention))
    chex.assert_trees_all_close(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("library", ["linen", "nnx"])
def test_it_is_an_attention_fn_for_flax(library):
    states, key = np.random.default_rng(0).normal(size=(2, 3, 4, 6)).astype("f"), jax.random.key(0)

    @partial(jax.jit, static_argnums=(0, 1))
    def run(function, deterministic):
        options = {"attention_fn": function, "dropout_rate": 0.5, "deterministic": deterministic}
        call = {"mask": nn.make_causal_mask(states[..., 0]), "sow_weights": True}
        if library == "nnx":
            layer = nnx.MultiHeadAttention(2, 6, decode=False, rngs=nnx.Rngs(0), **options)
            return layer(states, **call), jax.tree.leaves(nnx.state(layer, nnx.Intermediate))
        layer = nn.MultiHeadDotProductAttention(2, **options)
        output, variables = layer.init_with_output(key, states, mutable=True, **call)
        return output, variables["intermediates"]

    expected = run((nnx if library == "nnx" else nn).dot_product_attention, True)
    chex.assert_trees_all_close(run(attention, True), expected, atol=1e-5)
    assert not np.allclose(run(attention, False)[0], expected[0], atol=0.01)


@pytest.mark.parametrize("broadcast", [False, True])
def test_dropout_zeroes_some_weights_and_scales_the_others(broadcast):
    query, key, _ = operands(32, depth=32)
    one_hot = np.broadcast_to(np.eye(32, dtype="f")[:, None], key.shape)
    options = {"dropout_rate": 0.25, "broadcast_dropout": broadcast, "return_weights": True}
    output, weights = jax.jit(partial(attention, **options))(query, key, one_hot, dropout_rng=jax.random.key(0))
    kept = np.asarray(output).swapaxes(1, 2) > 0
    np.testing.assert_allclose(output.swapaxes(1, 2), kept * weights / 0.75, rtol=1e-5)
    assert kept.mean() == pytest.approx(0.75, abs=0.04) and (kept == kept[0, 0]).all() == broadcast
    with pytest.raises(ValueError, match="dropout_rng"):
        attention(query, key, one_hot, **options)


def test_weights_on_request():
    options, allowed = masks("causal packed", 12)
    actual = attention(*operands(12), **options, return_weights=True)
    chex.assert_trees_all_close(actual, formula(*operands(12), allowed), atol=1e-5)


def test_a_cache_fed_in_pieces_equals_one_causal_pass():
    query, key, value = operands(7)
    cache, outputs = KeyValueCache.empty(2, 10, 2, 8), []
    for piece in slice(0, 4), slice(4, 5), slice(5, 7):
        start, cache = cache.length, cache.append(key[:, piece], value[:, piece])
        outputs.append(attention(query[:, piece], cache.key, cache.value, causal=True, query_start=start))
    np.testing.assert_allclose(jnp.concatenate(outputs, 1), attention(query, key, value, causal=True), atol=1e-5)


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [((4, 1), 4), ((2, 2), 2), ((1, 4), 4), ((1, 4), 1)],
    ids=["rows", "heads", "odd heads", "neither"],
)
@pytest.mark.parametrize("mesh_is_set", [True, False], ids=["training", "inference"])
def test_splash_under_a_mesh(sizes, rows, mesh_is_set):
    if jax.device_count() != 4:
        pytest.skip("needs 4 devices")
    mesh, arrays = jax.make_mesh(sizes, ("data", "tensor"), axis_types=(AxisType.Auto,) * 2), operands(128, batch=rows)
    placed, fused = (
        jax.device_put(arrays, jax.NamedSharding(mesh, jax.P())),
        partial(attention, causal=True, backend="splash"),
    )
    with jax.set_mesh(mesh) if mesh_is_set else nullcontext():
        assert "shard_map" in str(jax.make_jaxpr(fused)(*placed))
        sharded = with_gradients(fused, placed)
    chex.assert_trees_all_close(sharded, with_gradients(partial(attention, causal=True), arrays), atol=2e-5)


@pytest.mark.parametrize(
    ("kind", "length", "block"), [("TPU v5 lite", 1024, 512), ("TPU v6 lite", 2048, 1024), ("TPU v4", 384, 128)]
)
def test_splash_blocks_suit_the_chip_and_divide_the_length(kind, length, block, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(device_kind=kind)])
    assert fused_attention.splash_block(length) == block


def test_cudnn_is_given_no_mask_for_what_it_can_skip_by_itself(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda query, *_, **options: calls.append(options) or query)
    attention(*operands(10), causal=True, key_lengths=np.array([4, 10]), backend="cudnn")
    assert calls[0]["mask"] is None and calls[0]["is_causal"] and calls[0]["key_value_seq_lengths"].shape == (2,)


H100 = SimpleNamespace(platform="gpu", device_kind="NVIDIA H100", compute_capability="9.0")
T4 = SimpleNamespace(platform="gpu", device_kind="Tesla T4", compute_capability="7.5")
AMD = SimpleNamespace(platform="gpu", device_kind="AMD Instinct MI300X")
TPU, CPU = SimpleNamespace(platform="tpu"), SimpleNamespace(platform="cpu")


@pytest.mark.parametrize(
    ("device", "count", "dtype", "length", "depth", "expected"),
    [
        (H100, 1, jnp.bfloat16, 64, 64, "cudnn"),
        (H100, 1, jnp.float32, 64, 64, "xla"),
        (H100, 1, jnp.bfloat16, 63, 64, "xla"),
        (H100, 1, jnp.bfloat16, 64, 20, "xla"),
        (H100, 1, jnp.bfloat16, 64, 256, "xla"),
        (T4, 1, jnp.float16, 64, 64, "xla"),
        (AMD, 1, jnp.bfloat16, 64, 64, "xla"),
        (TPU, 1, jnp.bfloat16, 256, 64, "splash"),
        (TPU, 1, jnp.bfloat16, 64, 64, "xla"),
        (TPU, 8, jnp.bfloat16, 256, 64, "splash"),
        (TPU, 1, jnp.float32, 256, 64, "xla"),
        (CPU, 1, jnp.bfloat16, 256, 64, "xla"),
    ],
)
def test_the_back_end_follows_device_and_shape(device, count, dtype, length, depth, expected, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [device] * count)
    monkeypatch.setattr(jax, "device_count", lambda: count)
    x = jax.ShapeDtypeStruct((8, length, 4, depth), dtype)
    assert fused_attention.choose(x, x, x, causal=True, masked=True) == expected
