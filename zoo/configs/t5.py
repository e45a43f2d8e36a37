"""Settings of T5."""

from dataclasses import dataclass
from typing import Literal

from .checks import SettingError, require_positive
from .transformer import Seq2SeqConfig


@dataclass(frozen=True, kw_only=True)
class T5Config(Seq2SeqConfig):
    """The defaults give the layers of version 1.1."""

    head_dim: int | None = None
    """The width of each head. By default dim / heads."""
    activation: Literal["gelu", "gelu-tanh", "relu", "silu"] = "gelu-tanh"
    gated: bool = True
    """Gate the feed-forward networks. The first T5 does not."""
    tie_embeddings: bool = False
    """Use the input's table as the output layer, as the first T5 does."""
    buckets: int = 32
    """The number of distances between tokens that attention tells apart."""
    max_distance: int = 128
    """All distances past this share a bucket."""
    epsilon: float = 1e-6
    """Added to the mean square in each norm."""
    variant: Literal["t5", "mt5"] = "t5"
    """Set by the checkpoint in --init."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "head_dim", "epsilon")
        if self.head_dim is None:
            self.require_whole_heads()
        if self.variant == "mt5" and self.tie_embeddings:
            raise SettingError("mt5 has an output table of its own, so tie_embeddings must be off")
        if not 4 <= self.buckets < 2 * self.max_distance:
            raise SettingError(f"buckets must be at least 4 and under twice max_distance, not {self.buckets}")
