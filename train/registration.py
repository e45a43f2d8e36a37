"""`register`: a Flax module becomes a recipe that trains, resumes and opens like lexax's own."""

import inspect
from dataclasses import field, make_dataclass

import flax.linen as nn

from ..data.errors import UserError
from ..zoo import architectures
from ..zoo.abilities import Pipeline
from .recipes import RECIPES, recipe_named
from .recipes.base import Recipe
from .tasks.registry import TASKS, Prepare


def register(
    name: str,
    module: type[nn.Module],
    *,
    like: str,
    config: type | None = None,
    recipe: type[Recipe] | None = None,
    prepare: Prepare | None = None,
    pipeline: type[Pipeline] | None = None,
    paper: str = "",
) -> None:
    """Add the recipe `name`, which trains `module`. Its runs open wherever this has been called.

    Args:
        like: The recipe that gives everything not named here: the settings, the data, the loss and the pipeline.
        config: The class of the module's `config`. By default that of `recipe`, or else the module's annotation.
        recipe: A subclass of the recipe `like`, for training settings of your own.
        prepare: `(recipe, data, valid, resumed) -> Job`, for data or a loss of your own.
        pipeline: What `zoo.load` gives for its runs.
        paper: Shown by `lexax list`.
    """
    base = recipe_named(like)
    if name in RECIPES and RECIPES[name].module_class is None:
        raise UserError(f"there is already a recipe {name!r}; choose another name")
    if recipe and any(type(known) is recipe for other, known in RECIPES.items() if other != name):
        raise UserError(f"{recipe.__name__} belongs to another recipe; give {name} a subclass of its own")
    settings = vars(recipe() if recipe else base)
    model = settings["model"]
    config = config or (type(model) if recipe else _annotated_config(module))
    if not isinstance(model, config):
        model = config()
    elif not (recipe or pipeline):
        # A run tells architectures apart by their config's class, unless they have their own pipeline.
        model = make_dataclass(f"{module.__name__}Config", [], bases=(type(model),), frozen=True)(**vars(model))
    if recipe and model is not settings["model"]:
        raise UserError(f"the model of {recipe.__name__} must be a {config.__name__}")
    similar = architectures.name_of(vars(base)["model"], base.module_class)
    architectures.register(name, type(model), module, like=similar, pipeline=pipeline)

    if recipe is None:
        model_field = "model", type(model), field(default=model)
        recipe = make_dataclass(
            f"{module.__name__}Recipe", [model_field], bases=(type(base),), frozen=True, kw_only=True
        )
        recipe.__doc__, recipe.paper = f"Trains {module.__name__} like {like}.", ""
    recipe.module_class, recipe.paper = module, paper or recipe.paper
    if prepare:
        recipe.task, recipe.corpus_kind = f"registered {name}", None
        TASKS[recipe.task] = prepare
    RECIPES[name] = recipe(**settings | {"model": model})


def _annotated_config(module: type[nn.Module]) -> type:
    for parent in module.__mro__:
        if "config" in inspect.get_annotations(parent):
            return inspect.get_annotations(parent, eval_str=True)["config"]
    raise UserError(f"{module.__name__} needs a field such as `config: MyConfig`, and a field `vocab_size`")
