"""BERT and GPT-2, from nothing or from --init."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from ...zoo.configs.bert import BertConfig
from ...zoo.configs.checks import SettingError, require_not_negative, require_positive
from ...zoo.configs.gpt2 import GPT2Config
from .base import NetworkRecipe, Optimizer
from .labels import LabelRecipe
from .text import TextRecipe, Tokens


@dataclass(frozen=True)
class OpenOptimizer(Optimizer):
    """What suits new weights would wreck trained ones, so the kind is left open too."""

    kind: Literal["muon", "adamw"] | None = None  # type: ignore[assignment]
    """By default Muon, with AdamW for what is not a matrix; or with --init, AdamW for everything."""
    learning_rate: float | None = None
    """The peak. By default it falls with the width; with --init it is 5e-5 at 768, and ten times that for adapters."""
    average: float = 0.0
    """The model is a running mean of the weights over about this share of the steps, or with 0 the last weights."""


@dataclass(frozen=True)
class WordPieces:
    size: int = 8000
    """The most tokens in the vocabulary."""
    min_count: int = 2
    """Learn no token that is seen fewer times than this."""
    lowercase: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "min_count")
        if self.size < 200:
            raise SettingError(f"size must be at least 200, not {self.size}")


@dataclass(frozen=True, kw_only=True)
class TunableRecipe(NetworkRecipe):
    fresh_rate: ClassVar[float]
    """Muon's learning rate for new weights, times the width."""

    optimizer: OpenOptimizer = field(default_factory=OpenOptimizer)
    init: str | None = None
    """Start from this run, or this Hugging Face name or folder, with its sizes and its vocabulary."""
    lora: int = 0
    """Freeze --init, and train adapters of this rank on its attention's queries and values."""
    length: int | None = None
    """Train on at most this many tokens at a stretch, if fewer than the model can read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "lora")
        if self.lora and self.init is None:
            raise SettingError("lora adapts a trained model; name one with init")
        if self.length is not None and self.length < 8:
            raise SettingError(f"length must be at least 8, not {self.length}")

    def settled_optimizer(self, config: Any) -> Optimizer:
        kind = self.optimizer.kind or ("adamw" if self.init else "muon")
        # Adam moves every weight by about the rate, so a layer's output moves in proportion to its width.
        tuning = 5e-5 * 768 / config.dim * (10 if self.lora else 1)
        fresh = (1.0 if kind == "muon" else 0.25) * self.fresh_rate / max(config.dim, 128)
        rate = self.optimizer.learning_rate or (tuning if self.init else fresh)
        return replace(self.optimizer, kind=kind, learning_rate=rate)


@dataclass(frozen=True, kw_only=True)
class EncoderRecipe(TunableRecipe):
    paper = "Devlin et al. 2019"
    fresh_rate = 0.5

    model: BertConfig = field(default_factory=BertConfig)
    vocab: WordPieces = field(default_factory=WordPieces)


@dataclass(frozen=True, kw_only=True)
class BertRecipe(EncoderRecipe):
    """BERT's pretraining, on masked words. Trains for 1 epoch, and at least 400 steps, unless told otherwise."""

    expects = "running text, or documents"
    task = "masked_lm"
    default_epochs = 1

    model: BertConfig = field(default_factory=lambda: BertConfig(dropout=0.0))
    next_sentence: bool = False
    """Also learn whether the second of two texts follows the first."""


class TaskDefault(float):
    """A default that the task may change, unlike the same number from the user."""


@dataclass(frozen=True, kw_only=True)
class BertClassifyRecipe(EncoderRecipe, LabelRecipe):
    """A class or a number for a text or a pair. Trains for 3 epochs, and at least 60 steps, unless told otherwise."""

    expects = "labelled text or pairs, or a GLUE task's folder; with --init MODEL"
    task = "classification"
    default_epochs = 3
    fewest_steps = 60
    cpu_batch_tokens = 1024

    model: BertConfig = field(default_factory=lambda: BertConfig(dropout=TaskDefault(BertConfig.dropout)))


@dataclass(frozen=True, kw_only=True)
class BertQARecipe(EncoderRecipe):
    """The span of a context that answers a question. Trains for 2 epochs, and at least 60 steps."""

    expects = "questions in the SQuAD format; with --init MODEL"
    task = "question_answering"
    default_epochs = 2
    fewest_steps = 60
    cpu_batch_tokens = 1024


@dataclass(frozen=True)
class RunningTokens(Tokens):
    kind: Literal["bpe", "char"] = "bpe"
    """Byte pairs or characters."""


@dataclass(frozen=True, kw_only=True)
class GPT2Recipe(TunableRecipe, TextRecipe):
    """GPT-2, a Transformer language model. Trains for 3 epochs, and from nothing for at least 400 steps."""

    paper = "Radford et al. 2019"
    expects = "running text, or documents; or SOURCE TARGET with --learn pairs"
    task = "language_modelling"
    default_epochs = 3
    fresh_rate = 1.0

    model: GPT2Config = field(default_factory=GPT2Config)
    vocab: RunningTokens = field(default_factory=RunningTokens)
    learn: Literal["text", "pairs"] | None = None
    """Predict all of the text, which is the default; or read each source and predict only its target."""

    def default_steps(self, steps_per_epoch: int) -> int:
        return self.default_epochs * steps_per_epoch if self.init else super().default_steps(steps_per_epoch)


BERT_BASE = BertRecipe(
    model=BertConfig(dim=768, heads=12, layers=12, max_length=512),
    vocab=WordPieces(size=30_522),
    optimizer=OpenOptimizer("adamw", 1e-4, warmup=10_000, weight_decay=0.01),
    batch_tokens=131_072,
    next_sentence=True,
)
GPT2_SMALL = GPT2Recipe(
    model=GPT2Config(dim=768, heads=12, layers=12, context=1024, dropout=0.0),
    vocab=RunningTokens(size=50_257),
    optimizer=OpenOptimizer("adamw", 6e-4, warmup=700),
    batch_tokens=524_288,
)
