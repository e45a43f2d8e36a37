"""The base of the pipelines that run a Flax module."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import ClassVar, Self

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree

from ...data.errors import UserError
from ...data.io.threads import map_ahead
from ...data.tokenizers.base import BaseTokenizer
from ...data.tokenizers.learned import Tokenizer
from ..abilities import Pipeline, Precision
from ..adapters import Adapter
from ..formats import run_folder
from ..formats.huggingface.checkpoint import Checkpoint, Origin
from ..formats.saved_run import SavedRun
from ..formats.stablehlo import Signature
from ..layers.stack import sharing_traces
from .batching import Batch
from .meshes import mesh_for
from .placement import mesh_holding, shard_batch, to_host
from .weights import put_for_inference

type Method = Callable[..., Array]
"""A function of the bound module and its inputs. It is compiled once, so it must be hashable."""

_ON_HOST = ContextVar("on_host", default=False)


@contextmanager
def left_on_host() -> Iterator[None]:
    """A network that is made within it leaves its parameters where they are, until `to_devices` is called."""
    before = _ON_HOST.set(True)
    try:
        yield
    finally:
        _ON_HOST.reset(before)


class Network(Pipeline):
    """`module.apply({"params": params}, ...)` is the pure function underneath."""

    origin: Origin | None = None
    """The Hugging Face checkpoint that it is, if it is one."""
    adapter: Adapter | None = None
    """If it is a LoRA run on such a checkpoint. `params` have it merged in."""

    def __init__(self, module: nn.Module, params: PyTree) -> None:
        self.module, self.params = module, params if _ON_HOST.get() else jax.device_put(params)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        raise NotImplementedError

    def to_devices(self, precision: Precision, mesh: str | None) -> None:
        grid = mesh_for(self.params, mesh) if mesh else None
        self.params = put_for_inference(self.module, self.params, precision, grid)
        super().to_devices(precision, None)

    def set_precision(self, precision: Precision) -> None:
        """int8 rounds the matrices of the layers, and a copy of the embeddings as the output layer."""
        self.params = put_for_inference(self.module, self.params, precision, mesh_holding(self.params))
        if precision != "int8":
            self.module = self.module.clone(dtype=precision)

    def forward_pass(self, length: int | None) -> Signature:
        """For StableHLO. Token ids are padded to `length`."""
        module, params = self.module, jax.device_get(self.params)

        def forward(*inputs: Array) -> PyTree:
            return module.apply({"params": jax.tree.map(jax.numpy.asarray, params)}, *inputs)

        return forward, self._example_inputs(length)

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        """One row of each of the module's inputs."""
        raise NotImplementedError

    def _run(
        self, batches: Iterable[Batch], inputs: Callable[[Batch], PyTree], method: Method | None = None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Each batch, with the module's outputs for the arguments `inputs(batch)`."""

        def run(batch: Batch) -> tuple[Batch, np.ndarray]:
            return batch, self._apply(inputs(batch), method)

        # Two batches at a time keep a CPU's cores busy. Several devices must get their work in one order.
        return (map_ahead if len(jax.tree.leaves(self.params)[0].devices()) == 1 else map)(run, batches)

    def _apply(self, inputs: PyTree, method: Method | None = None) -> np.ndarray:
        """With several devices, the outputs may have extra rows."""
        return to_host(_apply(self.module, method, self.params, shard_batch(self.params, inputs)))


class TextNetwork(Network):
    tokenizer_class: ClassVar[type[BaseTokenizer]] = Tokenizer

    def __init__(self, module: nn.Module, params: PyTree, tokenizer: BaseTokenizer) -> None:
        super().__init__(module, params)
        self.tokenizer = tokenizer

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        return cls(run.module, run.params, cls.load_tokenizer(run))

    @classmethod
    def load_tokenizer(cls, run: SavedRun) -> BaseTokenizer:
        return cls.tokenizer_class.load(run.folder / run_folder.TOKENIZER)

    @property
    def max_length(self) -> int:
        """The most tokens that the model reads at once."""
        return self.module.config.max_length

    def _identity(self) -> Iterable[object]:
        """All that its outputs depend on."""
        module = type(self.module).__name__, self.module.config, np.dtype(self.module.dtype)
        return *module, self.tokenizer.to_json(), *jax.tree.leaves(to_host(self.params))

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        if not 0 < (length := min(self.max_length, 128) if length is None else length) <= self.max_length:
            raise UserError(f"--length must be from 1 to the model's {self.max_length} tokens, not {length}")
        return [np.zeros(length, np.int32)]


@partial(jax.jit, static_argnums=(0, 1))
@sharing_traces()
def _apply(module: nn.Module, method: Method | None, params: PyTree, inputs: PyTree) -> PyTree:
    return module.apply({"params": params}, *inputs, method=method)
