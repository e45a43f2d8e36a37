"""Settings of Llama and its close kin."""

from dataclasses import dataclass
from typing import Literal

from .checks import SettingError, require_positive
from .transformer import StackConfig


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(StackConfig):
    hidden: int | None = None
    """The inner width of the feed-forward networks. By default 8/3 of dim, rounded up to a multiple of 64."""
    key_value_heads: int | None = None
    """Fewer than heads gives grouped-query attention, and a smaller cache. By default as many as heads."""
    head_dim: int | None = None
    """By default dim / heads."""
    context: int = 512
    """The context length, in tokens."""
    dropout: float = 0.0
    activation: Literal["silu", "gelu", "gelu-tanh", "relu"] = "silu"  # type: ignore[assignment]
    epsilon: float = 1e-5
    """Added to the mean square in each norm."""
    tie_embeddings: bool = False
    """Use one table for the tokens and the output layer."""
    variant: Literal["llama", "qwen2", "qwen3"] = "llama"
    """qwen2 has biases on queries, keys and values. qwen3 normalizes each head's queries and keys."""
    attention_bias: bool = False
    feed_forward_bias: bool = False
    rope_base: float = 10_000.0
    """The wavelengths of the rotary embeddings grow from 2 pi to about 2 pi times this."""
    rope_scaling: Literal["default", "linear", "llama3"] = "default"
    """Stretch no wavelength, all of them, or only the long ones."""
    rope_factor: float = 1.0
    """How far wavelengths are stretched."""
    rope_original_context: int = 8192
    """For llama3, the context length before the stretch."""
    rope_low_frequency: float = 1.0
    """For llama3, a wave with fewer turns than this in the original context is stretched in full."""
    rope_high_frequency: float = 4.0
    """For llama3, a wave with more turns than this in the original context is not stretched."""

    @property
    def inner(self) -> int:
        return self.hidden or -(-self.dim // 24) * 64

    @property
    def depth(self) -> int:
        return self.head_dim or self.dim // self.heads

    @property
    def window(self) -> int:
        return self.context

    @property
    def biases(self) -> tuple[str, ...]:
        """The dense layers that have a bias."""
        attention = ("query", "key", "value") * (self.attention_bias or self.variant == "qwen2")
        return attention + ("output",) * self.attention_bias + ("expand", "gate", "contract") * self.feed_forward_bias

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "key_value_heads", "head_dim", "context", "rope_base", "rope_factor")
        require_positive(self, "rope_original_context", "rope_low_frequency", "rope_high_frequency")
        if self.heads % (self.key_value_heads or 1):
            raise SettingError(f"heads ({self.heads}) must be a multiple of key_value_heads ({self.key_value_heads})")
        if self.depth % 2:
            raise SettingError(f"rotary embeddings turn pairs of features, so a head cannot have {self.depth}")
        if self.rope_scaling == "default" and self.rope_factor != 1:
            raise SettingError("rope_factor needs a rope_scaling: linear or llama3")
        if self.rope_high_frequency <= self.rope_low_frequency:
            raise SettingError("rope_high_frequency must be above rope_low_frequency")
