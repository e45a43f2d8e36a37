"""Starting weights for a new BERT or GPT-2, under which each head of the first layer looks at one nearby position.

From random weights, a small BERT spends thousands of steps guessing by frequency alone before its attention finds a
token's neighbours. Only the starting values differ: the architecture is the published one.
"""

import jax
import numpy as np
from jaxtyping import PyTree

_SHARPNESS = 2.0


def local_attention_init(params: PyTree, heads: int, causal: bool) -> PyTree:
    params = jax.tree.map(np.array, params)
    positions, attention = params["position_embedding"], params["layers_0"]["self_attention"]
    length, dim = positions.shape
    depth = dim // heads
    waves = min(8, depth // 2, dim // 8)
    frequencies, own = np.geomspace(2, 3 / length, waves), slice(0, 2 * waves)

    # The first features hold the position alone, as sinusoids. A step along the sequence then rotates each pair.
    angles = np.arange(length)[:, None] * frequencies
    amplitude = 2 * dim**-0.5
    positions[:, own] = amplitude * np.hstack([np.cos(angles), np.sin(angles)])
    for table in {"embedding", "types"} & params.keys():
        params[table][:, own] = 0

    gain = (_SHARPNESS * depth**0.5) ** 0.5 / 1.7  # A norm brings the waves' amplitude to about 1.7.
    for head in range(heads):
        shift = -1 - head if causal else (head // 2 + 1) * (1 if head % 2 else -1)
        cosines, sines = np.diag(np.cos(shift * frequencies)), np.diag(np.sin(shift * frequencies))
        rotation = np.block([[cosines, sines], [-sines, cosines]])
        columns = slice(head * depth, head * depth + 2 * waves)
        for name, matrix in ("query", rotation), ("key", np.eye(2 * waves)):
            attention[name]["kernel"][:, columns] = 0
            attention[name]["kernel"][own, columns] = gain * matrix
    return params
