"""The list of recipes. A bare name is sized for a laptop; a suffix names a preset."""

from . import transformer, vectors
from .base import Recipe

RECIPES: dict[str, Recipe] = {
    "skipgram": vectors.SkipGramRecipe(),
    "cbow": vectors.CBOWRecipe(),
    "fasttext": vectors.FastTextRecipe(),
    "doc2vec": vectors.Doc2VecRecipe(),
    "sif": vectors.SIFRecipe(),
    "transformer": transformer.TransformerRecipe(),
    "transformer-tiny": transformer.TINY,
    "transformer-base": transformer.BASE,
    "transformer-big": transformer.BIG,
}
