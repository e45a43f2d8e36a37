"""Lowering from abstract shapes, on a mesh, and by the kernels' paths for accelerators. It checks no compilation."""

import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from task_data import TASKS, job_of, save_starting_vectors, with_settings

from lexax import train, zoo
from lexax.data.batching.shares import WHOLE
from lexax.data.tokenizers.learned import END, START
from lexax.train.engine.sharded_job import ShardedJob
from lexax.train.recipes.base import NetworkRecipe
from lexax.zoo import architectures, decoding
from lexax.zoo.kernels import fused_attention

PRESETS = "gnmt-8", "transformer-tiny", "transformer-base", "transformer-big", "bert-base", "gpt2-small", "llama-8b"


@pytest.fixture(scope="module", autouse=True)
def no_traces_shared_with_other_tests():
    jax.clear_caches()
    yield
    jax.clear_caches()


def inlined(program):
    """Its main function, with each call replaced by the function's text."""
    functions = dict(re.findall(r"func\.func \w+ @([^\s(]+)(.*?)(?=func\.func|\Z)", program, re.DOTALL))

    def text(name):
        return re.sub(r"\bcall @([^\s(]+)", lambda call: text(call[1]), functions[name])

    return text("main")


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
            program = lower(("tpu",))[0]
        assert "tpu_custom_call" in program
        # Each layer's matrices are gathered in bfloat16, once for each pass.
        gathered = re.findall(r"sharding_constraint \S+ <@mesh, \[{}, {}\]> : tensor<768x3072x(\w+)>", inlined(program))
        assert gathered == ["bf16"] * 2 * 12
        jax.clear_caches()
    if hasattr(module, "advance"):
        tokens = np.ones((8, 32), np.int32)
        inputs = {"translation": tokens, "seq2seq": tokens, "captioning": np.ones((8, 224, 224, 3), np.uint8)}
        decoder = decoding.decoder_of(module, 32, START, END)

        def decode(params, inputs):
            return decoding.greedy(decoder, params, inputs), decoding.beam_search(decoder, params, inputs, beam=4)

        traced = jax.jit(decode).trace(params, inputs.get(recipe.task, (tokens, tokens[:, 0])))
        assert "stablehlo.while" in traced.lower(lowering_platforms=("tpu", "cuda")).as_text()


@pytest.mark.parametrize("name", [name for name in train.RECIPES if name not in PRESETS])
def test_float32_means_float32_products_on_every_device(name, monkeypatch, tmp_path):
    settings = {"precision": "float32", "encoder": "small", "model.layers": 2, "lora": 0, "devices": 1}
    settings |= {"init": save_starting_vectors(tmp_path / "vectors")} if name == "sif" else {}
    recipe = with_settings(train.RECIPES[name], settings)
    with jax.default_matmul_precision("default"):
        job = job_of(recipe)
        sharded, module = ShardedJob(job, recipe), architectures.described(job.config["model"])
        monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
        traces = [sharded.traced(next(job.batches(0, WHOLE)))]
        if isinstance(recipe, NetworkRecipe):  # The module by itself, as validation and users call it.
            params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), sharded.abstract_state().params)
            tokens, pixels = np.ones((2, 8), np.int32), np.ones((2, 224, 224, 3), np.uint8)
            inputs = dict.fromkeys(("translation", "seq2seq"), (tokens, tokens)) | {"captioning": (pixels, tokens)}
            traces.append(jax.jit(module.apply).trace({"params": params}, *inputs.get(recipe.task, (tokens,))))
        with jax.set_mesh(sharded.mesh):
            text = "".join(traced.lower(lowering_platforms=("tpu",)).as_text() for traced in traces)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products and [line for line in products if "HIGHEST" not in line] == []


def test_stablehlo_exports_from_a_one_chip_tpu(monkeypatch, tmp_path):
    sizes = {"dim": 16, "heads": 2, "layers": 1}
    train.fit("gpt2", TASKS["language_modelling"].data, tmp_path / "run", steps=1, model=sizes, devices=1)
    model, tokens = zoo.load(tmp_path / "run", precision="bfloat16"), np.ones((1, 128), np.int32)
    expected = model.module.apply({"params": model.params}, tokens, tokens)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "devices", lambda: [SimpleNamespace(platform="tpu", device_kind="TPU v5 lite")])
        patch.setattr(jax, "default_backend", lambda: "tpu")
        zoo.export_stablehlo(model, tmp_path / "model")
    exported = jax.export.deserialize((tmp_path / "model").read_bytes())
    np.testing.assert_allclose(exported.call(tokens, tokens), expected, atol=0.1)
