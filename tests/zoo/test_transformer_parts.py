"""The parts of the Transformer layer against their formulas, a swapped attention function, and the scanned stack."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from lexax import zoo
from lexax.train.engine.remat import rematerialized_layers
from lexax.zoo import architectures, decoding
from lexax.zoo.kernels.activations import activate
from lexax.zoo.kernels.attention import attention
from lexax.zoo.kernels.dropout import in_microbatch
from lexax.zoo.kernels.gathering import SHARDS, Sharded
from lexax.zoo.kernels.int8 import Int8Matrix
from lexax.zoo.kernels.normalization import rms_norm
from lexax.zoo.layers.basic import WHOLE_BATCH
from lexax.zoo.layers.positions import RelativeBias, rotary_frequencies
from lexax.zoo.layers.roles import Role, role_of
from lexax.zoo.layers.stack import sharing_traces
from lexax.zoo.layers.transformer import LayerConfig, TransformerLayer
from lexax.zoo.pipelines.weights import put_params, stored_types

KEY = jax.random.key(0)
TOKENS = np.random.default_rng(0).integers(3, 20, (4, 6))
SEGMENTS = np.array([[1, 1, 1, 2, 2, 0], [1] * 6, [1, 1, 0, 0, 0, 0], [0] * 6])
SIZES = {"dim": 8, "heads": 2, "hidden": 12}
MODELS = {
    "transformer": zoo.Transformer(zoo.TransformerConfig(**SIZES, encoder_layers=2, decoder_layers=2), 20),
    "bert": zoo.Bert(zoo.BertConfig(**SIZES, layers=2), 20),
    "gpt2": zoo.GPT2(zoo.GPT2Config(**SIZES, layers=2), 20),
}


def inputs_of(module):
    return (TOKENS, TOKENS, SEGMENTS, SEGMENTS) if isinstance(module, zoo.Transformer) else (TOKENS, SEGMENTS)


def random_variables(module, *inputs, **keywords):
    """Unlike `init`, it gives biases and norms values that show, and compiles nothing."""
    shapes, random = jax.eval_shape(partial(module.init, **keywords), KEY, *inputs), np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype("f"), shapes)


def configured(module, **settings):
    return module.clone(config=replace(module.config, **settings))


def training_loss(module, variables):
    logits = module.apply(variables, *inputs_of(module), train=True, rngs={"dropout": KEY})
    return jnp.where(SEGMENTS[..., None] > 0, jnp.sin(logits), 0).sum()


@cache
def loss_and_gradients(module):
    variables = random_variables(module, *inputs_of(module))
    return jax.jit(jax.value_and_grad(partial(training_loss, module)))(variables)


def textbook_attention(query, key, value, mask=None, bias=0):
    """It gives NaN for a query that sees no key."""
    assert mask.dtype == bool
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5 + bias
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)), value)


def layer_formula(config, params, x, bias):
    """One sequence through one layer, a head at a time, in NumPy."""
    (key_heads, depth), length = config.key_shape, len(x)

    def dense(name, x, within=params):
        assert ("bias" in within[name]) == (name in config.biases)
        return x @ within[name]["kernel"] + within[name].get("bias", 0)

    def norm(own, x):
        x = x - x.mean(-1, keepdims=True) if config.norm == "layer" else x
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + config.epsilon) * own["scale"] + own.get("bias", 0)

    def attend(x, own=params["self_attention"]):
        def head(name, index):
            rows = dense(name, x, own)[:, index * depth : (index + 1) * depth]
            if name != "value" and config.query_key_norm:
                rows = norm(own[f"{name}_norm"], rows)
            if name != "value" and config.rotary:
                angles = np.outer(np.arange(length), 100.0 ** -(np.arange(0, depth, 2) / depth))
                turned = (rows[:, : depth // 2] + 1j * rows[:, depth // 2 :]) * np.exp(1j * angles)
                rows = np.hstack([turned.real, turned.imag])
            return rows

        outputs = []
        for index in range(config.heads):
            shared = index * key_heads // config.heads
            scores = head("query", index) @ head("key", shared).T * (config.scale or depth**-0.5) + bias[index]
            odds = np.tril(np.exp(scores))
            outputs.append(odds / odds.sum(1, keepdims=True) @ head("value", shared))
        return dense("output", np.hstack(outputs), own)

    def feed_forward(x):
        activation = {"relu": lambda x: np.maximum(x, 0), "silu": lambda x: x / (1 + np.exp(-x))}[config.activation]
        hidden = activation(dense("gate", x)) * dense("expand", x) if config.gated else activation(dense("expand", x))
        return dense("contract", hidden)

    for own, branch in (params["self_norm"], attend), (params["feed_forward_norm"], feed_forward):
        x = x + branch(norm(own, x)) if config.pre_norm else norm(own, x + branch(x))
    return x


LLAMA = {"norm": "rms", "gated": True, "activation": "silu", "key_value_heads": 2, "rotary": rotary_frequencies(4, 100)}
PARTS = {
    "post-norm": {"pre_norm": False},
    "t5": {"norm": "rms", "biases": (), "scale": 1.0, "head_dim": 6},
    "qwen": LLAMA | {"biases": ("query", "key", "value"), "query_key_norm": True},
    "another function": LLAMA | {"scale": 0.3, "attention_fn": textbook_attention},
}


@pytest.mark.parametrize("parts", PARTS.values(), ids=PARTS)
def test_a_layer_is_its_formula_with_or_without_a_cache(parts):
    layer = TransformerLayer(config := LayerConfig(dim=16, heads=4, hidden=12, causal=True, **parts))
    x, bias = (np.random.default_rng(1).normal(size=shape).astype("f") for shape in [(1, 5, 16), (4, 5, 5)])
    positions = np.arange(5)
    variables = random_variables(layer, x, None, positions=positions)

    @jax.jit
    def run(variables):
        cache, steps = config.empty_cache(1, 5), []
        assert cache.key.shape == (1, 5, parts.get("key_value_heads", 4), parts.get("head_dim", 4))
        for new in slice(0, 4), slice(4, 5):
            output, cache = layer.apply(variables, x[:, new], None, None, cache, positions[new], bias[:, new])
            steps.append(output)
        return layer.apply(variables, x, None, positions=positions, bias=bias)[0], jnp.concatenate(steps, 1)

    for output in run(variables):
        np.testing.assert_allclose(output[0], layer_formula(config, variables["params"], x[0], bias), atol=1e-4)


def test_rms_norm_and_silu_keep_their_formulas_in_16_bits():
    x = np.array([300.0, -400.0, 1.0, -2.0], np.float16)  # The squares overflow float16.
    wide, normalized = x.astype("f"), rms_norm(jnp.asarray(x), jnp.full(4, 2.0), 1e-6)
    assert normalized.dtype == np.float16
    np.testing.assert_allclose(normalized, 2 * wide / np.sqrt((wide**2).mean()), rtol=1e-3)
    np.testing.assert_allclose(activate("silu", jnp.asarray(x[2:])), wide[2:] / (1 + np.exp(-wide[2:])), rtol=3e-3)


@pytest.mark.parametrize(
    ("bidirectional", "buckets"),
    [
        (True, {0: 0, -7: 7, -11: 8, -12: 9, -16: 10, -64: 14, -90: 14, -91: 15, -999: 15, 1: 17, 32: 28, 999: 31}),
        (False, {0: 0, 5: 0, -15: 15, -18: 16, -19: 17, -64: 26, -112: 30, -113: 31, -999: 31}),
    ],
)
def test_relative_bias_has_the_buckets_of_t5(bidirectional, buckets):
    table, module = np.arange(32.0)[:, None] * [1, -1], RelativeBias(2, bidirectional=bidirectional)
    bias = jax.jit(module.apply)({"params": {"bucket_biases": table}}, np.array([1000]), 1000 + np.array([*buckets]))
    np.testing.assert_array_equal(bias[:, 0], table[[*buckets.values()]].T)


def test_activation_dropout_acts_inside_the_feed_forward_network():
    layer, x = (
        TransformerLayer(LayerConfig(dim=2, heads=1, hidden=1, activation_dropout=0.5)),
        np.zeros((1, 64, 2), "f"),
    )
    variables = jax.tree.map(np.zeros_like, random_variables(layer, x, None))
    variables["params"]["expand"]["bias"] += 1
    variables["params"]["contract"]["kernel"] += 1
    train = nn.apply(lambda layer: layer(x, None, dropout_keys=layer.dropout_keys())[0], layer)
    assert np.unique(jax.jit(train)(variables, rngs={"dropout": KEY})[0], axis=0).tolist() == [[0, 0], [2, 2]]


def test_roles_choose_what_is_cast_and_quantized():
    layer = TransformerLayer(LayerConfig(**SIZES, gated=True, query_key_norm=True))
    params = random_variables(layer, np.zeros((1, 2, 8), "f"), None)["params"] | {"embedding": np.ones((3, 8), "f")}
    matrices = {path for path in flatten_dict(params) if path[-1] == "kernel"}
    cast, quantized = (
        flatten_dict(put_params(params, None, stored_types(layer, params, to))) for to in ("bfloat16", "int8")
    )
    assert {path for path in cast if cast[path].dtype == jnp.bfloat16} == matrices
    assert {path for path in quantized if isinstance(quantized[path], Int8Matrix)} == matrices
    roles = [role_of(f"layers_0/{path}") for path in ("gate/kernel", "gate/bias", "key_norm/scale", "bucket_biases")]
    assert roles == [Role.FEED_FORWARD_INPUT, Role.WIDE_BIAS, Role.OTHER, Role.RELATIVE_BIAS]


@pytest.mark.parametrize(
    ("name", "function"),
    [("transformer", textbook_attention), ("bert", nn.dot_product_attention), ("gpt2", jax.nn.dot_product_attention)],
)
def test_another_attention_function_trains_alike_on_packed_rows(name, function):
    swapped = MODELS[name].clone(attention_fn=function)
    chex.assert_trees_all_close(loss_and_gradients(swapped), loss_and_gradients(MODELS[name]), atol=1e-4, rtol=1e-4)
    assert architectures.describe(swapped.clone(scan_layers=True)) == architectures.describe(MODELS[name])


@pytest.mark.parametrize("name", ["transformer", "gpt2"])
def test_another_attention_function_decodes_from_the_cache(name):
    def wider(query, key, value, **keywords):
        return nn.dot_product_attention(query / 3, key, value, **keywords)

    module, tokens = MODELS[name].clone(attention_fn=wider), TOKENS[:2, :2]
    first, inputs = ((TOKENS[:2],), TOKENS[:2]) if name == "transformer" else ((), (tokens, np.array([0, 0])))
    variables, decoder = random_variables(module, *first, tokens), decoding.decoder_of(module, 2, 1, 2, suppressed=())

    @jax.jit
    def run(params):
        context, carry = decoder.start(params, inputs)
        steps = jax.lax.scan(lambda carry, token: decoder.advance(params, context, carry, token)[::-1], carry, tokens.T)
        return steps[1].swapaxes(0, 1), *(each.apply(variables, *first, tokens) for each in (module, MODELS[name]))

    stepwise, whole, unswapped = run(variables["params"])
    np.testing.assert_allclose(stepwise, whole, atol=1e-4)
    assert not np.allclose(whole, unswapped, atol=1e-3)


def test_all_layers_gives_the_weights_of_the_attention_function():
    def uniform(query, key, value, mask):
        return textbook_attention(0 * query, key, value, mask)

    module = MODELS["bert"].clone(attention_fn=uniform)
    weights = zoo.all_layers(module, random_variables(module, TOKENS)["params"], TOKENS, SEGMENTS).weights
    together = (SEGMENTS[:, :, None] == SEGMENTS[:, None]) & (SEGMENTS[:, None] > 0)
    expected = together / together.sum(-1, keepdims=True).clip(1)
    np.testing.assert_allclose(weights, np.broadcast_to(expected[:, None], (2, 4, 2, 6, 6)), atol=1e-6)


def test_an_attention_function_must_take_the_mask():
    with pytest.raises(TypeError, match="'mask'"):
        random_variables(MODELS["gpt2"].clone(attention_fn=lambda query, key, value: value), TOKENS)


def test_a_partial_of_our_kernel_keeps_its_fused_back_end():
    module = MODELS["gpt2"].clone(attention_fn=partial(attention, backend="splash"))
    assert "pallas_call" in str(jax.make_jaxpr(module.init)(KEY, np.ones((1, 128), int)))


@pytest.mark.parametrize("name", MODELS)
def test_attention_dropout_is_the_same_in_any_number_of_microbatches(name):
    module = configured(MODELS[name], dropout=0.0, attention_dropout=0.5)
    variables = random_variables(module, *inputs_of(module))

    @partial(jax.jit, static_argnums=(0, 1))
    def outputs(train, count, index):
        rngs, inputs = {"dropout": jax.random.key(index), WHOLE_BATCH: KEY}, inputs_of(module)
        with in_microbatch(index, count):
            rows = (jnp.asarray(each).reshape(-1, count, 6)[:, index] for each in inputs)
            return module.apply(variables, *rows, train=train, rngs=rngs)

    whole = outputs(True, 1, 0)
    for index in 0, 1:
        np.testing.assert_allclose(outputs(True, 2, index), whole[index::2], atol=1e-4)
    assert not np.allclose(whole, outputs(False, 1, 0), atol=1e-2)


@pytest.mark.parametrize("name", MODELS)
def test_a_scanned_stack_has_the_same_parameters_dropout_and_gradients(name):
    unrolled, scanned = (configured(MODELS[name], attention_dropout=0.2).clone(scan_layers=on) for on in (False, True))
    chex.assert_trees_all_close(loss_and_gradients(scanned), loss_and_gradients(unrolled), atol=1e-4, rtol=1e-4)


def test_a_scan_traces_one_layer_and_rematerializes_it_whole():
    def program(layers, scan, remat=False):
        module = configured(MODELS["gpt2"], layers=layers).clone(scan_layers=scan)
        variables = random_variables(module, TOKENS)
        with rematerialized_layers() if remat else nullcontext():
            return jax.make_jaxpr(partial(training_loss, module))(variables)

    products = [str(program(*each)).count("dot_general") for each in [(2, True), (13, True), (13, None), (2, None)]]
    assert products[0] == products[1] == products[2] < products[3]
    [scan] = [step for step in program(2, True, remat=True).eqns if step.primitive.name == "scan"]
    assert [step.primitive.name[:5] in ("remat", "check") for step in scan.params["jaxpr"].eqns] == [True]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_scan_stores_the_outputs_of_dense_layers_and_no_attention_weights(dtype):
    module = configured(MODELS["gpt2"], layers=2).clone(scan_layers=True, dtype=dtype)
    variables = random_variables(module, TOKENS)

    def stored_widths():
        steps = jax.make_jaxpr(jax.grad(lambda variables: training_loss(module, variables)))(variables).eqns
        forward = next(step for step in steps if step.primitive.name == "scan")
        shapes = [array.aval.shape for array in forward.outvars]
        assert all(len(shape) <= 4 for shape in shapes)
        return [shape[-1] for shape in shapes if shape[:-1] == (2, *TOKENS.shape)]

    assert stored_widths().count(module.config.hidden) == 1
    with rematerialized_layers():
        assert stored_widths() == [module.config.dim]


def test_a_scan_reads_fully_sharded_weights():
    mesh = jax.make_mesh((jax.device_count(),), ("fsdp",), axis_types=(jax.sharding.AxisType.Auto,))
    stored, used = jax.NamedSharding(mesh, jax.P("fsdp")), jax.NamedSharding(mesh, jax.P())
    module = MODELS["gpt2"].clone(scan_layers=True)

    def loss(variables):
        shards = jax.tree.map(lambda leaf: Sharded(leaf, stored, used), variables["params"])
        return training_loss(module, variables | {SHARDS: shards})

    with jax.set_mesh(mesh):
        actual = jax.jit(jax.value_and_grad(loss))(jax.device_put(random_variables(module, TOKENS), stored))
    chex.assert_trees_all_close(actual, loss_and_gradients(MODELS["gpt2"]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_layers_that_share_a_trace_give_the_same_loss_and_gradients(name):
    module = MODELS[name]
    variables = random_variables(module, *inputs_of(module))
    plain, shared = (
        jax.jit(jax.value_and_grad(wrap(partial(training_loss, module)))).trace(variables)
        for wrap in (lambda loss: loss, sharing_traces())
    )
    assert str(shared.jaxpr).count("dot_general") < str(plain.jaxpr).count("dot_general")
    chex.assert_trees_all_close(*(each.lower().compile()(variables) for each in (plain, shared)), atol=1e-4, rtol=1e-4)
