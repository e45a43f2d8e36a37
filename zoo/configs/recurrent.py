"""Settings of the recurrent models."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from .checks import SettingError, require_not_negative, require_positive

Embedding = Literal["table", "char-cnn"]
Cell = Literal["rnn", "gru", "lstm"]
Score = Literal["additive", "bilinear", "dot", "cosine"]


@dataclass(frozen=True, kw_only=True)
class RecurrentConfig:
    packs: ClassVar[bool] = False
    attends: ClassVar[bool] = False

    dim: int = 256
    """The width of the embeddings, which the output layer shares."""
    hidden: int = 512
    """The width of a recurrent layer. A bidirectional one has half for each direction."""
    layers: int = 1
    cell: Cell = "lstm"
    residual: bool = False
    """Add each layer's input to its output, where their widths agree."""
    dropout: float = 0.3

    def __post_init__(self) -> None:
        require_positive(self, "dim", "hidden", "layers")
        require_not_negative(self, "dropout", below=1)
        if self.hidden % 2:
            raise SettingError(f"hidden must be even, not {self.hidden}")


@dataclass(frozen=True, kw_only=True)
class RecurrentLMConfig(RecurrentConfig):
    context: int = 32
    """Tokens in a training window, which is how far gradients reach back."""

    @property
    def window(self) -> int:
        """The window length for evaluation, in tokens."""
        return 8 * self.context

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "context")


@dataclass(frozen=True, kw_only=True)
class RecurrentEncoderConfig(RecurrentConfig):
    embedding: Embedding = "table"
    """Look up the source's tokens, or read each of its words' characters with a CNN."""
    max_length: int = 256
    """The maximum length of a source or a target in tokens, the end token included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "max_length")


@dataclass(frozen=True, kw_only=True)
class SutskeverConfig(RecurrentEncoderConfig):
    hidden: int = 384
    layers: int = 2
    dropout: float = 0.2
    reverse: bool = True
    """Read the source from its last word to its first."""


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderConfig(RecurrentEncoderConfig):
    cell: Cell = "gru"
    bidirectional: bool = False
    """Read the source in both directions."""


@dataclass(frozen=True, kw_only=True)
class RNNSearchConfig(RecurrentEncoderConfig):
    attends: ClassVar[bool] = True

    hidden: int = 256
    cell: Cell = "gru"
    score: Score = "additive"
    """How attention compares the decoder's state with each of the encoder's."""


@dataclass(frozen=True, kw_only=True)
class GNMTConfig(RecurrentEncoderConfig):
    attends: ClassVar[bool] = True

    hidden: int = 256
    layers: int = 2
    residual: bool = True
    dropout: float = 0.2
    score: Score = "additive"
    """How attention compares the decoder's state with each of the encoder's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layers < 2:
            raise SettingError("layers must be at least 2, since attention feeds those above the first")


@dataclass(frozen=True, kw_only=True)
class SkipThoughtConfig(RecurrentEncoderConfig):
    dim: int = 128
    cell: Cell = "gru"
    dropout: float = 0.0
    bidirectional: bool = True
    """Read the sentence in both directions."""
    decoder_hidden: int = 192
    """The width of the two decoders, which only training uses."""
    max_length: int = 32
    """Training splits a longer sentence into pieces of this many tokens. `embed` reads the whole sentence."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "decoder_hidden")
        if self.max_length < 2:
            raise SettingError("max_length must be at least 2")
