"""Opening `--init`."""

import dataclasses
import logging

from ....data.errors import UserError
from ....zoo.abilities import Pipeline
from ....zoo.loading import load
from ....zoo.vectors.documents import DocumentVectors
from ....zoo.vectors.sentences import SentenceVectors
from ....zoo.vectors.words import WordVectors
from ...recipes.base import Recipe, Settings

log = logging.getLogger("lexax")


def load_init(recipe: Recipe) -> Pipeline | None:
    try:
        return None if recipe.init is None else load(recipe.init)
    except UserError as error:
        hint = " in `lexax export`, which writes UTF-8" if "--encoding" in str(error) else ""
        raise UserError(f"--init: {error}{hint}") from error


def word_vectors_of(model: Pipeline | None) -> WordVectors:
    vectors = model.words if isinstance(model, DocumentVectors | SentenceVectors) else model
    if not isinstance(vectors, WordVectors):
        raise UserError(f"--init must be word vectors here, not a {type(model).__name__}")
    return vectors


def inherit_settings[Config: Settings](config: Config, **theirs: object) -> Config:
    """`config` with the sizes of the `--init` model. Refuses sizes that the user set to something else."""
    for name, value in theirs.items():
        ours = getattr(config, name)
        if ours not in (value, getattr(type(config)(), name)):
            raise UserError(f"--model.{name.replace('_', '-')} is {ours}, but --init has {value}")
        if ours != value:
            log.info(f"Taking model.{name} = {value} from --init")
    return dataclasses.replace(config, **theirs)
