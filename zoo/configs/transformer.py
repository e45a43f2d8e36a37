"""Settings of the Transformer, and those that its descendants share."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from .checks import SettingError, require_not_negative, require_positive
from .recurrent import Embedding


@dataclass(frozen=True)
class TransformerConfig:
    packs: ClassVar[bool] = True
    """Whether a row may hold several examples."""
    attends: ClassVar[bool] = True

    dim: int = 256
    """The width of the embeddings and of every layer."""
    heads: int = 4
    hidden: int = 512
    """The inner width of the feed-forward networks."""
    encoder_layers: int = 3
    decoder_layers: int = 3
    dropout: float = 0.2
    norm: Literal["pre", "post"] = "pre"
    """Normalize each branch's input, or each residual sum as the paper does."""
    positions: Literal["sinusoidal", "learned"] = "sinusoidal"
    tie_embeddings: bool = True
    """Use one table for the source, the target and the output layer."""
    max_length: int = 256
    """The maximum length of a source or a target in tokens, the end token included."""
    embedding: Embedding = "table"
    """Look up the source's tokens, or read each of its words' characters with a CNN."""
    attention_dropout: float = 0.0
    """Dropout on the attention weights. Above 0, training cannot use the fused attention kernels."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "heads", "hidden", "encoder_layers", "decoder_layers", "max_length")
        require_not_negative(self, "dropout", "attention_dropout", below=1)
        if self.dim % self.heads:
            raise SettingError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")


@dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig:
    """What T5 and BART share: an encoder and a decoder."""

    packs: ClassVar[bool] = True
    attends: ClassVar[bool] = True
    embedding: ClassVar[Embedding] = "table"

    dim: int = 256
    """The width of the embeddings and of every layer."""
    heads: int = 4
    hidden: int = 512
    """The inner width of the feed-forward networks."""
    encoder_layers: int = 3
    decoder_layers: int = 3
    dropout: float = 0.1
    attention_dropout: float = 0.0
    """Dropout on the attention weights. Above 0, training cannot use the fused attention kernels."""
    activation: Literal["gelu", "gelu-tanh", "relu", "silu"] = "gelu"
    max_length: int = 512
    """The maximum length of a source or a target in tokens, special tokens included."""

    @property
    def inner(self) -> int:
        return self.hidden

    def __post_init__(self) -> None:
        require_positive(self, "dim", "heads", "hidden", "encoder_layers", "decoder_layers")
        require_not_negative(self, "dropout", "attention_dropout", below=1)
        if self.max_length < 8:
            raise SettingError(f"max_length must be at least 8, not {self.max_length}")

    def require_whole_heads(self) -> None:
        if self.dim % self.heads:
            raise SettingError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """What BERT and GPT-2 share: one stack of layers."""

    dim: int = 256
    """The width of the embeddings and of every layer."""
    heads: int = 4
    hidden: int | None = None
    """The inner width of the feed-forward networks. By default four times dim."""
    layers: int = 4
    dropout: float = 0.1
    attention_dropout: float = 0.0
    """Dropout on the attention weights. Above 0, training cannot use the fused attention kernels."""
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    epsilon: float = 1e-12
    """Added to the variance in each layer norm."""

    @property
    def inner(self) -> int:
        return self.hidden or 4 * self.dim

    def __post_init__(self) -> None:
        require_positive(self, "dim", "heads", "hidden", "layers", "epsilon")
        require_not_negative(self, "dropout", "attention_dropout", below=1)
        if self.dim % self.heads:
            raise SettingError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
