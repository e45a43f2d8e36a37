"""A Flax module of your own, trained by the shared loop: sharded, logged and resumable."""

import flax.linen as nn
import numpy as np
import optax

from lexax import train


class BagOfWords(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        features = nn.Embed(100, 32)(tokens).mean(1)
        return nn.Dense(2)(nn.Dropout(0.1, deterministic=not train)(features))


def loss(model, batch, train):
    losses = optax.softmax_cross_entropy_with_integer_labels(model(batch["tokens"], train), batch["labels"])
    return losses.sum(), len(losses)


def batches(step):
    tokens = np.random.default_rng(step).integers(100, size=(64, 12))
    return {"tokens": tokens, "labels": (tokens.mean(1) > 50).astype(int)}


variables = train.loop(BagOfWords(), loss, batches, optimizer=optax.adam(0.01), steps=300, out="runs/bag")
test = batches(10**6)
print("accuracy", (BagOfWords().apply(variables, test["tokens"], False).argmax(1) == test["labels"]).mean())
