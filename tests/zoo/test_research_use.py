"""The modules and kernels, as research code calls them."""

from dataclasses import is_dataclass
from functools import partial
from itertools import islice

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lexax import data, zoo
from lexax.zoo.configs.captioning import ResNetConfig
from lexax.zoo.models.resnet import ResNet


def test_a_hole_in_a_mask_takes_up_a_position():
    positions = zoo.layers.positions.positions_with_gaps(np.array([[0, 1, 1, 0, 1, 2, 0, 2, 0]]))
    assert positions.tolist() == [[0, 0, 1, 0, 3, 0, 0, 2, 0]]


def test_each_token_type_has_its_own_embedding():
    module, ids = zoo.Bert(zoo.BertConfig(dim=8, heads=1, layers=1, token_types=3), 9, head="none"), np.array([[5, 6]])
    variables, apply = jax.jit(module.init)(jax.random.key(0), ids), jax.jit(module.apply)
    assert len({apply(variables, ids, ids > 0, np.full_like(ids, kind)).tobytes() for kind in range(3)}) == 3


def test_the_attention_kernel_takes_a_mask_from_flax():
    states, mask = np.random.default_rng(0).normal(size=(2, 4, 6)), nn.make_causal_mask(np.ones((2, 4)))
    expected, variables = nn.MultiHeadAttention(2).init_with_output(jax.random.key(0), states, mask=mask)
    ours = nn.MultiHeadAttention(2, attention_fn=zoo.kernels.attention.attention)
    np.testing.assert_allclose(ours.apply(variables, states, mask=mask), expected, atol=1e-5)


