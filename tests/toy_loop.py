"""A tiny network and its loss, for the tests of `train.loop`."""

import typing

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lexax import train, zoo
from lexax.train.engine import fingerprint
from lexax.train.engine.dense import dense_init, dense_step

BODY = {"kernel": np.linspace(-1, 1, 12, dtype="f").reshape(3, 4), "bias": np.array([-0.0, 0.1, 0.2, 0.3], "f")}


class Network(nn.Module):
    activation: typing.Callable = jnp.tanh

    @nn.compact
    def __call__(self, inputs, train):
        return nn.Dense(1, name="head")(self.activation(nn.Dense(4, name="body")(inputs)))[:, 0]


def batch(step, rows=16):
    inputs = np.random.default_rng(step).normal(size=(rows, 3)).astype("f")
    return {"inputs": inputs, "targets": inputs[:, 0]}


def loss(model, batch, train, scale=1.0):
    return scale * jnp.square(model(batch["inputs"], train) - batch["targets"]).sum(), len(batch["targets"])


def loop(out=None, module=None, loss=loss, batches=batch, **options):
    budget = {} if "epochs" in options else {"steps": 4}
    return train.loop(module or Network(), loss, batches, out=out, **{"optimizer": optax.sgd(0.1)} | budget | options)


def bits(tree):
    return jax.tree.map(lambda array: np.asarray(array).tobytes(), tree)


def digest_of_bert(weights=(1.0, 2.0)):
    """Custom gradients, nested jits and a constant array are all in this step."""

    def weighted(model, tokens, train):
        return jax.jit(lambda logits: (logits * np.array(weights)).sum())(model(tokens, train=train)), len(tokens)

    module = zoo.build(zoo.BertConfig(dim=8, heads=2, hidden=8, layers=1), 9, head="classes")
    tokens, optimizer = np.ones((8, 4), np.int32), optax.adamw(optax.cosine_decay_schedule(0.1, 9))
    state = jax.eval_shape(dense_init(module, weighted, tokens, optimizer, False), jax.random.key(0))
    return fingerprint.step_digest(dense_step(module, weighted, optimizer), state, tokens)
