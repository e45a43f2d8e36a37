"""Settings of the word, document and sentence vector models."""

from dataclasses import dataclass
from typing import Literal

from .checks import SettingError, require_not_negative, require_positive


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
    """The longest character n-gram."""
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
