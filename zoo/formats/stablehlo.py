"""A model's forward pass as StableHLO, with its weights inside, for `jax.export.deserialize` and other runtimes."""

import os
from pathlib import Path
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from ...data.errors import UserError
from ...data.io.paths import replacing
from ...data.tokenizers.characters import WORD_LENGTH
from ..architectures import is_network
from ..kernels import fused_attention
from ..vectors.words import WordVectors

PLATFORMS = "cpu", "cuda", "tpu"


def export_stablehlo(model: Any, path: str | os.PathLike, length: int | None = None) -> None:
    """The function takes a batch of any size. Its token ids are padded to `length`, by default up to 128."""
    forward, shapes = _forward(model, length)
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = [jax.ShapeDtypeStruct((batch, *shape), dtype) for shape, dtype in shapes]

    def one_row(*row: jax.Array) -> jax.Array:
        return forward(*(part[None] for part in row))[0]

    # The models take a batch's size for a number, so it is left open by mapping over rows.
    with fused_attention.portable(), jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(jax.vmap(one_row)), platforms=PLATFORMS)(*inputs)
    with replacing(Path(path)) as place:
        place.write_bytes(exported.serialize())


def _forward(model: Any, length: int | None) -> tuple[Any, list[tuple[tuple[int, ...], Any]]]:
    """The function, and the shape and type of one row of each input."""
    if isinstance(model, WordVectors):
        return lambda ids: jnp.take(np.asarray(model.vectors), ids, axis=0), [((), np.int32)]
    if not is_network(model):
        raise UserError(f"stablehlo is for networks and word vectors, not a {type(model).__name__} model")
    config, params = model.module.config, jax.device_get(model.params)
    most = getattr(config, "max_length", None) or getattr(config, "window", 128)
    if not 0 < (length := min(most, 128) if length is None else length) <= most:
        raise UserError(f"--length must be from 1 to the model's {most} tokens, not {length}")
    tokens = (length,), np.int32
    source = ((length, WORD_LENGTH), np.int32) if getattr(config, "embedding", None) == "char-cnn" else tokens
    side = getattr(config, "image_size", None) or getattr(model, "size", None)
    inputs: list[Any] = [((side, side, 3), np.uint8) if side else source]
    if hasattr(config, "variant"):  # BERT's mask and types, and GPT-2's mask
        inputs += [tokens] * (1 if config.variant == "gpt2" else 2)
    elif hasattr(model.module, "advance") and hasattr(config, "max_length"):
        inputs.append(tokens)
    return lambda *arrays: model.module.apply({"params": jax.tree.map(jnp.asarray, params)}, *arrays), inputs
