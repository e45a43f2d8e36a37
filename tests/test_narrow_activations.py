"""What an accelerator computes in bfloat16, against float32. A CPU takes its paths by pretending to be a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from task_data import job_of, with_settings

from lexax import train, zoo
from lexax.data.batching.shares import WHOLE
from lexax.zoo import decoding
from lexax.zoo.kernels.cross_entropy import summed_cross_entropy

SMALL = {"model.dim": 64, "model.heads": 2, "model.layers": 2, "model.hidden": 128, "model.context": 32}
SMALL |= {"model.max_length": 32, "model.encoder_layers": 1, "model.decoder_layers": 1, "batch_tokens": 512}
SMALL |= {"optimizer.kind": "muon", "optimizer.warmup": 1, "devices": 1, "next_sentence": True}


@pytest.fixture(autouse=True)
def on_an_accelerator(monkeypatch):
    jax.clear_caches()
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()


@pytest.mark.parametrize("name", ["transformer", "gpt2", "bert", "bert-classify"])
def test_a_step_has_the_loss_and_the_gradients_of_float32(name):
    results = {}
    for precision in "float32", "bfloat16":
        job = job_of(with_settings(train.RECIPES[name], SMALL | {"precision": precision}))
        state, batch = jax.jit(job.init)(jax.random.key(0)), next(job.batches(0, WHOLE))
        traced = jax.jit(job.step).trace(state, batch, jax.random.key(1))
        results[precision] = traced.lower().compile()(state, batch, jax.random.key(1))
    assert "bf16[" in str(traced.jaxpr)
    (exact, exact_metrics), (narrow, narrow_metrics) = results.values()
    for figure in "loss", "gradient_norm":
        np.testing.assert_allclose(narrow_metrics[figure], exact_metrics[figure], rtol=0.02)
    # After one step, the optimizer's moments are functions of the gradients.
    moments = [[leaf for leaf in jax.tree.leaves(state.optimizer) if leaf.ndim] for state in (exact, narrow)]
    assert optax.tree.norm(optax.tree.sub(*moments)) < 0.1 * optax.tree.norm(moments[0])
    assert {leaf.dtype for leaf in jax.tree.leaves(narrow.params)} == {np.dtype("float32")}


def test_gpt2_decodes_from_a_narrow_cache_by_slices_and_gives_float32():
    exact = zoo.build(zoo.GPT2Config(dim=64, heads=2, layers=2, context=32), 50)
    narrow, tokens = exact.clone(dtype=jnp.bfloat16), np.random.default_rng(0).integers(4, 50, (2, 8))
    params, lengths = jax.jit(exact.init)(jax.random.key(0), tokens)["params"], np.array([7, 3])
    decoder = decoding.decoder_of(narrow, 4, tokens[[0, 1], lengths], 2, suppressed=[0])
    context, carry = jax.jit(decoder.start)(params, (tokens, lengths))
    logits, _ = jax.jit(decoder.advance)(params, context, carry, decoder.start_token)
    assert (carry[0].keys.dtype, logits.dtype) == (jnp.bfloat16, jnp.float32)
    expected = jax.jit(exact.apply)({"params": params}, tokens)[[0, 1], lengths]
    np.testing.assert_allclose(logits[:, 1:], expected[:, 1:], atol=0.08)

    for search in decoding.greedy, lambda *task: decoding.beam_search(*task, beam=3):
        program = jax.jit(lambda params, search=search: search(decoder, params, (tokens, lengths))).lower(params)
        scattered = [line for line in program.as_text().splitlines() if line.lstrip().startswith("}) :")]
        assert "dynamic_update_slice" in program.as_text() and not any("xbf16>" in line for line in scattered)


@pytest.mark.parametrize("most_logits", [10**6, 3000])
def test_the_loss_survives_logits_with_a_large_common_offset(most_logits):
    random = np.random.default_rng(0)
    features, table = random.normal(1, 0.3, (64, 32)).astype("f"), random.normal(-4, 0.3, (150, 32)).astype("f")
    labels, weights = random.integers(150, size=64), np.ones(64)

    def plain(features, table):
        return optax.softmax_cross_entropy_with_integer_labels(features @ table.T, labels).sum()

    def kernel(features, table):
        return summed_cross_entropy(features, table, labels, weights, dtype=jnp.bfloat16, most_logits=most_logits)

    actual, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(f, (0, 1)))(features, table)) for f in (kernel, plain)
    )
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02 * abs(theirs).max())
