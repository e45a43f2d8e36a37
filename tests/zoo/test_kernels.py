import re
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from lexax.zoo.kernels.convolution import convolve, segment_max, window_sums
from lexax.zoo.kernels.cross_entropy import cross_entropy, summed_cross_entropy
from lexax.zoo.kernels.dropout import dropout
from lexax.zoo.kernels.int8 import Int8Matrix
from lexax.zoo.kernels.matmul import matmul, matmul_transposed
from lexax.zoo.kernels.negative_sampling import (
    RowGradients,
    descend,
    negative_sampling_blocks,
    negative_sampling_loss,
    negative_sampling_targets,
    softmax_blocks,
)
from lexax.zoo.kernels.normalization import layer_norm


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype("f") for shape in shapes]


def value_and_gradients(function, *arrays):
    return jax.jit(jax.value_and_grad(function, tuple(range(len(arrays)))))(*arrays)


def assert_close_in_scale(actual, expected, tolerance):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * abs(theirs).max())


def test_negative_sampling_loss_is_the_papers_formula():
    centres, contexts, negatives = normal((6, 4), (6, 4), (6, 3, 4))
    true = 1 / (1 + np.exp(-(centres * contexts).sum(1)))
    noise = 1 / (1 + np.exp(-np.einsum("pd,pkd->pk", centres, negatives)))
    loss, gradients = value_and_gradients(negative_sampling_loss, centres, contexts, negatives)
    np.testing.assert_allclose(loss, -(np.log(true) + np.log(1 - noise).sum(1)).mean(), rtol=1e-5)
    expected = (true - 1)[:, None] * contexts + (noise[..., None] * negatives).sum(1)
    np.testing.assert_allclose(gradients[0], expected / 6, atol=1e-6)
    chex.assert_tree_all_finite(value_and_gradients(negative_sampling_loss, 100 * centres, 100 * contexts, negatives))


def test_blocks_match_the_plain_loss_pair_by_pair():
    centres, outputs = normal((2, 4, 8), (2, 9, 8))
    pairs = np.random.default_rng(1).integers(0, 3, (2, 4, 6))
    block, centre, context = (np.repeat(index.ravel(), pairs.ravel()) for index in np.indices(pairs.shape))

    def plain(centres, outputs):
        return len(block) * negative_sampling_loss(centres[block, centre], outputs[block, context], outputs[block, 6:])

    weights = np.concatenate([pairs, np.repeat(pairs.sum(2, keepdims=True), 3, 2)], 2).astype("f")
    loss, *rows = negative_sampling_blocks(centres, outputs, weights, (np.arange(9) < 6).astype("f"))
    assert_close_in_scale((loss, [r.gradient for r in rows]), value_and_gradients(plain, centres, outputs), 1e-5)


@pytest.mark.parametrize("run", [1, 3])
def test_targets_match_the_plain_loss(run):
    hidden, table = normal((4, 3 // run, 8), (20, 8))
    random = np.random.default_rng(1)
    targets, noise, real = random.integers(0, 20, (4, 3)), random.integers(0, 20, (2, 5)), random.random((4, 3)) < 0.7
    negatives = np.repeat(noise, 6, axis=0).reshape(4, 3, 5)

    def plain(hidden, table):
        return negative_sampling_loss(
            jnp.repeat(hidden, run, axis=1)[real], table[targets[real]], table[negatives[real]]
        )

    loss, for_hidden, (rows, for_rows) = negative_sampling_targets(hidden, table, targets, noise, real, 5)
    summed = for_hidden.gradient, jnp.zeros_like(table).at[rows].add(for_rows.gradient)
    assert_close_in_scale((loss, [g / real.sum() for g in summed]), value_and_gradients(plain, hidden, table), 1e-5)


def test_softmax_blocks_match_the_plain_loss():
    centres, table, weights = normal((2, 4, 8), (11, 8), (2, 4, 6))
    contexts, weights = np.random.default_rng(1).integers(0, 11, (2, 6)), abs(weights)

    def plain(centres, table):
        return -(weights * jnp.take_along_axis(jax.nn.log_softmax(centres @ table.T), contexts[:, None], 2)).sum()

    loss, for_centres, for_table = softmax_blocks(centres, table, contexts, weights)
    actual = loss, for_centres.gradient, for_table.gradient[0]
    assert_close_in_scale(actual, value_and_gradients(plain, centres, table), 1e-5)


@pytest.mark.parametrize("size", [5, 200_000])
def test_descend_is_plain_descent_for_rare_rows_and_never_overshoots_for_frequent_ones(size):
    rows, table = np.array([1, 1] + [size - 1] * 5000), jnp.zeros((size, 1))
    # Each occurrence wants its row at 1, on a quadratic with curvature 1.
    moved = descend(table, rows, RowGradients(-np.ones((len(rows), 1)), np.ones(len(rows))), 0.001)[:, 0]
    assert moved[1] == pytest.approx(0.002, rel=0.01)
    assert moved[-1] == pytest.approx(1 - 0.999**5000, rel=0.01)
    assert np.count_nonzero(moved) == 2


PRECISIONS = pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 3e-2)])


