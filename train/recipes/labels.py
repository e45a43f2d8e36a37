"""Recipes that learn a class, several labels or a number."""

from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs.checks import SettingError, require_not_negative
from ...zoo.configs.text_cnn import TextCNNConfig
from .base import NetworkRecipe, Optimizer
from .text import Tokens


@dataclass(frozen=True, kw_only=True)
class LabelRecipe(NetworkRecipe):
    predict: Literal["class", "labels", "number"] | None = None
    """One class, any number of labels, or a number. By default told from the data."""
    class_weights: Literal["auto", "balanced", "none"] = "auto"
    """auto: rare classes weigh more in training. balanced: every class weighs the same, in predictions too."""
    metric: Literal["accuracy", "f1", "macro_f1", "micro_f1", "matthews", "pearson", "spearman"] | None = None
    """The metric that picks the best checkpoint. By default accuracy, macro_f1 for uneven classes, or spearman."""
    folds: int | None = None
    """After training, also score these settings by cross-validation with this many folds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds is not None and self.folds < 2:
            raise SettingError(f"folds must be at least 2, not {self.folds}")


@dataclass(frozen=True)
class ClassifierTokens(Tokens):
    kind: Literal["bpe", "char", "word"] = "word"
    """Byte-pair encoding, characters or words."""
    size: int = 30_000
    """The maximum vocabulary size."""
    lowercase: bool = True
    split_punctuation: bool = True
    """Split punctuation into separate tokens."""


@dataclass(frozen=True, kw_only=True)
class TextCNNRecipe(LabelRecipe):
    """A convolutional classifier. Trains for 4 epochs, and at least 1,000 steps."""

    paper = "Kim 2014"
    expects = "labelled text: a table, JSON lines, __label__ lines, or a file or folder for each class"
    task = "text_cnn"
    default_epochs = 4
    min_steps = 1000
    cpu_batch_tokens = 512
    cpu_learning_rate = 1.5e-3

    model: TextCNNConfig = field(default_factory=TextCNNConfig)
    vocab: ClassifierTokens = field(default_factory=ClassifierTokens)
    optimizer: Optimizer = field(default_factory=lambda: Optimizer(average=0.0))
    word_dropout: float = 0.1
    """The fraction of tokens replaced by the unknown token in training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "word_dropout", below=1)
        if self.model.embedding == "two-channel" and (self.init is None or self.freeze):
            raise SettingError("two channels need init, and no freeze: one is frozen, and one is fine-tuned")
