"""Vectors for words, sentences and documents."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from ...zoo.configs.checks import SettingError, require_not_negative, require_positive
from ...zoo.configs.vectors import CBOWConfig, Doc2VecConfig, FastTextConfig, SIFConfig, SkipGramConfig, VectorConfig
from .base import Recipe

MAX_LANES = 16


@dataclass(frozen=True)
class Words:
    min_count: int = 5
    """Leave out words seen fewer times than this."""
    size: int | None = None
    """Keep only this many of the most frequent words."""
    lowercase: bool = False
    split_punctuation: bool = False
    """Split punctuation into separate tokens. Lists of tokens stay as given."""

    def __post_init__(self) -> None:
        require_positive(self, "min_count", "size")
        if self.size == 1:
            raise SettingError("size must be at least 2")


@dataclass(frozen=True, kw_only=True)
class WindowRecipe(Recipe):
    paper = "Mikolov et al. 2013"
    expects = "running text, or documents"
    task = "word_vectors"
    corpus_kind: ClassVar[Literal["text"] | None] = "text"
    default_epochs: ClassVar[int] = 5
    cpu_batch_words: ClassVar[int] = 512
    """Small enough that an update's rows fit in one core's cache."""
    accelerator_batch_words: ClassVar[int] = 32_768
    least_merges: ClassVar[int] = 320
    """Of lanes, in a run. With fewer, they drift apart and learn less."""

    model: VectorConfig
    vocab: Words = field(default_factory=Words)
    window: int = 5
    """The maximum distance between a centre word and a context word."""
    negatives: int = 5
    """Negative samples for each true pair."""
    threshold: float | None = None
    """Subsample words more frequent than this; 0 keeps all. By default 1e-4, or higher for a tiny corpus."""
    subsampling: Literal["word2vec", "paper"] = "word2vec"
    """Keep a word of frequency f with probability sqrt(t/f) + t/f as word2vec does, or sqrt(t/f) as its paper says."""
    learning_rate: float = 0.04
    """The initial learning rate. It decays linearly to zero."""
    batch_words: int | None = None
    """Batch size in centre words. By default up to 2,048 on a CPU, and up to 32,768 on an accelerator."""
    lanes: int | None = None
    """Train this many parts at once, and merge them. By default one for each CPU core, on a large corpus."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "window", "negatives", "learning_rate", "batch_words", "lanes")
        if (self.lanes or 1) > MAX_LANES:
            raise SettingError(f"lanes must be at most {MAX_LANES}, not {self.lanes}")
        if (self.lanes or 1) > 1 and not self.takes_lanes:
            raise SettingError("freeze and the exact softmax train in one lane")
        if self.threshold is not None:
            require_not_negative(self, "threshold", below=1)

    @property
    def takes_lanes(self) -> bool:
        return not self.freeze


@dataclass(frozen=True, kw_only=True)
class SkipGramRecipe(WindowRecipe):
    """Word vectors by skip-gram. Trains for 5 epochs, and for more on under 200,000 words."""

    model: SkipGramConfig = field(default_factory=SkipGramConfig)
    objective: Literal["negative-sampling", "softmax"] = "negative-sampling"
    """The exact softmax is for vocabularies of up to 20,000 words."""

    @property
    def takes_lanes(self) -> bool:
        return super().takes_lanes and self.objective != "softmax"


@dataclass(frozen=True, kw_only=True)
class CBOWRecipe(WindowRecipe):
    """Word vectors by the continuous bag of words. Trains for 5 epochs, and for more on under 200,000 words."""

    cpu_batch_words = 2048
    least_merges = 640

    model: CBOWConfig = field(default_factory=CBOWConfig)
    learning_rate: float = 0.05
    """The initial learning rate. It decays linearly to zero."""


@dataclass(frozen=True, kw_only=True)
class FastTextRecipe(WindowRecipe):
    """Word vectors with character n-grams. Trains for 5 epochs, and for more on under 200,000 words."""

    paper = "Bojanowski et al. 2017"
    task = "subword_vectors"

    model: FastTextConfig = field(default_factory=FastTextConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze:
            raise SettingError("fasttext cannot freeze a word, since new words share its n-grams")


@dataclass(frozen=True, kw_only=True)
class Doc2VecRecipe(WindowRecipe):
    """Document vectors. Trains for 20 epochs, and for more on under 200,000 words."""

    paper = "Le and Mikolov 2014"
    expects = "documents: lines, a table, JSON lines, a folder or an archive"
    task = "document_vectors"
    corpus_kind = None
    default_epochs = 20
    cpu_batch_words = 2048
    least_merges = 640

    model: Doc2VecConfig = field(default_factory=Doc2VecConfig)
    vocab: Words = field(default_factory=lambda: Words(min_count=2, split_punctuation=True))


@dataclass(frozen=True, kw_only=True)
class SIFRecipe(Recipe):
    """Sentence vectors from the word vectors in --init. One pass over the sentences finds their common direction."""

    paper = "Arora et al. 2017"
    expects = "sentences, in any form that doc2vec takes; with --init VECTORS"
    task = "sentence_vectors"

    model: SIFConfig = field(default_factory=SIFConfig)