@PRECISIONS
def test_matmul(dtype, tolerance):
    arrays = normal((3, 5, 16), (16, 7))
    actual = value_and_gradients(lambda x, w: jnp.square(matmul(x, w, dtype)).sum(), *arrays)
    assert_close_in_scale(actual, value_and_gradients(lambda x, w: jnp.square(x @ w).sum(), *arrays), tolerance)


@PRECISIONS
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(dtype, tolerance, smoothing):
    features, table, weights = normal((3, 5, 16), (40, 16), (3, 5))
    labels = np.random.default_rng(0).integers(0, 40, (3, 5))

    def plain(features, table):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, 40), smoothing)
        return (abs(weights) * optax.softmax_cross_entropy(features @ table.T, targets)).sum()

    def kernel(features, table):
        return (abs(weights) * cross_entropy(features, table, labels, smoothing, dtype)).sum()

    expected = value_and_gradients(plain, features, table)
    assert_close_in_scale(value_and_gradients(kernel, features, table), expected, tolerance)
    assert_close_in_scale(kernel(features, table), expected[0], tolerance)


def test_dropout_is_unbiased_and_uncorrelated():
    first, second = (np.asarray(dropout(jnp.ones((512, 256)), 0.3, jax.random.key(seed))) for seed in (0, 1))
    assert np.unique(first).tolist() == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in second, np.roll(first, 1, 0), np.roll(first, 1, 1):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_segment_max_is_each_examples_own_maximum_even_with_ties():
    values = np.random.default_rng(0).integers(-2, 3, (2, 7, 5)).astype("f") + 0.5
    segments = np.array([[1, 1, 1, 2, 3, 3, 0], [1, 1, 0, 0, 0, 0, 0]])
    values[segments == 0] = 99

    def plain(values):
        members = segments[:, None] == np.arange(1, 8)[:, None]
        return jnp.where(members[..., None], jnp.maximum(values, 0)[:, None], 0).max(2)

    weights = np.random.default_rng(1).normal(size=values.shape).astype("f")
    ours, theirs = (jax.vjp(pool, values) for pool in (lambda values: segment_max(values, segments), plain))
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1](weights), theirs[1](weights), rtol=1e-6)


