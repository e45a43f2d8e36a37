"""A model's forward pass as StableHLO, with its weights inside, for `jax.export.deserialize` and other runtimes."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

import jax
import jax.export
import numpy as np

from ...data.errors import UserError
from ...data.io.paths import replacing
from ...data.types import PathLike
from ..kernels import fused_attention

PLATFORMS = "cpu", "cuda", "tpu"

type Signature = tuple[Callable[..., jax.Array], list[np.ndarray]]
"""A function of batches, and one row of each of its inputs."""


@runtime_checkable
class HasForwardPass(Protocol):
    def forward_pass(self, length: int | None) -> Signature: ...


def export_stablehlo(model: object, path: PathLike, length: int | None = None) -> None:
    """The function takes a batch of any size. Its token ids are padded to `length`, by default up to 128."""
    if not isinstance(model, HasForwardPass):
        raise UserError(f"stablehlo is for networks and word vectors, not a {type(model).__name__} model")
    (forward, rows), (batch,) = model.forward_pass(length), jax.export.symbolic_shape("batch")
    inputs = [jax.ShapeDtypeStruct((batch, *row.shape), row.dtype) for row in rows]

    def one_row(*row: jax.Array) -> jax.Array:
        return forward(*(part[None] for part in row))[0]

    # The models need a fixed batch size, so it is left open by mapping over rows.
    with fused_attention.portable(), jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(jax.vmap(one_row)), platforms=PLATFORMS)(*inputs)
    with replacing(Path(path)) as place:
        place.write_bytes(exported.serialize())