def test_an_error_comes_out_of_prefetch_as_it_went_in():
    def batch(step):
        return {"x": np.array([1 // (3 - step)])}

    with pytest.raises(ZeroDivisionError):
        list(islice(data.prefetch(batch), 6))


def test_a_temperature_of_0_is_greedy():
    assert zoo.Search(temperature=0, top_p=0.9) == zoo.Search(beam=1)


TOKENS, PIXELS = np.ones((2, 7), int), np.ones((2, 64, 64, 3), np.uint8)
PAIR, CAPTIONED, SMALL = (TOKENS, TOKENS[:, :5]), (PIXELS, TOKENS[:, :5]), {"dim": 8, "hidden": 12}
SOURCE, TARGET, ATTENDED = (2, 7, 12), (2, 5, 12), (2, 1, 5, 7)


@pytest.mark.parametrize(
    ("config", "inputs", "states", "weights"),
    [
        (
            zoo.TransformerConfig(dim=12, encoder_layers=1, decoder_layers=1),
            PAIR,
            {"source_embeddings": SOURCE, "encoder_0": SOURCE, "decoder_0": TARGET, "output": (2, 5, 9)},
            {
                "encoder_0/self_attention": (2, 4, 7, 7),
                "decoder_0/self_attention": (2, 4, 5, 5),
                "decoder_0/source_attention": (2, 4, 5, 7),
            },
        ),
        (zoo.SutskeverConfig(**SMALL), PAIR, {"stream/1": SOURCE, "stream/1#2": TARGET}, {}),
        (zoo.EncoderDecoderConfig(**SMALL), PAIR, {"encoder/0": SOURCE, "decoder/0": TARGET}, {}),
        (
            zoo.RNNSearchConfig(**SMALL),
            PAIR,
            {"encoder/0": SOURCE, "decoder": TARGET},
            {"decoder/source_attention": ATTENDED},
        ),
        (
            zoo.GNMTConfig(**SMALL),
            PAIR,
            {"encoder_bottom/0": SOURCE, "decoder/0": TARGET},
            {"source_attention": ATTENDED},
        ),
        (zoo.RecurrentLMConfig(**SMALL), [TOKENS], {"embeddings": (2, 7, 8), "layers/0": SOURCE}, {}),
        (zoo.SkipThoughtConfig(**SMALL), [TOKENS], {"encoder/0": SOURCE, "output": (2, 12)}, {}),
        (zoo.ShowTellConfig(**SMALL), CAPTIONED, {"vision/layer_0": (2, 16, 16, 32), "decoder/0#2": TARGET}, {}),
        (zoo.ShowAttendTellConfig(**SMALL), CAPTIONED, {"decoder": TARGET}, {"decoder/source_attention": (2, 1, 5, 4)}),
        (zoo.TextCNNConfig(filters=4), [TOKENS], {"responses": SOURCE, "pooled": SOURCE, "output": (2, 2)}, {}),
        (zoo.SkipGramConfig(12), [TOKENS], {"hidden": SOURCE}, {}),
        (zoo.CBOWConfig(12), [TOKENS], {"hidden": (2, 12)}, {}),
        (zoo.FastTextConfig(12), [TOKENS], {"hidden": (2, 12)}, {}),
        (zoo.Doc2VecConfig(12), [TOKENS[:, 0], TOKENS], {"hidden": (2, 12)}, {}),
        (zoo.SIFConfig(7), [TOKENS], {"output": (2, 7)}, {}),
        (ResNetConfig(depths=(2,), widths=(8,)), [PIXELS], {"stem": (2, 32, 32, 64), "block_0_1": (2, 16, 16, 8)}, {}),
    ],
    ids=lambda value: type(value).__name__ if is_dataclass(value) else "",
)
def test_all_layers_names_the_layers_of_every_architecture(config, inputs, states, weights):
    module = ResNet(config) if isinstance(config, ResNetConfig) else zoo.build(config, 9)
    params = jax.eval_shape(module.init, jax.random.key(0), *inputs)["params"]
    layers = jax.eval_shape(partial(zoo.all_layers, module), params, *inputs)
    assert {name: layers.states[name].shape for name in states} == states
    assert {name: array.shape for name, array in layers.weights.items()} == weights
    assert not any("drop" in name.lower() or "query" in name for name in layers.states)


def test_all_layers_of_a_users_module_come_in_order():
    class Mine(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.MultiHeadAttention(1, name="attention")(nn.Dense(4, name="first")(x), sow_weights=True)

    x = np.random.default_rng(0).normal(size=(1, 3, 2)).astype("f")
    output, variables = jax.jit(Mine().init_with_output)(jax.random.key(0), x)
    states, weights = zoo.all_layers(Mine(), variables["params"], x)
    assert [name for name in states if "/" not in name] == ["first", "attention", "output"]
    np.testing.assert_allclose(states["first"], x @ variables["params"]["first"]["kernel"], atol=1e-6)
    np.testing.assert_allclose(states["output"], output, atol=1e-6)
    np.testing.assert_allclose(weights["attention"].sum(-1), np.ones((1, 1, 3)), atol=1e-6)


def test_all_layers_stacks_the_layers_of_a_deep_gpt2_in_order():
    module, tokens = zoo.GPT2(zoo.GPT2Config(dim=4, heads=1, layers=11), 9), np.array([[3, 4, 5]])
    shapes, random = jax.eval_shape(module.init, jax.random.key(0), tokens), np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape).astype("f"), shapes["params"])
    params["layers_10"]["self_attention"]["key"]["kernel"] *= 0
    states, weights = zoo.all_layers(module, params, tokens)
    assert (states.shape, weights.shape) == ((12, 1, 3, 4), (11, 1, 1, 3, 3))
    np.testing.assert_allclose(states[0], params["embedding"][tokens] + params["position_embedding"][:3], atol=1e-6)
    np.testing.assert_allclose(weights[10, 0, 0, 2], 1 / 3, atol=1e-6)


WORDS, NOISE = (np.random.default_rng(size).integers(9, size=(1, size)) for size in (18, 3))
BLOCKS = {"words": WORDS, "lines": 0 * WORDS, "documents": 0 * WORDS, "noise": NOISE}
CENTRES, CONTEXTS = WORDS[0, 1:-1], np.stack([WORDS[0, :-2], WORDS[0, 2:]], 1)
PAIRS = CENTRES.repeat(2), CONTEXTS.ravel(), NOISE.repeat(32, 0)
WINDOWS = CONTEXTS, CENTRES, NOISE.repeat(16, 0)


def random_tables(module):
    shapes = jax.eval_shape(partial(module.init, method=lambda module: module.outputs), jax.random.key(0))["params"]
    return {
        name: jnp.asarray(np.random.default_rng(len(name)).normal(size=leaf.shape)) for name, leaf in shapes.items()
    }


@pytest.mark.parametrize(
    ("config", "inputs", "averaged"),
    [
        (zoo.SkipGramConfig(4), PAIRS, 1),
        (zoo.CBOWConfig(4), WINDOWS, 2),
        (zoo.Doc2VecConfig(4, "dbow"), (0 * CENTRES, *WINDOWS), 1),
        (zoo.Doc2VecConfig(4, "dm-mean"), (0 * CENTRES, *WINDOWS), 3),
        (zoo.Doc2VecConfig(4, "dm-concat"), (0 * CENTRES, *WINDOWS), 1),
    ],
)
def test_block_gradients_are_those_of_the_papers_loss(config, inputs, averaged):
    """Each of the `averaged` vectors in a mean takes the mean's whole gradient."""
    tables = random_tables(module := zoo.build(config, 9, window=1, negatives=3))
    plain = jax.jit(jax.value_and_grad(lambda tables: module.apply({"params": tables}, *inputs, method="loss")))
    (expected, gradients), (loss, updates) = plain(tables), jax.jit(module.gradients)(tables, BLOCKS)
    assert loss == pytest.approx(float(expected), rel=1e-5) and updates.keys() == gradients.keys()
    for name, (rows, update) in updates.items():
        np.add.at(summed := np.zeros(tables[name].shape), np.asarray(rows), np.asarray(update.gradient))
        scale = len(inputs[0]) * (1 if name == "outputs" else averaged)
        np.testing.assert_allclose(summed, scale * gradients[name], atol=1e-4)


def test_fasttext_trains_on_the_papers_loss():
    tables = random_tables(module := zoo.build(zoo.FastTextConfig(4), 9, window=1, negatives=3, ngrams=2))
    rows = np.stack([np.arange(9), 9 + np.arange(9) % 2], 1)
    spellings = {"rows": rows.reshape(1, -1), "owners": np.arange(18)[None] // 2, "chunks": 1}
    spellings |= {"shares": np.full(9, 0.5), "counts": np.ones(9)}
    words, _ = jax.jit(module.compose)(tables["inputs"], spellings, 0.1)
    expected = jax.jit(partial(module.apply, method="loss"))({"params": tables}, rows[PAIRS[0]], *PAIRS[1:])
    assert jax.jit(module.gradients)(tables | {"inputs": words}, BLOCKS)[0] == pytest.approx(float(expected), rel=1e-5)
