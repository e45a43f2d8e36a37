"""The modules and kernels, as research code calls them."""

from itertools import islice

import flax.linen as nn
import jax
import numpy as np
import pytest

from lexax import data, zoo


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
