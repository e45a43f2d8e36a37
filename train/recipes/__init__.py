"""The list of recipes. A bare name is sized for a laptop; a suffix names a preset."""

from . import transformer
from .base import Optimizer, Recipe
from .skipgram import SkipGramRecipe, Words
from .transformer import TransformerRecipe
from .translation import Tokens

__all__ = ["RECIPES", "Optimizer", "Recipe", "SkipGramRecipe", "Tokens", "TransformerRecipe", "Words"]

RECIPES: dict[str, Recipe] = {
    "skipgram": SkipGramRecipe(),
    "transformer": TransformerRecipe(),
    "transformer-tiny": transformer.TINY,
    "transformer-base": transformer.BASE,
    "transformer-big": transformer.BIG,
}
