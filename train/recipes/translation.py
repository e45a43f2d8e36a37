"""What every recipe from a source text to a target text has."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ...zoo.configs import SettingError, require_not_negative, require_positive
from .base import DenseOptions, Optimizer, Recipe


@dataclass(frozen=True)
class Tokens:
    kind: Literal["bpe", "char", "word"] = "bpe"
    """Byte pairs, characters or whitespace-separated words. Source and target share one vocabulary."""
    size: int = 8000
    """The most tokens in the vocabulary."""
    min_count: int = 2
    """Learn no token that is seen fewer times than this."""
    lowercase: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "min_count")
        # Four ids are reserved, and all but words need one for each byte.
        if self.size < (smallest := 5 if self.kind == "word" else 260):
            raise SettingError(f"size must be at least {smallest} for {self.kind} tokens, not {self.size}")


@dataclass(frozen=True, kw_only=True)
class TranslationRecipe(Recipe, DenseOptions):
    expects = "SOURCE TARGET, aligned line by line"
    task = "translation"

    model: Any
    vocab: Tokens = field(default_factory=Tokens)
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch_tokens: int = 2048
    """Tokens in a batch on its wider side, over all devices."""
    batching: Literal["packed", "bucketed", "shuffled"] = "packed"
    """Several pairs in a row; one pair a row among others of its length; or one a row at a single width."""
    label_smoothing: float = 0.1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the operands of matrix products in training. Auto is bfloat16 where the device has it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "batch_tokens")
        require_not_negative(self, "label_smoothing", below=1)
