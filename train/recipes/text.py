"""Settings of the recipes that generate text."""

from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs.checks import SettingError, require_positive
from .base import NetworkRecipe


@dataclass(frozen=True)
class Tokens:
    kind: Literal["bpe", "char", "word"] = "bpe"
    """Byte-pair encoding, characters or whitespace-separated words. Source and target share one vocabulary."""
    size: int = 8000
    """The maximum vocabulary size."""
    min_count: int = 2
    """Leave out tokens seen fewer times than this."""
    lowercase: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "min_count")
        # Four ids are reserved, and all but words need one for each byte.
        if self.size < (smallest := 5 if self.kind == "word" else 260):
            raise SettingError(f"size must be at least {smallest} for {self.kind} tokens, not {self.size}")


@dataclass(frozen=True)
class Softmax:
    kind: Literal["exact", "sampled", "bucketed"] = "exact"
    """Train against all tokens, sampled ones, or those of one corpus partition. Evaluation is always exact."""
    candidates: int = 4096
    """Tokens sampled per step, or the maximum vocabulary of a partition."""

    def __post_init__(self) -> None:
        require_positive(self, "candidates")


@dataclass(frozen=True, kw_only=True)
class TextRecipe(NetworkRecipe):
    vocab: Tokens = field(default_factory=Tokens)
    softmax: Softmax = field(default_factory=Softmax)
