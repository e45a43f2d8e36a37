"""Settings of BERT, RoBERTa and DistilBERT."""

from dataclasses import dataclass
from typing import Literal

from .checks import SettingError, require_not_negative
from .transformer import StackConfig


@dataclass(frozen=True, kw_only=True)
class BertConfig(StackConfig):
    max_length: int = 128
    """The maximum length of an example in tokens, special tokens included."""
    token_types: int = 2
    """2 to tell a pair's texts apart by an embedding. RoBERTa has 1, and DistilBERT 0."""
    variant: Literal["bert", "roberta", "distilbert"] = "bert"
    """Set by the checkpoint in --init."""

    @property
    def padding(self) -> int:
        return 1 if self.variant == "roberta" else 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "token_types")
        if self.max_length < 8:
            raise SettingError(f"max_length must be at least 8, not {self.max_length}")
