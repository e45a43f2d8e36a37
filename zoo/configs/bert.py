"""Settings of BERT, its variants and ModernBERT."""

from dataclasses import dataclass
from typing import Literal

from .checks import SettingError, require_not_negative, require_positive
from .transformer import StackConfig


@dataclass(frozen=True, kw_only=True)
class BertConfig(StackConfig):
    max_length: int = 128
    """The maximum length of an example in tokens, special tokens included."""
    token_types: int = 2
    """2 to tell a pair's texts apart by an embedding. RoBERTa has 1, and DistilBERT 0."""
    variant: Literal["bert", "roberta", "distilbert", "xlm-roberta", "mpnet"] = "bert"
    """Set by the checkpoint in --init."""

    @property
    def padding(self) -> int:
        return 0 if self.variant in ("bert", "distilbert") else 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "token_types")
        if self.max_length < 8:
            raise SettingError(f"max_length must be at least 8, not {self.max_length}")


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(BertConfig):
    global_every: int = 3
    """One layer in this many sees the whole text."""
    window: int = 128
    """In the other layers, a token sees half this many on each side."""
    global_rope_base: float = 160_000.0
    local_rope_base: float = 10_000.0
    class_pooling: Literal["cls", "mean"] = "cls"
    pad_token: int = 0

    @property
    def padding(self) -> int:
        return self.pad_token

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "global_every", "window", "global_rope_base", "local_rope_base")
