"""Each architecture's settings. They live apart from the models so that reading them imports no jax."""

from dataclasses import dataclass
from typing import ClassVar, Literal


class SettingError(ValueError):
    """A value that a setting cannot take."""


def require_positive(config: object, *names: str) -> None:
    for name in names:
        if (value := getattr(config, name)) is not None and not 0 < value < float("inf"):
            raise SettingError(f"{name} must be a positive number, not {value}")


def require_not_negative(config: object, *names: str, below: float = float("inf")) -> None:
    for name in names:
        if not 0 <= (value := getattr(config, name)) < below:
            bound = f" and below {below}" if below < float("inf") else ""
            raise SettingError(f"{name} must be at least 0{bound}, not {value}")


def require_sizes(config: object, *names: str) -> None:
    """It also makes each a tuple, since JSON gives lists and a config must hash."""
    for name in names:
        object.__setattr__(config, name, sizes := tuple(getattr(config, name)))
        if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise SettingError(f"{name} must be one or more positive whole numbers, not {sizes}")


@dataclass(frozen=True)
class VectorConfig:
    dim: int = 100
    """The size of a vector."""

    def __post_init__(self) -> None:
        require_positive(self, "dim")


@dataclass(frozen=True)
class SkipGramConfig(VectorConfig):
    pass


@dataclass(frozen=True)
class CBOWConfig(VectorConfig):
    pass


@dataclass(frozen=True)
class FastTextConfig(VectorConfig):
    min_n: int = 3
    """The shortest character n-gram."""
    max_n: int = 6
    """The longest."""
    buckets: int = 2_000_000
    """N-grams are hashed into this many buckets. Only those in use take memory."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "min_n", "buckets")
        require_not_negative(self, "buckets", below=2**30)
        if self.max_n < self.min_n:
            raise SettingError(f"max_n ({self.max_n}) must be at least min_n ({self.min_n})")


@dataclass(frozen=True)
class Doc2VecConfig(VectorConfig):
    mode: Literal["dbow", "dm-mean", "dm-concat"] = "dbow"
    """The distributed bag of words, or distributed memory by the mean or the concatenation of a window."""


@dataclass(frozen=True)
class SIFConfig(VectorConfig):
    weighting: Literal["sif", "plain"] = "sif"
    """Weight a word of frequency p by smoothing / (smoothing + p), or weight all alike."""
    smoothing: float = 1e-3
    components: int | None = None
    """Common directions to remove; the paper's is 1. By default a tenth of dim, or fewer for few sentences."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "smoothing")
        if self.components is not None:
            require_not_negative(self, "components", below=self.dim)


Embedding = Literal["table", "char-cnn"]
Cell = Literal["rnn", "gru", "lstm"]
Score = Literal["additive", "bilinear", "dot", "cosine"]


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
    """The most tokens in a source or a target, its end symbol included."""
    embedding: Embedding = "table"
    """Look up the source's tokens, or read each of its words' characters with a CNN."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "heads", "hidden", "encoder_layers", "decoder_layers", "max_length")
        require_not_negative(self, "dropout", below=1)
        if self.dim % self.heads:
            raise SettingError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")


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
        """Tokens that evaluation reads at a stretch."""
        return 8 * self.context

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "context")


@dataclass(frozen=True, kw_only=True)
class RecurrentEncoderConfig(RecurrentConfig):
    embedding: Embedding = "table"
    """Look up the source's tokens, or read each of its words' characters with a CNN."""
    max_length: int = 256
    """The most tokens in a source or a target, its end symbol included."""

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
    """Training splits a longer sentence into pieces of this many tokens. Embedding takes it whole."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "decoder_hidden")
        if self.max_length < 2:
            raise SettingError("max_length must be at least 2")


@dataclass(frozen=True, kw_only=True)
class TextCNNConfig:
    dim: int = 128
    """The width of the embeddings. Word vectors in --init bring their own."""
    embedding: Literal["table", "one-hot", "two-channel"] = "table"
    """A learned table; none; or two copies of the vectors in --init, of which one stays as it is."""
    heights: tuple[int, ...] = (3, 4, 5)
    """Tokens that a filter sees at once."""
    filters: int = 100
    """For each height."""
    dropout: float = 0.5
    input_dropout: float = 0.35
    """Dropout on the embeddings."""
    max_length: int = 8192
    """The most tokens that it reads of a text."""

    def __post_init__(self) -> None:
        require_positive(self, "dim", "filters", "max_length")
        require_not_negative(self, "dropout", "input_dropout", below=1)
        require_sizes(self, "heights")


