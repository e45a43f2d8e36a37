"""Greedy, sampled and beam decoding, written once for every model. Each runs under `jax.jit` as one device loop."""

from .beam import beam_search
from .controls import Controls
from .decoder import Decoder, Hypotheses, decoder_of, source_weights
from .sampling import greedy, sample, scheduled_sampling

__all__ = [
    "Controls",
    "Decoder",
    "Hypotheses",
    "beam_search",
    "decoder_of",
    "greedy",
    "sample",
    "scheduled_sampling",
    "source_weights",
]
