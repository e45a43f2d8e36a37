"""Lowering from abstract shapes, on a mesh, and by the kernels' paths for accelerators. It checks no compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from task_data import job_of, save_starting_vectors, with_settings

from lexax import train
from lexax.data.shares import WHOLE
from lexax.data.tokenizer import END, START
from lexax.train.recipes.base import NetworkRecipe
from lexax.train.sharding import ShardedJob
from lexax.zoo import architectures, decoding
from lexax.zoo.kernels import fused_attention


@pytest.fixture(scope="module", autouse=True)
def no_traces_shared_with_other_tests():
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.parametrize("name", train.RECIPES)
def test_the_step_and_the_decoder_lower_for_tpu_and_cuda_at_full_size(name, monkeypatch, tmp_path):
    recipe = train.RECIPES[name]
    dense, build = isinstance(recipe, NetworkRecipe), architectures.build
    if dense:
        recipe = with_settings(recipe, {"precision": "bfloat16", "encoder": "small", "mesh": "fsdp"})
        monkeypatch.setattr(
            architectures, "build", lambda config, vocab_size, **more: build(config, recipe.vocab.size, **more)
        )
    else:
        recipe = with_settings(recipe, {"init": save_starting_vectors(tmp_path / "vectors")} if name == "sif" else {})
    job = job_of(recipe)
    batch, module = next(job.batches(0, WHOLE)), architectures.described(job.config["model"]).clone(dtype=jnp.bfloat16)
    if dense:
        rows = (recipe.batch_tokens or 2048) // max(array.shape[1] for array in batch.values() if array.ndim == 2)
        batch = {key: np.zeros((max(rows // 8, 1) * 8, *array.shape[1:]), array.dtype) for key, array in batch.items()}

    def lower(platforms):
        sharded = ShardedJob(job, recipe)
        with jax.set_mesh(sharded.mesh):
            program = sharded.traced(batch).lower(lowering_platforms=platforms).as_text()
        assert "dot_general" in program
        return program, sharded.abstract_state().params

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    _, params = lower(("tpu", "cuda"))
    if name in ("gpt2-small", "bert-base"):
        with monkeypatch.context() as patch:
            jax.clear_caches()
            patch.setattr(fused_attention, "choose", lambda *_: "splash")
            assert "tpu_custom_call" in lower(("tpu",))[0]
        jax.clear_caches()
    if hasattr(module, "advance"):
        tokens = np.ones((8, 32), np.int32)
        inputs = {"translation": tokens, "captioning": np.ones((8, 224, 224, 3), np.uint8)}
        decoder = decoding.decoder_of(module, 32, START, END)

        def decode(params, inputs):
            return decoding.greedy(decoder, params, inputs), decoding.beam_search(decoder, params, inputs, beam=4)

        traced = jax.jit(decode).trace(params, inputs.get(recipe.task, (tokens, tokens[:, 0])))
        assert "stablehlo.while" in traced.lower(lowering_platforms=("tpu", "cuda")).as_text()
