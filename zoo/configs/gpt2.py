"""Settings of GPT-2."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from .checks import require_positive
from .transformer import StackConfig


@dataclass(frozen=True, kw_only=True)
class GPT2Config(StackConfig):
    variant: ClassVar[str] = "gpt2"

    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu-tanh"
    epsilon: float = 1e-5
    """Added to the variance in each layer norm."""
    context: int = 128
    """The context length, in tokens."""

    @property
    def window(self) -> int:
        return self.context

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "context")
