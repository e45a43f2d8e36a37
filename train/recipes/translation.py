"""Settings of all translators, and the Transformer recipes."""

from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs.checks import SettingError, require_not_negative
from ...zoo.configs.recurrent import RecurrentEncoderConfig
from ...zoo.configs.transformer import TransformerConfig
from .base import Optimizer
from .text import TextRecipe, Tokens


@dataclass(frozen=True, kw_only=True)
class TranslationRecipe(TextRecipe):
    expects = "SOURCE TARGET, aligned line by line; or a table or JSON lines"
    task = "translation"
    corpus_kind = "pairs"
    default_epochs = 12

    model: TransformerConfig | RecurrentEncoderConfig
    batching: Literal["packed", "bucketed", "shuffled"] = "packed"
    """packed: several pairs per row. bucketed: batch pairs of similar length. shuffled: pad all to one length."""
    label_smoothing: float = 0.1
    teacher_forcing: float = 1.0
    """The probability that the decoder reads the true previous token, and not its own prediction."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "label_smoothing", below=1)
        if not 0 <= self.teacher_forcing <= 1:
            raise SettingError(f"teacher_forcing must be from 0 to 1, not {self.teacher_forcing}")


@dataclass(frozen=True, kw_only=True)
class TransformerRecipe(TranslationRecipe):
    """A Transformer translator. Trains for 12 epochs, and at least 400 steps."""

    paper = "Vaswani et al. 2017"

    model: TransformerConfig = field(default_factory=TransformerConfig)


def _as_in_the_paper(dim: int, heads: int, dropout: float) -> TransformerRecipe:
    warmup = 4000
    return TransformerRecipe(
        model=TransformerConfig(dim, heads, 4 * dim, encoder_layers=6, decoder_layers=6, dropout=dropout, norm="post"),
        vocab=Tokens(size=37_000),
        optimizer=Optimizer("adamw", (dim * warmup) ** -0.5, "inverse-sqrt", warmup, weight_decay=0.0, clip=0.0),
        batch_tokens=25_000,
    )


TINY = TransformerRecipe(model=TransformerConfig(128, 4, 256, encoder_layers=4, decoder_layers=4))
BASE = _as_in_the_paper(dim=512, heads=8, dropout=0.1)
BIG = _as_in_the_paper(dim=1024, heads=16, dropout=0.3)
