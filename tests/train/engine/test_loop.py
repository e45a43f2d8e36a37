"""The loop, through `train.loop` and a linear model."""

import json
import os
import signal
from itertools import count

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from toys import Interruption, interrupt_at, read_metrics

from lexax import data, train, zoo
from lexax.data.io.tensorflow import import_tensorflow
from lexax.train.engine.storage import claims

TRUTH = np.array([[1.0], [-2.0], [3.0]], "f")


def batch(step, rows=16):
    inputs = np.random.default_rng(step).normal(size=(rows, 3)).astype("f")
    return {"inputs": inputs, "targets": inputs @ TRUTH, "real": (np.arange(rows) % 5 > 0).astype("f")}


def loss(model, batch, train):
    return (batch["real"] * jnp.square(model(batch["inputs"]) - batch["targets"])[:, 0]).sum(), batch["real"].sum()


def loop(out, batches=batch, **options):
    return train.loop(nn.Dense(1), loss, batches, out=out, **{"optimizer": optax.sgd(0.1, 0.5)} | options)


def test_it_learns_and_records(tmp_path, messages):
    seen = []
    variables = loop(tmp_path, steps=50, on_metrics=seen.append)
    np.testing.assert_allclose(variables["params"]["kernel"], TRUTH, atol=1e-3)
    assert [figures["step"] for figures in seen] == [1, 20, 40, 50] and seen == read_metrics(tmp_path)
    assert b"gradient_norm" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
    assert f"Training on {jax.device_count()} x" in messages.text
    assert os.listdir(tmp_path / "checkpoints") == ["50"]


def test_devices_and_accumulation_change_nothing():
    plain = loop(None, steps=3, devices=1)
    chex.assert_trees_all_close(loop(None, steps=3, accumulate=2), plain, atol=1e-5)
    with pytest.raises(data.UserError, match="16 rows does not divide"):
        loop(None, steps=3, accumulate=3)


def test_clipping_and_averaging():
    def kernel(steps, **options):
        return loop(None, steps=steps, optimizer=optax.sgd(1.0), clip=0.01, **options)["params"]

    first, second = kernel(1), kernel(2)
    assert optax.tree.norm(optax.tree.sub(second, first)) == pytest.approx(0.01, rel=1e-3)
    chex.assert_trees_all_close(kernel(2, average=1.0), jax.tree.map(lambda a, b: (a + b) / 2, first, second))


@pytest.mark.parametrize("kind", ["endless iterable", "finite iterable", "tf.data"])
def test_iterables_are_skipped_forward_on_resume(kind, tmp_path):
    def batches():
        if kind == "tf.data":
            stacked = jax.tree.map(lambda *parts: np.stack(parts), *map(batch, range(6)))
            return import_tensorflow().data.Dataset.from_tensor_slices(stacked)
        return map(batch, count() if kind == "endless iterable" else range(6))

    budget = {"steps": 6} if kind == "endless iterable" else {}
    with pytest.raises(Interruption):
        loop(tmp_path, batches(), save_every=2, log_every=1, on_metrics=interrupt_at(3), **budget)
    chex.assert_trees_all_equal(loop(tmp_path, batches(), **budget), loop(None, steps=6))


def test_batch_statistics_and_dropout_are_carried():
    class Normalized(nn.Module):
        @nn.compact
        def __call__(self, inputs, train):
            inputs = nn.BatchNorm(not train, momentum=0.5)(inputs + 7)
            return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(inputs))

    def normalized_loss(model, batch, train):
        return loss(lambda inputs: model(inputs, train), batch, train)

    variables = train.loop(Normalized(), normalized_loss, batch, optimizer=optax.sgd(0.1), steps=9, accumulate=2)
    np.testing.assert_allclose(variables["batch_stats"]["BatchNorm_0"]["mean"], 7, atol=0.7)


def test_early_stopping_keeps_the_best_and_the_latest(tmp_path, messages):
    def turning(step):
        return batch(step) | ({} if step < 20 else {"targets": np.zeros((16, 1), "f")})

    options = {"valid": [batch(999, rows=7)], "steps": 500, "eval_every": 10, "patience": 2}
    best = loop(tmp_path, turning, **options)
    assert "Stopped early at step 40" in messages.text
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["20", "30", "40"]
    np.testing.assert_allclose(best["params"]["kernel"], TRUTH, atol=0.05)
    np.testing.assert_allclose(zoo.load_variables(tmp_path, "latest")["params"]["kernel"], 0, atol=0.05)
    loop(tmp_path, turning, **options)
    assert read_metrics(tmp_path)[-1]["step"] == 40


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(tmp_path):
    def poisoned(step):
        return batch(step) | ({"targets": np.full((16, 1), np.nan, "f")} if step == 6 else {})

    with pytest.raises(data.UserError, match=r"not finite at step 7.*step 6 is intact"):
        loop(tmp_path, poisoned, steps=20, save_every=1)
    chex.assert_trees_all_equal(zoo.load_variables(tmp_path), jax.device_get(loop(None, steps=6)))