@pytest.mark.parametrize(("side", "stride"), [(1, 2), (3, 1), (7, 2), (5, 4)])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_convolution(side, stride, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    random = np.random.default_rng(0)
    operands = [random.normal(size=shape).astype("f") for shape in [(2, 9, 12, 3), (side, side, 3, 4)]]

    def plain(images, kernel):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(images, kernel, (stride,) * 2, [(side // 2,) * 2] * 2, None, None, layout)

    def value_and_gradients(function):
        return jax.jit(jax.value_and_grad(lambda *both: jnp.sin(function(*both)).sum(), (0, 1)))(*operands)

    ours = value_and_gradients(lambda images, kernel: convolve(images, kernel, stride))
    chex.assert_trees_all_close(ours, value_and_gradients(plain), atol=1e-3)


def test_window_sums_convolve_each_example_by_itself():
    random, segments, heights = np.random.default_rng(0), np.array([[1, 1, 1, 1, 2, 3, 3]]), (1, 3)
    terms, weights = (random.normal(size=(1, 7, width)).astype("f") for width in (8, 4))

    def plain(terms):
        together = segments[0][:, None] == segments[0]
        one, *three = (
            (np.eye(7, k=shift) * together) @ block
            for shift, block in zip((0, 0, 1, 2), jnp.split(terms, 4, -1), strict=True)
        )
        return jnp.concatenate([one, sum(three)], -1)

    ours, theirs = (
        jax.vjp(function, terms) for function in (lambda terms: window_sums(terms, segments, heights), plain)
    )
    chex.assert_trees_all_close((ours[0], ours[1](weights)), (theirs[0], theirs[1](weights)), atol=1e-6)


def test_int8_products_survive_outliers():
    random = np.random.default_rng(0)
    rows, weights = (random.normal(size=shape).astype("f") for shape in [(2, 3, 64), (64, 10)])
    rows[..., 5], weights[5] = 300 * rows[..., 5], weights[5] / 300
    weights[:, 0] = 0
    np.testing.assert_allclose(matmul(rows, Int8Matrix.of(weights)), rows @ weights, atol=0.3)


@pytest.mark.parametrize("most_logits", [10**6, 100])
@pytest.mark.parametrize("biased", [True, False])
def test_the_summed_loss_is_the_formula_in_any_number_of_pieces(most_logits, biased):
    arrays, random = normal((3, 7, 8), (30, 8), (30,)), np.random.default_rng(1)
    labels, weights = random.integers(30, size=(3, 7)), random.integers(3, size=(3, 7))

    def plain(features, table, bias):
        targets = optax.smooth_labels(jax.nn.one_hot(labels, 30), 0.1)
        return 2 * (weights * optax.softmax_cross_entropy(features @ table.T + bias * biased, targets)).sum()

    def kernel(features, table, bias):
        options = {"bias": bias if biased else None, "most_logits": most_logits}
        return 2 * summed_cross_entropy(features, table, labels, weights, 0.1, **options)

    assert_close_in_scale(value_and_gradients(kernel, *arrays), value_and_gradients(plain, *arrays), 1e-5)
    np.testing.assert_allclose(kernel(*arrays), plain(*arrays), rtol=1e-5)


def test_the_summed_loss_never_holds_all_the_logits():
    features, table = jnp.ones((4096, 8)), jnp.ones((1000, 8))
    loss = partial(summed_cross_entropy, labels=jnp.ones(4096, int), weights=jnp.ones(4096), most_logits=2**18)
    program = jax.jit(jax.grad(loss, (0, 1))).lower(features, table).as_text()
    assert max(int(rows) for rows in re.findall(r"tensor<(\d+)x10[02]\dx", program)) == 256


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.float16, 2e-3)])
def test_layer_norm_is_the_formula(dtype, tolerance):
    *arrays, weights = normal((2, 5, 16), (16,), (16,), (2, 5, 16))

    def plain(x, scale, bias):
        unit = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return jnp.square(weights + unit * scale + bias).sum()

    def kernel(x, scale, bias):
        return jnp.square(weights + layer_norm(x.astype(dtype), scale, bias, 1e-5)).sum()

    assert_close_in_scale(value_and_gradients(kernel, *arrays), value_and_gradients(plain, *arrays), tolerance)


@pytest.mark.parametrize("shape", [(1, 8), (5, 8), (2, 3, 8)])
def test_a_product_with_a_transposed_table(shape):
    def value_and_gradients(times):
        return jax.jit(jax.value_and_grad(lambda *pair: jnp.sin(times(*pair)).sum(), (0, 1)))(*normal(shape, (11, 8)))

    expected = value_and_gradients(lambda inputs, table: jnp.matmul(inputs, table.T, precision="highest"))
    chex.assert_trees_all_close(value_and_gradients(matmul_transposed), expected, atol=1e-4)
