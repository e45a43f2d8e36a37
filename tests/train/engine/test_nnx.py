"""`train.loop` with an NNX module."""

import numpy as np
import optax
import pytest
from flax import nnx
from toy_loop import BODY, batch, bits, loop, loss
from toys import Interruption, interrupt_at, read_metrics

from lexax.data import UserError


class NNXNetwork(nnx.Module):
    def __init__(self, seed=0, rate=0.2):
        rngs = nnx.Rngs(seed)
        self.body, self.norm = nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.drop, self.head = nnx.Dropout(rate, rngs=rngs), nnx.Sequential(nnx.Linear(4, 1, rngs=rngs))

    def __call__(self, inputs, train):
        return self.head(self.drop(self.norm(self.body(inputs) + 7)))[:, 0]


def arrays_of(module):
    return nnx.to_pure_dict(nnx.state(module, nnx.Any(nnx.Param, nnx.BatchStat)))


def test_an_nnx_module_trains_in_place_and_resumes_to_the_same_bits(tmp_path):
    options = {"optimizer": optax.adam(0.05), "mesh": "fsdp", "accumulate": 2, "valid": [batch(99)], "steps": 20}
    options |= {"params": {"body": BODY}, "freeze": "body", "log_every": 1}
    unbroken, resumed = NNXNetwork(), NNXNetwork()
    assert loop(tmp_path / "unbroken", unbroken, **options) is unbroken
    assert bits(arrays_of(unbroken)["body"]) == bits(BODY)
    np.testing.assert_allclose(arrays_of(unbroken)["norm"]["mean"], 7, atol=1)
    lines = read_metrics(tmp_path / "unbroken")
    assert lines[-1]["valid_loss"] < lines[0]["loss"] / 2
    assert lines[-1]["valid_loss"] == pytest.approx(np.divide(*loss(unbroken, batch(99), False)), rel=1e-4)

    with pytest.raises(Interruption):
        loop(tmp_path / "run", resumed, save_every=5, on_metrics=interrupt_at(12), **options)
    assert bits(arrays_of(loop(tmp_path / "run", resumed, **options))) == bits(arrays_of(unbroken))
    loop(tmp_path / "run", resumed, **options | {"steps": 21})  # The updated module still belongs to its run.
    with pytest.raises(UserError, match="the initial parameters changed"):
        loop(tmp_path / "run", NNXNetwork(seed=1), **options)


def test_nnx_dropout_depends_on_the_seed_and_the_step_but_not_on_the_mesh():
    def losses(**options):
        seen = []
        still = {"optimizer": optax.sgd(0.0), "log_every": 1, "on_metrics": seen.append}
        loop(module=NNXNetwork(rate=0.5), batches=lambda step: batch(0), **still, **options)
        return [line["loss"] for line in seen]

    one = losses(devices=1)
    assert len(set(one)) == 4 and losses(devices=1, seed=1) != one
    np.testing.assert_allclose(losses(mesh="tensor"), one, rtol=1e-4)


def test_remat_points_to_that_of_nnx():
    with pytest.raises(UserError, match=r"nnx\.remat"):
        loop(module=NNXNetwork(), remat=True)
