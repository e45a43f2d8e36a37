"""Fine-tune a pretrained BERT with your own attention, head and loss on 8 simulated devices, and then resume."""

from itertools import product

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lexax import train, zoo

jax.config.update("jax_num_cpu_devices", 8)
bert = zoo.load("sentence-transformers/all-MiniLM-L6-v2")


def quiet_attention(query, key, value, mask):
    """Softmax with one more logit of 0, so that a head may attend to nothing."""
    logits = jnp.where(mask, jnp.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5, -jnp.inf)
    weights = jax.nn.softmax(jnp.pad(logits, [(0, 0)] * 3 + [(0, 1)]))[..., :-1]
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value)


class Sentiment(nn.Module):
    encoder: nn.Module

    @nn.compact
    def __call__(self, tokens, train):
        states = self.encoder.encode(tokens, train=train)
        return nn.Dense(1, name="head")(states.mean(1, where=tokens[..., None] != 0))[:, 0]


def hinge_loss(model, batch, train):
    margins = model(batch["tokens"], train) * batch["labels"]
    return nn.relu(1 - margins).sum(), len(margins), {"accuracy": (margins > 0).sum()}


def reviews(*things):
    opinions = {"wonderful": 1, "superb": 1, "lovely": 1, "great": 1, "awful": -1, "dull": -1, "bad": -1, "poor": -1}
    rows = list(product(things, opinions))
    tokens = [bert.tokenizer.backend.encode(f"The {thing} was {opinion}.").ids for thing, opinion in rows]
    return {"tokens": np.array(tokens), "labels": np.array([opinions[opinion] for _, opinion in rows])}


for epochs in 2, 4:  # The second call finds the first one's checkpoint, and resumes from it.
    train.loop(
        Sentiment(bert.module.clone(attention_fn=quiet_attention)),
        hinge_loss,
        [reviews("film"), reviews("book")],
        valid=[reviews("concert")],
        params={"encoder": {name: part for name, part in bert.params.items() if name != "pooler"}},
        freeze=["encoder/*embedding", "encoder/layers_[0-4]"],
        optimizer=optax.adam(1e-3),
        best_metric="accuracy",
        epochs=epochs,
        out="runs/research",
        on_metrics=print,
    )
