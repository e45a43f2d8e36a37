from dataclasses import dataclass, field

from ...zoo.configs.transformer import TransformerConfig
from .base import Optimizer
from .text import Tokens
from .translation import TranslationRecipe


@dataclass(frozen=True, kw_only=True)
class TransformerRecipe(TranslationRecipe):
    """A Transformer translator. Trains for 12 epochs, and at least 400 steps, unless told otherwise."""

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
