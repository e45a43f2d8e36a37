from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs import SettingError, SkipGramConfig, require_not_negative, require_positive
from .base import Recipe


@dataclass(frozen=True)
class Words:
    min_count: int = 5
    """Leave out words seen fewer times than this."""
    size: int | None = None
    """Keep only this many of the most frequent words."""
    lowercase: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "min_count", "size")
        if self.size == 1:
            raise SettingError("size must be at least 2")


@dataclass(frozen=True, kw_only=True)
class SkipGramRecipe(Recipe):
    """Word vectors by skip-gram. Trains for 5 epochs unless told otherwise, and for more on under 200,000 words."""

    paper = "Mikolov et al. 2013"
    expects = "text, split on whitespace"
    task = "word_vectors"

    model: SkipGramConfig = field(default_factory=SkipGramConfig)
    vocab: Words = field(default_factory=Words)
    window: int = 5
    """The farthest that a context is from its centre."""
    negatives: int = 5
    """Noise words for each true pair."""
    threshold: float | None = None
    """Words more frequent than this are subsampled; 0 keeps all. 1e-4 unless that would drop most of a tiny corpus."""
    subsampling: Literal["word2vec", "paper"] = "word2vec"
    """Keep a word of frequency f with probability sqrt(t/f) + t/f as word2vec does, or sqrt(t/f) as its paper says."""
    objective: Literal["negative-sampling", "softmax"] = "negative-sampling"
    """The exact softmax is for vocabularies of up to 20,000 words."""
    learning_rate: float = 0.04
    """It falls to zero over the run."""
    batch_words: int | None = None
    """Centre words in an update. By default 1,024 on a CPU and 32,768 on an accelerator, or fewer for a small text."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "window", "negatives", "learning_rate", "batch_words")
        if self.threshold is not None:
            require_not_negative(self, "threshold", below=1)
