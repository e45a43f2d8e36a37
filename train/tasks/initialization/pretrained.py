"""Opening `--init`."""

import dataclasses
import logging
from functools import partial
from typing import get_args

import flax.linen as nn
from jaxtyping import PyTree

from ....data.errors import UserError
from ....zoo.abilities import Pipeline, Precision
from ....zoo.loading import open_on_host
from ....zoo.pipelines.capacity import require_room
from ....zoo.pipelines.meshes import make_mesh
from ....zoo.pipelines.weights import stored_types
from ....zoo.vectors.documents import DocumentVectors
from ....zoo.vectors.sentences import SentenceVectors
from ....zoo.vectors.words import WordVectors
from ...engine import runtime
from ...recipes.base import Recipe, Settings
from ...recipes.pretrained import TunableRecipe

log = logging.getLogger("lexax")


def load_init(recipe: Recipe) -> Pipeline | None:
    """A network's weights stay on the host, or in their files, until the run puts them on its mesh."""
    try:
        return (
            None
            if recipe.init is None
            else open_on_host(recipe.init, check_size=partial(require_room_to_train, recipe))
        )
    except UserError as error:
        hint = " in `lexax export`, which writes UTF-8" if "--encoding" in str(error) else ""
        raise UserError(f"--init: {error}{hint}") from error


def require_room_to_train(recipe: Recipe, module: nn.Module, params: PyTree) -> None:
    """A dry run allocates nothing, and reports the memory itself."""
    if recipe.dry_run or not isinstance(recipe, TunableRecipe):
        return
    mesh = make_mesh(recipe.mesh, runtime.choose_devices(recipe))
    frozen = {each: stored_types(module, params, each) for each in get_args(Precision.__value__)}
    choices = {f"--lora {recipe.lora or 8} --lora-precision {each}": types for each, types in frozen.items()}
    # In full, it takes the weights, their gradients and Adam's two moments.
    needed = frozen[recipe.lora_precision] if recipe.lora else [frozen["float32"]] * 4
    require_room("to train", needed, choices, mesh, "fsdp")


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
