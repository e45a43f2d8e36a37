"""T5 and BART, from scratch or fine-tuned from --init."""

from dataclasses import dataclass, field, replace
from typing import Literal

from ...zoo.configs.bart import BartConfig
from ...zoo.configs.checks import SettingError, require_not_negative
from ...zoo.configs.t5 import T5Config
from .base import ModelConfig, Optimizer
from .pretrained import TunableOptimizer, TunableRecipe
from .text import Tokens
from .translation import TranslationRecipe

_MIN_TUNING_STEPS = 60


@dataclass(frozen=True, kw_only=True)
class Seq2SeqRecipe(TunableRecipe):
    expects = f"{TranslationRecipe.expects}; best with --init MODEL"
    task = "seq2seq"
    corpus_kind = "pairs"
    scratch_learning_rate = 0.5

    model: T5Config | BartConfig
    vocab: Tokens = field(default_factory=Tokens)
    prefix: str | None = None
    """Text to put before every source, such as 'summarize: '. The run stores it, and adds it when it generates."""
    batching: Literal["packed", "bucketed", "shuffled"] = "packed"
    """packed: several pairs per row. bucketed: batch pairs of similar length. shuffled: pad all to one length."""
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "label_smoothing", below=1)
        if self.init is None and self.model.variant not in ("t5", "bart"):
            raise SettingError(f"the variant {self.model.variant} comes with a checkpoint; name one with init")

    @property
    def default_epochs(self) -> int:  # type: ignore[override]
        return 3 if self.init else TranslationRecipe.default_epochs

    def default_steps(self, steps_per_epoch: int) -> int:
        return max(self.default_epochs * steps_per_epoch, _MIN_TUNING_STEPS if self.init else self.min_steps)


@dataclass(frozen=True)
class T5Optimizer(TunableOptimizer):
    learning_rate: float | None = None
    """The peak learning rate. By default it falls with the width: with --init 3e-4 at 512, and 5x for LoRA."""


@dataclass(frozen=True, kw_only=True)
class T5Recipe(Seq2SeqRecipe):
    """T5, Flan-T5 or mT5, for any task from text to text. Trains for 3 epochs with --init, and else for 12."""

    paper = "Raffel et al. 2020"

    model: T5Config = field(default_factory=T5Config)
    optimizer: T5Optimizer = field(default_factory=T5Optimizer)
    label_smoothing: float = 0.0

    def resolve_optimizer(self, config: ModelConfig) -> Optimizer:
        # T5 was pretrained with Adafactor, and its weights are much larger than BART's or BERT's.
        tuning = 3e-4 * 512 / config.dim * (5 if self.lora else 1)
        optimizer = super().resolve_optimizer(config)
        return replace(optimizer, learning_rate=self.optimizer.learning_rate or tuning) if self.init else optimizer


@dataclass(frozen=True, kw_only=True)
class BartRecipe(Seq2SeqRecipe):
    """BART or Marian, to summarize or translate. Trains for 3 epochs with --init, and else for 12."""

    paper = "Lewis et al. 2020"

    model: BartConfig = field(default_factory=BartConfig)
