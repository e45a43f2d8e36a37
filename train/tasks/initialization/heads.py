"""A new last layer for a pretrained encoder."""

from dataclasses import replace

import numpy as np

from ....data.tokenizers.base import BaseTokenizer
from .starting_point import StartingPoint

_GAIN = 0.75
"""Times the logarithm of the number of outputs, since a logit has to win by about that much."""


def with_new_head[T: BaseTokenizer](start: StartingPoint[T], odds: np.ndarray) -> StartingPoint[T]:
    """Unless --init has a head to keep. It starts by predicting `odds`, which say how common each output is.

    At the rates of fine-tuning a head hardly moves. Left to learn the odds, or with the small weights that suit a new
    model, it would take most of a short run to find its first rare label.
    """
    if not start.pretrained or "classifier" in start.pretrained or start.recipe.module_class:
        return start
    dim, gain = start.module.config.dim, _GAIN * np.log(max(len(odds), 2))
    kernel = np.random.default_rng(start.recipe.seed).normal(0, gain * dim**-0.5, (dim, len(odds)))
    head = {"kernel": kernel.astype(np.float32), "bias": np.log(odds, dtype=np.float32)}
    return replace(start, pretrained=start.pretrained | {"classifier": head})
