"""`tokenize`: a recipe's reading and tokenizing, done ahead of its training."""

import logging
from dataclasses import replace

from ..data.errors import UserError
from ..data.io.paths import as_path
from ..data.readers.conversations import kind_of
from ..data.readers.corpus import read_lines_or_documents
from ..data.readers.pairs import read_pairs
from ..data.readers.splits import take_split
from ..data.readers.tokenized import save_tokenized
from ..data.types import PathLike, Source
from .engine import runtime
from .fitting import named_recipe
from .recipes.base import DenseOptions, Recipe
from .recipes.llama import LlamaRecipe
from .recipes.pretrained import GPT2Recipe
from .tasks.registry import TASKS

log = logging.getLogger("lexax")


def tokenize(recipe: str | Recipe, data: Source, out: PathLike, **settings: object) -> None:
    """Write a folder, or a `gs://` path, that `fit` takes as its data without tokenizing it again.

    The arguments are those of `fit`. Train with the same vocabulary settings and `init`.
    """
    recipe, folder = named_recipe(recipe, settings), as_path(out)
    if recipe.corpus_kind is None:
        raise UserError("tokenize is for recipes that train on running text or on pairs of texts")
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{folder} already holds something; choose another --out")
    runtime.set_up()
    pairs = recipe.corpus_kind == "pairs" or (isinstance(recipe, GPT2Recipe) and recipe.learn == "pairs")
    data = take_split(data, "train") if isinstance(recipe, DenseOptions) else data
    if isinstance(recipe, LlamaRecipe):
        kind, data = (recipe.learn, data) if recipe.learn else kind_of(data, recipe.encoding, recipe.fields)
        if kind != "text":
            raise UserError(f"for llama, tokenize takes running text, and not {kind}; train on those directly")
    corpus = (read_pairs if pairs else read_lines_or_documents)(data, recipe.encoding, recipe.fields)
    # The settings may be those of the pod that will train.
    here = replace(recipe, device=None, devices=None, mesh=None, cluster=None, hosts=None, host=None)
    TASKS[recipe.task](here, corpus, None, None)
    match corpus:
        case (text, bool(documents)):
            save_tokenized(folder, "documents" if documents else "lines", [text])
        case (source, target):
            save_tokenized(folder, "pairs", [source, target])
    log.info(f"Wrote {folder}. Train on it with --data {folder} and the same settings")
