"""What `train.loop` offers a researcher: initial parameters, freezing, metrics, epochs and a guarded resume."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import typing
from functools import partial
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from toy_loop import BODY, Network, batch, bits, digest_of_bert, loop, loss
from toys import Interruption, interrupt_at, read_metrics

from lexax import zoo
from lexax.data import UserError
from lexax.data.io.tensorflow import import_tensorflow
from lexax.train import custom_loop
from lexax.train.recipes.base import DenseOptions


def scored_loss(model, batch, train):
    right, positive = (model(batch["inputs"], train) > 0) == (batch["targets"] > 0), batch["targets"] > 0
    return *loss(model, batch, train), {"accuracy": right.sum(), "recall": ((right & positive).sum(), positive.sum())}


def test_the_typed_options_are_those_of_a_run():
    assert typing.get_type_hints(custom_loop.RunOptions) == {
        field.name: field.type for field in dataclasses.fields(DenseOptions)
    }


def test_the_optimizer_and_the_average_start_from_the_given_parameters(messages):
    def update(gradients, first, params):
        return jax.tree.map(jnp.subtract, first, params), first

    back_to_first = optax.GradientTransformation(lambda params: params, update)
    params = loop(params={"body": BODY}, optimizer=back_to_first, average=1.0, mesh="fsdp")["params"]
    chex.assert_trees_all_close(params["body"], BODY, atol=1e-6)
    assert "Loaded 2 of 4 arrays. These start fresh: params/head/bias, params/head/kernel" in messages.text


def test_whole_variables_bring_their_batch_statistics():
    def normalized(model, batch, train):
        return model(batch["inputs"]).sum(), 16

    given = {"params": {"scale": np.full(3, 2.0)}, "batch_stats": {"mean": np.full(3, 5.0)}}
    variables = loop(module=nn.BatchNorm(True), loss=normalized, params=given, optimizer=optax.sgd(0.0))
    assert variables["batch_stats"]["mean"].tolist() == [5] * 3 and variables["params"]["scale"].tolist() == [2] * 3


@pytest.mark.parametrize("freeze", ["body", ["b*/kernel", "body/bias"], lambda path: path.startswith("body")])
def test_frozen_parameters_keep_their_bits_and_have_no_optimizer_state(freeze, tmp_path):
    def init(params):
        assert len(jax.tree.leaves(params)) == 2
        return adamw.init(params)

    adamw = optax.adamw(0.1, weight_decay=0.5)
    options = {"optimizer": optax.GradientTransformation(init, adamw.update), "average": 0.5, "accumulate": 2}
    params = loop(tmp_path, params={"body": BODY}, freeze=freeze, **options)["params"]
    assert bits(params["body"]) == bits(BODY) == bits(zoo.load_variables(tmp_path)["params"]["body"])
    assert params["head"]["bias"] != 0


def test_metrics_add_up_over_devices_microbatches_and_validation_batches():
    start = Network().init(jax.random.key(1), batch(0)["inputs"], False)
    valid, seen = [batch(8), batch(9, rows=7)], []
    options = {"optimizer": optax.sgd(0.0), "accumulate": 2, "steps": 1}
    loop(loss=scored_loss, params=start, valid=valid, on_metrics=seen.append, **options)
    for prefix, rows in ("", batch(0)), ("valid_", jax.tree.map(lambda *parts: np.concatenate(parts), *valid)):
        right = (Network().apply(start, rows["inputs"], False) > 0) == (rows["targets"] > 0)
        assert seen[0][f"{prefix}accuracy"] == pytest.approx(right.mean())
        assert seen[0][f"{prefix}recall"] == pytest.approx(right[rows["targets"] > 0].mean())


@pytest.mark.parametrize(("mode", "best"), [(None, 1), ("min", 4)])
def test_a_metric_picks_the_best_checkpoint(mode, best, tmp_path):
    def with_error(model, batch, train):
        total, weight = loss(model, batch, train)
        return total, weight, {"error": total}

    options = {"valid": [batch(9)], "eval_every": 1, "optimizer": optax.sgd(0.01)}
    variables = loop(tmp_path, loss=with_error, best_metric="error", best_mode=mode, **options)
    assert bits(variables) == bits(zoo.load_variables(tmp_path, best))


class Reiterable:
    def __iter__(self):
        return map(batch, range(3))


@pytest.fixture(scope="module")
def two_epochs():
    return loop(batches=lambda step: batch(step % 3), steps=6)


@pytest.mark.parametrize("kind", ["list", "re-iterable", "tf.data", "function"])
def test_epochs_resume_in_the_middle(kind, two_epochs, tmp_path):
    batches, options = {"list": list(Reiterable()), "re-iterable": Reiterable()}.get(kind), {"epochs": 2}
    if kind == "tf.data":
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *Reiterable())
        batches = import_tensorflow().data.Dataset.from_tensor_slices(stacked)
    elif kind == "function":
        batches, options["steps_per_epoch"] = lambda step: batch(step % 3), 3
    with pytest.raises(Interruption):
        loop(tmp_path, batches=batches, save_every=4, log_every=1, on_metrics=interrupt_at(5), **options)
    chex.assert_trees_all_equal(loop(tmp_path, batches=batches, **options), two_epochs)


def test_a_list_is_not_repeated_without_epochs(messages):
    loop(batches=[batch(0)] * 2, steps=5)
    assert "ran out at step 2 of 5" in messages.text


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("finished")
    loop(run, devices=1)
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": partial(loss, scale=1.0001)}, "the traced step"),
        ({"loss": partial(loss, scale=2.0), "steps": 4}, "the traced step"),
        ({"module": Network(nn.relu)}, "the traced step"),
        ({"optimizer": optax.sgd(0.2)}, "the traced step"),
        ({"optimizer": optax.adam(0.1)}, "the traced step"),
        ({"freeze": "body"}, "the traced step"),
        ({"batches": lambda step: batch(step + 1)}, "run: the first batch changed"),
        ({"params": {"body": BODY}, "steps": 4}, "run: the initial parameters changed"),
        ({"best_mode": "max"}, "best_mode was 'min'"),
    ],
)
def test_another_experiment_does_not_resume(change, message, run):
    with pytest.raises(UserError, match=message):
        loop(run, **{"steps": 8} | change)
    assert read_metrics(run)[-1]["step"] == 4


def test_the_mesh_microbatches_remat_and_metrics_may_change(run, messages):
    def renamed(model, rows, train):
        return *loss(model, rows, train), {"size": jnp.abs(rows["inputs"]).sum()}

    loop(run, loss=renamed, steps=6, mesh="fsdp", accumulate=2, remat=True)
    assert "from step 4" in messages.text and "size" in read_metrics(run)[-1]


@pytest.mark.parametrize("age", ["other libraries", "no fingerprint"])
def test_a_run_that_cannot_be_compared_resumes_and_is_checked_from_then_on(age, run, messages):
    config = json.loads((run / "config.json").read_text())
    config["fingerprint"]["environment"]["jax"] = "0.1"
    if age == "no fingerprint":
        del config["fingerprint"]
    (run / "config.json").write_text(json.dumps(config))
    loop(run, optimizer=optax.sgd(0.2), steps=5, devices=1)
    assert ("older lexax" if age == "no fingerprint" else "since jax was '0.1'") in messages.text
    with pytest.raises(UserError, match="the traced step"):
        loop(run, steps=6)


def test_a_step_has_the_same_digest_in_another_process_and_its_constants_count():
    code = "import conftest, toy_loop; print(toy_loop.digest_of_bert())"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONHASHSEED": "1"}
    elsewhere = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()
    assert digest_of_bert() == elsewhere != digest_of_bert((1.0, 3.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"bdy": BODY}}, "params/bdy/bias.*the module lacks.*did you mean params/body/bias"),
        ({"params": {"head": BODY}}, r"params/head/bias has shape \(4,\), but the module needs \(1,\)"),
        ({"params": "bert-base"}, "nested dict"),
        ({"freeze": ["body", "bod"]}, "'bod', which matches no parameter"),
        ({"freeze": lambda path: False}, "matches no parameter"),
        ({"freeze": "*"}, "nothing would train"),
        ({"freeze": True}, "freeze must be"),
        ({"best_metric": "accuracy", "loss": scored_loss}, "pass valid"),
        ({"best_metric": "f1", "loss": scored_loss, "valid": [batch(0)]}, "only accuracy, loss, recall"),
        ({"best_mode": "high"}, "min or max"),
        ({"loss": lambda *given: loss(*given)[0]}, r"must return \(sum, weight\)"),
        ({"loss": lambda *given: (*loss(*given), {"count": 1})}, "another name"),
        ({"loss": lambda *given: (*loss(*given), {"hits": jnp.ones(16)})}, "'hits' must be scalars"),
        ({"batches": iter([batch(0)]), "epochs": 2}, "only once"),
        ({"module": Network}, "an instance of a Linen or NNX module"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(UserError, match=message):
        loop(**options)
