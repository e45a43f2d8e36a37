"""Sentence vectors by smooth inverse frequency. Each step adds sentences to a sum; there are no gradients."""

import dataclasses
import json
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ....data.errors import UserError
from ....data.examples.encoding import count_tokens
from ....data.io.cache import cached, open_ragged, write_ragged
from ....data.readers.documents import read_documents
from ....data.types import Source
from ....zoo import architectures
from ....zoo.formats import run_folder
from ....zoo.kernels.matmul import matmul
from ....zoo.loading import load
from ...engine.job import Batch, Job, Metrics, State
from ...recipes.vectors import SIFRecipe
from ..initialization.pretrained import inherit_settings, load_init, word_vectors_of
from .documents import samples_of

_SENTENCES = 8192  # in a step


def prepare(recipe: SIFRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    if recipe.init is None:
        raise UserError("sif averages word vectors; name a run or a file of them with --init")
    documents = read_documents(data, recipe.encoding, recipe.fields)
    words = word_vectors_of(load(resumed) if resumed else load_init(recipe))

    def encode(folder: Path) -> None:
        with write_ragged(folder / "lines") as append:
            for block in documents.text.blocks():
                append(words.encode(block.to_pylist()))

    lines = open_ragged(cached(["known", documents.text.digest, words.index_to_key, words.lowercase], encode) / "lines")
    if not len(lines.values):
        raise UserError(f"no word of {documents.text.name} is among the vectors of --init")
    counts = count_tokens(lines.values, len(words))
    # A small sample says little about frequencies, so use those of the vectors' corpus if it is larger.
    if words.counts is not None and words.counts.sum() > counts.sum():
        counts = words.counts
    frequencies = (counts / counts.sum()).astype(np.float32)
    config = inherit_settings(recipe.model, dim=words.vector_size)
    if config.components is None:
        # With few sentences, removing more directions would remove their meaning.
        config = dataclasses.replace(config, components=max(1, min(config.dim // 10, len(lines) // 500)))
    module = architectures.build(config, len(words), module=recipe.module_class)
    steps, weights, dim = -(-len(lines) // _SENTENCES), module.weights(frequencies), words.vector_size

    def batch(step: int) -> Batch:
        means = words.mean_of(lines.select(np.arange(step % steps, len(lines), steps)), weights)
        return np.pad(means, ((0, -(-len(lines) // steps) - len(means)), (0, 0)))

    def step(state: State, means: Batch, _key: Array) -> tuple[State, Metrics]:
        moment = state.optimizer + matmul(means.T, means)
        params = state.params | {"common": module.common_directions(moment)}
        # The loss is the share of the means' squared length that the common directions leave.
        remainder = nn.apply(lambda model: model(means), module)({"params": params})
        left = jnp.square(remainder).sum() / jnp.maximum(jnp.square(means).sum(), 1e-30)
        return state.replace(params=params, optimizer=moment), {"loss": left, "count": means.any(1).sum()}

    return Job(
        init=lambda key: State(module.init(key, np.zeros((1, dim)))["params"], optimizer=jnp.zeros((dim, dim))),
        warm_start=lambda params: params | {"inputs": words.vectors, "frequencies": frequencies},
        step=step,
        batch=lambda step, _share: batch(step),
        unit="sentences",
        steps_per_epoch=steps,
        default_steps=steps,
        split_batches=False,
        config={
            "data": {"data": documents.text.digest},
            "model": architectures.describe(module) | {"lowercase": words.lowercase},
        },
        files={
            run_folder.WORDS: json.dumps({"words": words.index_to_key, "counts": counts.tolist()}),
            run_folder.SAMPLES: samples_of(documents),
        },
    )