@dataclass(frozen=True, kw_only=True)
class ResNetConfig:
    depths: tuple[int, ...] = (3, 4, 6, 3)
    """Blocks in each stage."""
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    stem: int = 64
    bottleneck: bool = True
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    """Of red, green and blue, from 0 to 1, in the images that it was trained on."""
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require_positive(self, "stem")
        require_sizes(self, "depths", "widths")
        for name in "mean", "deviation":
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, kw_only=True)
class CaptionConfig(RecurrentConfig):
    image_size: int = 224
    """Images are resized to a square of this many pixels a side."""
    max_length: int = 64
    """The most tokens in a caption, its end symbol included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "image_size", "max_length")
        if self.image_size % 32 or self.image_size > 1024:
            raise SettingError(f"image_size must be a multiple of 32, up to 1024, not {self.image_size}")


@dataclass(frozen=True, kw_only=True)
class ShowTellConfig(CaptionConfig):
    hidden: int = 384


@dataclass(frozen=True, kw_only=True)
class ShowAttendTellConfig(CaptionConfig):
    attends: ClassVar[bool] = True

    hidden: int = 256
    score: Score = "additive"
    """How attention compares the decoder's state with each place in the image."""
    attention: Literal["soft", "hard"] = "soft"
    """Take the weighted mean of all places, or choose one."""


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    dim: int = 256
    """The width of the embeddings and of every layer."""
    heads: int = 4
    hidden: int | None = None
    """The inner width of the feed-forward networks. By default four times dim."""
    layers: int = 4
    dropout: float = 0.1
    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu"
    epsilon: float = 1e-12
    """Added to the variance in each layer norm."""

    @property
    def inner(self) -> int:
        return self.hidden or 4 * self.dim

    def __post_init__(self) -> None:
        require_positive(self, "dim", "heads", "hidden", "layers", "epsilon")
        require_not_negative(self, "dropout", below=1)
        if self.dim % self.heads:
            raise SettingError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")


@dataclass(frozen=True, kw_only=True)
class BertConfig(StackConfig):
    max_length: int = 128
    """The most tokens in an example, special ones included."""
    token_types: int = 2
    """2 to tell a pair's texts apart by an embedding. RoBERTa has 1, and DistilBERT 0."""
    variant: Literal["bert", "roberta", "distilbert"] = "bert"
    """It comes from --init."""

    @property
    def padding(self) -> int:
        return 1 if self.variant == "roberta" else 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "token_types")
        if self.max_length < 8:
            raise SettingError(f"max_length must be at least 8, not {self.max_length}")


@dataclass(frozen=True, kw_only=True)
class GPT2Config(StackConfig):
    variant: ClassVar[str] = "gpt2"

    activation: Literal["gelu", "gelu-tanh", "relu"] = "gelu-tanh"
    epsilon: float = 1e-5
    """Added to the variance in each layer norm."""
    context: int = 128
    """The most tokens that it reads at once."""

    @property
    def window(self) -> int:
        return self.context

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "context")


@dataclass(frozen=True)
class Search:
    """How to decode. Beam search, unless a temperature, top-k or top-p asks for sampling."""

    beam: int | None = None
    """The beam's width, or 1 for greedy decoding. By default 5 to translate, 3 to caption, 1 to continue."""
    length_penalty: float = 1.0
    """Beam search ranks by log p / ((5 + length) / 6) ** this."""
    temperature: float | None = None
    """Sample at this temperature. 0 is greedy decoding."""
    top_k: int | None = None
    """Sample from this many of the likeliest tokens."""
    top_p: float | None = None
    """Sample from the fewest tokens that hold this share of the probability."""
    max_new_tokens: int | None = None
    """The most tokens in an output. By default 100 for a language model; else it follows from the input."""
    seed: int = 0
    coverage_penalty: float = 0.0
    """Beam search adds this times the log of each source token's attention, up to 1."""
    stop: tuple[str, ...] = ()
    """End an output before the first of these strings."""

    @property
    def samples(self) -> bool:
        return (self.temperature, self.top_k, self.top_p) != (None, None, None)

    @property
    def width(self) -> int:
        return self.beam or (1 if self.samples else 5)

    def __post_init__(self) -> None:
        if self.temperature == 0:
            for name, value in {"temperature": None, "top_k": None, "top_p": None, "beam": self.beam or 1}.items():
                object.__setattr__(self, name, value)
        require_positive(self, "beam", "temperature", "top_k", "top_p", "max_new_tokens")
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))
        if not all(stop and isinstance(stop, str) for stop in self.stop):
            raise SettingError("each stop must be a string that is not empty")
        require_not_negative(self, "length_penalty", "coverage_penalty")
        require_not_negative(self, "seed", below=2**32)
        if self.top_p is not None and self.top_p > 1:
            raise SettingError(f"top_p must be at most 1, not {self.top_p}")
        if self.samples and self.width > 1:
            raise SettingError("ask for a beam or for sampling (temperature, top_k, top_p), not both")
