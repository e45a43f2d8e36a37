"""The three programs that a generator compiles: reading a prompt, extending one path, and beam search."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ... import decoding
from ...configs.search import BeamRule, EarlyStopping
from ...decoding import sampling
from ...layers.stack import sharing_traces

type MakeDecoder = Callable[[int, Array, Array], tuple[decoding.Decoder, PyTree]]


class BeamSettings(NamedTuple):
    """The settings that a beam search is compiled for."""

    beam: int
    n_best: int
    rule: BeamRule
    early_stopping: EarlyStopping
    renormalize: bool


@sharing_traces()
def prefill(
    make: MakeDecoder, steps: int, params: PyTree, tokens: Array, lengths: Array, limits: Array
) -> tuple[PyTree, sampling.Path]:
    decoder, inputs = make(steps, tokens, lengths)
    return sampling.begin(decoder, params, inputs, limits)


@sharing_traces()
def extend(make: MakeDecoder, steps: int, path: sampling.Path, *arguments: PyTree) -> sampling.Path:
    context, until, noise, controls, params, tokens, lengths = arguments
    choose: sampling.Choose = sampling.argmax
    if noise:
        key, draws, numbers = noise
        choose = sampling.at_random(jax.vmap(partial(_key_of, key))(*draws), *numbers)
    return sampling.follow(make(steps, tokens, lengths)[0], params, context, path, choose, until, controls)


def _key_of(key: Array, sample: Array, line: Array) -> Array:
    """A line's first sample is the same, however many follow. `~sample` is a number that no line has."""
    return jax.random.fold_in(jnp.where(sample == 0, key, jax.random.fold_in(key, ~sample)), line)


@sharing_traces()
def beam(make: MakeDecoder, settings: BeamSettings, steps: int, *arguments: PyTree) -> decoding.Hypotheses:
    penalties, controls, params, tokens, lengths, limits = arguments
    decoder, inputs = make(steps, tokens, lengths)
    source_mask = lengths[:, None] > np.arange(tokens.shape[1])
    return decoding.beam_search(
        decoder, params, inputs, limits, source_mask=source_mask, controls=controls, **settings._asdict(), **penalties
    )
