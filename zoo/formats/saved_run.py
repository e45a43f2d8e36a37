"""A run folder's model, read and ready to become a pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...data.types import Json

if TYPE_CHECKING:
    import flax.linen as nn
    from jaxtyping import PyTree


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    record: dict[str, Json]
    """The `model` entry of config.json."""
    params: "PyTree"
    build_module: Callable[[], "nn.Module"]
    calibration: dict[str, Json] | None = None
    """What validation fitted to these parameters."""

    @cached_property
    def module(self) -> "nn.Module":
        """It is built on first use, so that word vectors never wait for jax."""
        return self.build_module()