def test_non_finite_weights_are_never_saved_and_the_folder_can_be_used_again(tmp_path):
    with pytest.raises(data.UserError, match=r"a weight is not finite.*Nothing was saved"):
        loop(tmp_path, steps=1, optimizer=optax.sgd(float("inf")))
    loop(tmp_path, steps=2, seed=5)
    assert [figures["step"] for figures in read_metrics(tmp_path)] == [1, 2]


def test_ctrl_c_saves_first(tmp_path, request):
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def press(figures):
        if figures["step"] == 20:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        loop(tmp_path, steps=100, on_metrics=press)
    assert os.listdir(tmp_path / "checkpoints") == ["21"]
    chex.assert_trees_all_equal(loop(tmp_path, steps=100), loop(None, steps=100))


def test_a_budget_grows_but_never_shrinks(tmp_path, messages):
    loop(tmp_path, steps=4)
    loop(tmp_path, steps=4)
    assert "already finished" in messages.text
    with pytest.raises(data.UserError, match="can only grow"):
        loop(tmp_path, steps=3)
    chex.assert_trees_all_equal(loop(tmp_path, steps=8), loop(None, steps=8))
    assert "Extending the run from 4 to 8 steps" in messages.text


def test_minutes_become_steps_once(tmp_path):
    timed = loop(tmp_path, minutes=0.005, devices=1)
    steps = json.loads((tmp_path / "config.json").read_text())["budget"]["steps"]
    chex.assert_trees_all_equal(timed, loop(None, steps=steps, devices=1))
    loop(tmp_path, minutes=0.005)
    assert read_metrics(tmp_path)[-1]["step"] == steps


def test_one_process_at_a_time(tmp_path):
    with claims.claim(tmp_path, {}), pytest.raises(data.UserError, match="another process"):
        loop(tmp_path, steps=1)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (batch, {}, "set steps or minutes"),
        ([], {}, "no batches"),
        (batch, {"epochs": 2}, "no epochs"),
        (batch, {"steps": 1, "device": "tpu"}, "--device tpu"),
        (batch, {"steps": 1, "devices": 99}, "--devices 99"),
    ],
)
def test_mistakes(batches, options, message):
    with pytest.raises(data.UserError, match=message):
        loop(None, batches, **options)


@pytest.mark.parametrize(
    "file", ["metrics/metrics", "_CHECKPOINT_METADATA", "training/manifest.ocdbt", "model/_METADATA"]
)
def test_a_damaged_newest_checkpoint_is_set_aside(file, tmp_path, messages):
    loop(tmp_path, steps=6, save_every=3)
    (tmp_path / "checkpoints/6" / file).write_bytes(b"")
    chex.assert_trees_all_equal(loop(tmp_path, steps=6), loop(None, steps=6))
    assert "from step 3" in messages.text and len(list(tmp_path.glob("damaged-6-*"))) == 1


def test_a_loss_that_explodes_and_stays_finite_does_not_replace_the_last_good_checkpoint(tmp_path):
    exploding = optax.sgd(lambda step: jnp.where(step < 20, 0.1, 3.0))
    loop(tmp_path, steps=32, save_every=2, log_every=1, optimizer=exploding)
    assert 1e6 < read_metrics(tmp_path)[-1]["loss"] < np.inf
    good = min(map(int, os.listdir(tmp_path / "checkpoints")))
    np.testing.assert_allclose(zoo.load_variables(tmp_path, good)["params"]["kernel"], TRUTH, atol=0.2)
    with pytest.raises(data.UserError, match=rf"one of the steps \[{good}, 30, 32\]"):
        zoo.load_variables(tmp_path, 1)


def test_a_half_deleted_checkpoint_hides_no_other_but_a_damaged_best_is_named(tmp_path):
    best = loop(tmp_path, steps=6, eval_every=3, valid=[batch(999)])
    (tmp_path / "checkpoints/3/metrics/metrics").unlink()
    chex.assert_trees_all_equal(zoo.load_variables(tmp_path), jax.device_get(best))
    (tmp_path / "checkpoints/6/metrics/metrics").write_text('{"score": -9, "best_score": -1}')
    with pytest.raises(data.UserError, match="checkpoints/3 is damaged"):
        zoo.load_variables(tmp_path)


@pytest.mark.parametrize("devices", [1, 4])
def test_every_validation_example_counts_once_when_the_last_batch_is_short(devices):
    valid, seen = [batch(998), batch(999, rows=7)], []
    variables = loop(None, steps=1, valid=valid, devices=min(devices, jax.device_count()), on_metrics=seen.append)
    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *valid)
    assert seen[-1]["valid_loss"] == pytest.approx(
        np.divide(*nn.apply(loss, nn.Dense(1))(variables, whole, False)), 1e-5
    )
