"""Settings of BART and Marian."""

from dataclasses import dataclass
from typing import Literal

from .transformer import Seq2SeqConfig


@dataclass(frozen=True, kw_only=True)
class BartConfig(Seq2SeqConfig):
    scale_embeddings: bool = False
    """Multiply the tokens' embeddings by the square root of dim."""
    variant: Literal["bart", "marian"] = "bart"
    """Set by the checkpoint in --init."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole_heads()
