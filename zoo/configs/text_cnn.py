"""Settings of the text CNN."""

from dataclasses import dataclass
from typing import Literal

from .checks import require_not_negative, require_positive, require_sizes


@dataclass(frozen=True, kw_only=True)
class TextCNNConfig:
    dim: int = 128
    """The width of the embeddings. With word vectors in --init, their size is used."""
    embedding: Literal["table", "one-hot", "two-channel"] = "table"
    """A learned table; one-hot inputs; or two copies of the vectors in --init, one of them frozen."""
    heights: tuple[int, ...] = (3, 4, 5)
    """Tokens that a filter sees at once."""
    filters: int = 100
    """The number of filters of each height."""
    dropout: float = 0.5
    input_dropout: float = 0.35
    """Dropout on the embeddings."""
    max_length: int = 8192
    """Longer texts are truncated to this many tokens."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "filters", "max_length")
        require_not_negative(self, "dropout", "input_dropout", below=1)
        require_sizes(self, "heights")
