"""Recurrent translators, the recurrent language model and Skip-Thought."""

from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs.recurrent import (
    EncoderDecoderConfig,
    GNMTConfig,
    RecurrentLMConfig,
    RNNSearchConfig,
    SkipThoughtConfig,
    SutskeverConfig,
)
from .base import Optimizer
from .text import Softmax, TextRecipe, Tokens
from .translation import TranslationRecipe


@dataclass(frozen=True, kw_only=True)
class RecurrentTranslationRecipe(TranslationRecipe):
    batching: Literal["bucketed", "shuffled"] = "bucketed"
    """bucketed: batch pairs of similar length. shuffled: pad all pairs to one length."""


@dataclass(frozen=True, kw_only=True)
class SutskeverRecipe(RecurrentTranslationRecipe):
    """A sequence-to-sequence LSTM. Trains for 12 epochs, and at least 400 steps."""

    paper = "Sutskever et al. 2014"

    model: SutskeverConfig = field(default_factory=SutskeverConfig)


@dataclass(frozen=True, kw_only=True)
class EncoderDecoderRecipe(RecurrentTranslationRecipe):
    """A translator that encodes the source in one vector. Trains for 12 epochs, and at least 400 steps."""

    paper = "Cho et al. 2014"

    model: EncoderDecoderConfig = field(default_factory=EncoderDecoderConfig)


@dataclass(frozen=True, kw_only=True)
class RNNSearchRecipe(RecurrentTranslationRecipe):
    """A recurrent translator with attention. Trains for 12 epochs, and at least 400 steps."""

    paper = "Bahdanau et al. 2014"

    model: RNNSearchConfig = field(default_factory=RNNSearchConfig)


@dataclass(frozen=True, kw_only=True)
class GNMTRecipe(RecurrentTranslationRecipe):
    """Residual LSTM stacks with attention. Trains for 12 epochs, and at least 400 steps."""

    paper = "Wu et al. 2016"

    model: GNMTConfig = field(default_factory=GNMTConfig)


GNMT_8 = GNMTRecipe(
    model=GNMTConfig(dim=1024, hidden=1024, layers=8),
    vocab=Tokens(size=32_000),
    optimizer=Optimizer("adamw", 1e-3, warmup=1000, weight_decay=0.0, clip=5.0),
    batch_tokens=16_384,
)


@dataclass(frozen=True, kw_only=True)
class RecurrentLMRecipe(TextRecipe):
    """A recurrent language model. Trains for 6 epochs, and at least 400 steps."""

    paper = "Mikolov et al. 2010"
    expects = "running text"
    task = "language_modelling"
    corpus_kind = "text"
    default_epochs = 6

    model: RecurrentLMConfig = field(default_factory=RecurrentLMConfig)


@dataclass(frozen=True, kw_only=True)
class SkipThoughtRecipe(TextRecipe):
    """Sentence vectors that predict the neighbouring sentences. Trains for 1 epoch, and at least 400 steps."""

    paper = "Kiros et al. 2015"
    expects = "prose: files, a folder, an archive, a table or JSON lines"
    task = "skip_thought"
    default_epochs = 1

    model: SkipThoughtConfig = field(default_factory=SkipThoughtConfig)
    vocab: Tokens = field(default_factory=lambda: Tokens(lowercase=True))
    softmax: Softmax = field(default_factory=lambda: Softmax("sampled", candidates=1024))
    language: str = "en"
    """The language code, for splitting sentences."""
