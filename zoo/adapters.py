"""LoRA: Low-Rank Adaptation (Hu et al. 2021). It is kept outside the models.

Fine-tuning changes a matrix in few directions, so W stays frozen, and two thin matrices A and B learn the change.

    x W  becomes  x W + (x A) B * alpha / rank

An adapted model has frozen parameters, and trained ones: the task's head, and A and B as `down` and `up` beside W.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import DTypeLike

from .kernels.matmul import FrozenMatrix
from .layers.roles import LAYER_MATRICES, MASKED_LM_HEAD, TASK_HEADS, Role, role_of


class Adapter(NamedTuple):
    """What a run has learned on top of a Hugging Face checkpoint."""

    base: str
    """NAME@COMMIT, or an absolute path."""
    trained: PyTree
    scale: float


@dataclass(frozen=True, eq=False)
class MergedMatrix:
    """W + A B, computed when NumPy asks for it. So a large model is merged one matrix at a time, as it is read."""

    dtype: ClassVar[np.dtype] = np.dtype(np.float32)
    base: np.ndarray
    down: np.ndarray
    up: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.asarray(self.base, np.float32) + np.asarray(_change(self.down, self.up)), dtype)


def frozen_layers(params: PyTree, new_layers: Collection[str] = (), word_head: bool = True) -> PyTree:
    """All but the task's head, and the `new_layers` that have no pretrained weights."""
    trained = {*TASK_HEADS, *MASKED_LM_HEAD * word_head, *new_layers}
    return {name: layer for name, layer in params.items() if name not in trained}


def new_adapters(frozen: PyTree, rank: int, roles: Collection[Role], key: PRNGKeyArray) -> PyTree:
    """For the matrices that have these roles. At first they leave the model's outputs unchanged."""
    adapters: dict[tuple[str, ...], Array] = {}
    for index, (path, leaf) in enumerate(flatten_dict(frozen).items()):
        if _role_in_layer(path) in roles:
            rows, columns = leaf.shape
            adapters[*path[:-1], "down"] = jax.random.normal(jax.random.fold_in(key, index), (rows, rank)) * rows**-0.5
            adapters[*path[:-1], "up"] = jnp.zeros((rank, columns))
    return unflatten_dict(adapters)


def unmerged(frozen: PyTree, trained: PyTree, scale: float) -> PyTree:
    """Parameters for `module.apply`, with each matrix of a Transformer layer as a `FrozenMatrix`."""
    flat = {
        path: FrozenMatrix(leaf) if _role_in_layer(path) in LAYER_MATRICES else leaf
        for path, leaf in flatten_dict(frozen).items()
    }
    return _joined(unflatten_dict(flat), trained, lambda matrix, down, up: FrozenMatrix(matrix.base, down, up, scale))


def merged(variables: dict[str, PyTree]) -> PyTree:
    """Plain parameters, from variables that may have some in `frozen`, with adapters of scale 1."""
    if "frozen" not in variables:
        return variables["params"]
    return _joined(variables["frozen"], variables["params"], lambda matrix, down, up: matrix + _change(down, up))


def merged_on_host(frozen: PyTree, trained: PyTree, scale: float) -> PyTree:
    return _joined(frozen, trained, lambda matrix, down, up: MergedMatrix(matrix, down, up * np.float32(scale)))


def _joined(frozen: PyTree, trained: PyTree, join: Callable[[PyTree, PyTree, PyTree], PyTree]) -> PyTree:
    flat = flatten_dict(frozen) | flatten_dict(trained)
    for *place, _ in [path for path in flat if path[-1] == "up"]:
        flat[*place, "kernel"] = join(flat[*place, "kernel"], flat.pop((*place, "down")), flat.pop((*place, "up")))
    return unflatten_dict(flat)


def _change(down: Array | np.ndarray, up: Array | np.ndarray) -> Array:
    return jnp.matmul(down, up, precision="highest")


def _role_in_layer(path: tuple[str, ...]) -> Role | None:
    """A model's own top-level layer may be named like a Transformer layer's, and not be one of our `Dense`."""
    return role_of("/".join(path)) if len(path) > 2 else None
