"""The batch, its learning rate and its microbatches, when they are left to suit the devices."""

import json

import jax
import numpy as np
import pytest
from toys import Interruption, interrupt_at, read_metrics, reversal_pairs, topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.engine import heap, runtime, sharded_job
from lexax.train.optim import batch_size
from lexax.zoo.pipelines import batching

GPT2 = {"model": {"dim": 16, "heads": 2, "layers": 1, "context": 32}, "precision": "float32", "log_every": 1}


def losses(run):
    return [line["loss"] for line in read_metrics(run)]


@pytest.mark.parametrize(
    ("backend", "name", "tokens", "devices", "expected"),
    [
        ("cpu", "transformer", 10**9, 8, (2048, 12)),
        ("gpu", "transformer", 450_000, 8, (8192, 18)),
        ("gpu", "transformer", 10**9, 1, (32_768, 13)),
        ("tpu", "transformer", 10**9, 8, (262_144, 20)),
        ("gpu", "bert-classify", 200_000, 1, (1024, 3)),
        ("gpu", "text-cnn", 60_000, 1, (512, 4)),
    ],
)
def test_the_batch_fills_the_devices_if_the_data_can_spare_the_steps(
    backend, name, tokens, devices, expected, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert batch_size.choose(train.RECIPES[name], tokens, devices) == expected


def test_a_chosen_batch_is_printed_and_stored_and_gives_the_same_run_anywhere(tmp_path, monkeypatch, messages):
    def fit(out, **settings):
        train.fit("gpt2", topic_lines(2000), tmp_path / out, steps=6, **GPT2, **settings)

    with monkeypatch.context() as patch, pytest.raises(Interruption):
        patch.setattr(batch_size, "choose", lambda *_: (8192, 4))
        fit("chosen", save_every=3, on_metrics=interrupt_at(4))
    assert "Chose --batch-tokens 8192 --optimizer.learning-rate 0.0156 " in messages.text
    assert json.loads((tmp_path / "chosen/config.json").read_text())["chosen"]["batch_tokens"] == 8192
    with pytest.raises(UserError, match="batch_tokens was 8192, not 2048"):
        fit("chosen", batch_tokens=2048)
    fit("chosen")
    spelled_out = {"batch_tokens": 8192, "optimizer": {"learning_rate": 0.0156}}
    fit("chosen", **spelled_out)
    fit("given", **spelled_out)
    assert losses(tmp_path / "chosen") == losses(tmp_path / "given")


def test_a_learning_rate_that_is_given_stays(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    recipe = train.TransformerRecipe(optimizer=train.Optimizer(learning_rate=4e-3))
    settled = batch_size.resolve_batch_size(recipe, recipe.model, 10**9, 1, None)
    assert (settled.batch_tokens, settled.optimizer.learning_rate, settled.epochs) == (32_768, 4e-3, 13)


def test_a_batch_that_does_not_fit_is_split_into_microbatches_with_the_same_dropout(tmp_path, monkeypatch, messages):
    sizes = {"dim": 16, "heads": 2, "hidden": 16, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.3}
    settings = {"model": sizes, "steps": 4, "log_every": 1, "precision": "float32", "batch_tokens": 1400, "devices": 2}
    train.fit("transformer", reversal_pairs(390), tmp_path / "whole", **settings)
    assert "accumulate" not in messages.text
    monkeypatch.setattr(sharded_job, "device_memory", lambda: 1_500_000)
    train.fit("transformer", reversal_pairs(390), tmp_path / "microbatches", **settings)
    assert "Chose --accumulate" in messages.text
    np.testing.assert_allclose(losses(tmp_path / "microbatches"), losses(tmp_path / "whole"), rtol=1e-4)


def test_generation_cuts_its_batches_to_the_memory_and_writes_the_same(translator_run, monkeypatch):
    model, lines, heights = zoo.load(translator_run), [source for source, _ in reversal_pairs(40, seed=1)], []
    expected, fill = model.generate(lines, beam=2), batching._fill
    monkeypatch.setattr(batching, "device_memory", lambda: 4_000_000)
    monkeypatch.setattr(batching, "_fill", lambda *arguments: heights.append(arguments[-1][0]) or fill(*arguments))
    assert model.generate(lines, beam=2) == expected
    assert 1 < max(heights) <= 16


@pytest.mark.parametrize(("backend", "tuned"), [("cpu", [True]), ("gpu", []), ("tpu", [])])
def test_the_allocator_is_tuned_for_cpu_steps_only(backend, tuned, monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(heap, "keep_freed_memory", lambda: calls.append(True))
    runtime.tune_for_cpu()
    assert calls == tuned
