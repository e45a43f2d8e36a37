"""Recurrent kernels and layers, against the obvious formulas and Flax's own cells."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lexax import zoo
from lexax.data.tokenizers.characters import CharacterTokenizer
from lexax.zoo import decoding
from lexax.zoo.kernels import scores
from lexax.zoo.kernels.cross_entropy import cross_entropy
from lexax.zoo.kernels.recurrence import recur
from lexax.zoo.kernels.sampled_softmax import draw_candidates, partial_cross_entropy, sampled_cross_entropy
from lexax.zoo.layers.recurrent import Recurrent, Stack

KEY = jax.random.key(0)


def normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


def assert_same_value_and_gradient(ours, plain, *arguments, atol=1e-4):
    def both(function):
        def total(arguments):
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(function(*arguments)))

        return jax.jit(lambda: (function(*arguments), jax.grad(total)(arguments)))()

    chex.assert_trees_all_close(both(ours), both(plain), atol=atol, rtol=1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_recur_equals_scan(reverse):
    def step(multiply, shift, state, now):
        state = jnp.tanh(multiply("shared", state) + multiply("own", now) + shift)
        return state, 2 * state

    def plain(matrices, shift, state, inputs):
        def multiply(name, rows):
            return (rows[:, None] @ matrices[name])[:, 0]

        return jax.lax.scan(lambda state, now: step(multiply, shift, state, now), state, inputs, reverse=reverse)

    arguments = {"shared": normal(4, 4) / 2, "own": normal(3, 6, 4) / 2}, normal(4), normal(3, 4), normal(5, 3, 6)
    assert_same_value_and_gradient(lambda *each: recur(step, *each, reverse=reverse), plain, *arguments)


@pytest.mark.parametrize(
    ("cell", "theirs", "gates"),
    [("rnn", nn.SimpleCell, [""]), ("gru", nn.GRUCell, "rzn"), ("lstm", nn.LSTMCell, "ifgo")],
)
def test_cells_equal_those_of_flax(cell, theirs, gates):
    inputs, layer, reference = normal(2, 6, 3), Recurrent(4, cell), nn.RNN(theirs(4))
    params = jax.jit(layer.init)(KEY, inputs)["params"]
    known = jax.tree.map(lambda leaf: np.zeros(leaf.shape, "f"), jax.eval_shape(reference.init, KEY, inputs))["params"][
        "cell"
    ]
    for index, gate in enumerate(gates):
        columns = slice(4 * index, 4 * index + 4)
        known[f"i{gate}"]["kernel"] = params["input"]["kernel"][:, columns]
        known[f"h{gate}"]["kernel"] = params["kernel"][:, columns]
    if cell == "lstm":
        known["hf"]["bias"] += 1
    expected = jax.jit(reference.apply)({"params": {"cell": known}}, inputs)
    np.testing.assert_allclose(jax.jit(layer.apply)({"params": params}, inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_residual_stack_ignores_padding_on_either_side(bidirectional):
    stack, inputs = Stack(2, 6, residual=True, bidirectional=bidirectional), normal(1, 9, 6)
    variables, apply = jax.jit(stack.init)(KEY, inputs), jax.jit(stack.apply)
    outputs, last = apply(variables, inputs, np.isin(np.arange(9), [2, 3, 4, 5])[None])
    chex.assert_trees_all_close((outputs[:, 2:6], last), apply(variables, inputs[:, 2:6]), atol=1e-5)
    np.testing.assert_allclose(apply(jax.tree.map(jnp.zeros_like, variables), inputs)[0], inputs)


def test_scores_equal_their_formulas():
    def pairwise(formula):
        def each_pair(query, key, *parameters):
            one_query = jax.vmap(lambda q, k: formula(q, k, *parameters), (None, 0))
            return jax.vmap(jax.vmap(one_query, (0, None)))(query, key)

        return each_pair

    query, key, matrix, norm = normal(2, 3, 4), normal(2, 5, 4), normal(4, 4), jnp.linalg.norm
    assert_same_value_and_gradient(scores.dot, pairwise(jnp.dot), query, key)
    assert_same_value_and_gradient(scores.cosine, pairwise(lambda q, k: q @ k / norm(q) / norm(k)), query, key)
    assert_same_value_and_gradient(scores.bilinear, pairwise(lambda q, k, w: q @ w @ k), query, key, matrix)
    additive = pairwise(lambda q, k, w, v: v @ jnp.tanh(q @ w + k))
    assert_same_value_and_gradient(scores.additive, additive, query, key, matrix, normal(4))
    assert np.isfinite(jax.grad(lambda query: scores.cosine(query, key).sum())(0 * query)).all()


SIZES = {"dim": 8, "hidden": 12}


@pytest.mark.parametrize(
    "config",
    [
        zoo.RNNSearchConfig(**SIZES, cell="rnn", score="cosine"),
        zoo.RNNSearchConfig(**SIZES, cell="lstm", score="bilinear", embedding="char-cnn"),
        zoo.GNMTConfig(**SIZES, cell="gru", score="dot", layers=3),
        zoo.EncoderDecoderConfig(**SIZES, cell="lstm", bidirectional=True),
        zoo.SutskeverConfig(**SIZES, reverse=False),
        zoo.SutskeverConfig(**SIZES, cell="gru", embedding="char-cnn"),
        zoo.TransformerConfig(**SIZES, encoder_layers=1, decoder_layers=1, embedding="char-cnn"),
    ],
    ids=lambda config: type(config).__name__,
)
def test_swapped_parts_ignore_padding_decode_alike_and_all_learn(config):
    source = (
        np.array([[4, 5, 6, 2]])
        if config.embedding == "table"
        else np.array(CharacterTokenizer().encode(["Größe 中 x"]))
    )
    padded, target = np.concatenate([source, 0 * source], 1), np.array([[1, 7, 5]])
    module = zoo.build(config, 9)

    @jax.jit
    def run():
        logits, variables = module.init_with_output(KEY, source, target)
        decoder = decoding.decoder_of(module, 3, 1, 2, suppressed=())
        context, carry = decoder.start(variables["params"], padded)
        stepwise = []
        for token in target.T:
            step, carry = decoder.advance(variables["params"], context, carry, token)
            stepwise.append(step)
        gradients = jax.grad(lambda variables: jnp.sin(module.apply(variables, padded, target)).sum())(variables)
        return logits, jnp.stack(stepwise, 1), gradients

    logits, stepwise, gradients = run()
    np.testing.assert_allclose(stepwise, logits, atol=1e-4)
    assert all(np.isfinite(leaf).all() and np.any(leaf) for leaf in jax.tree.leaves(gradients))


def test_a_partial_softmax_equals_the_formula():
    labels, vocabulary, weights = jnp.array([3, 7, 3]), jnp.array([3, 5, 7, 0]), jnp.array([1.0, 4.0, 2.0, 0.0])

    def plain(features, table):
        logits = features @ table.T
        target = 0.9 * logits[jnp.arange(3), labels] + 0.1 * logits[:, vocabulary[:3]].mean(1)
        return jnp.log(jnp.exp(logits[:, vocabulary]) @ weights) - target

    def ours(features, table):
        return partial_cross_entropy(features, table, labels, vocabulary, weights, 0.1)

    assert_same_value_and_gradient(ours, plain, normal(3, 4), normal(9, 4))


def test_a_sampled_softmax_approaches_the_exact_one():
    proposal, labels = jax.nn.softmax(normal(30)), jnp.array([0, 29, 11])
    candidates = draw_candidates(KEY, proposal.cumsum(), 20_000)
    np.testing.assert_allclose(np.bincount(candidates) / 20_000, proposal, atol=1e-4)
    assert_same_value_and_gradient(
        lambda features, table: sampled_cross_entropy(features, table, labels, candidates, proposal),
        lambda features, table: cross_entropy(features, table, labels),
        normal(3, 4) / 2,
        normal(30, 4),
        atol=0.02,
    )
