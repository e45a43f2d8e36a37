"""`fit`: a recipe and data in, a trained model out."""

import dataclasses
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from ..data.errors import UserError
from ..data.io.cache import temporary_entries
from ..data.io.paths import as_path
from ..data.io.workers import using_hosts
from ..data.readers.sources import as_paths
from ..data.readers.splits import take_split, validation_split
from ..data.readers.tabular.columns import recording_columns
from ..data.types import Json, PathLike, Source
from ..zoo.formats import run_folder
from ..zoo.loading import load
from .distributed import cluster
from .engine import heap, runtime, trainer
from .engine.metrics_log import OnMetrics
from .engine.storage import claims
from .evaluation.cross_validation import assign_folds, cross_validate
from .recipes import RECIPES, recipe_named
from .recipes.base import DenseOptions, Recipe
from .recipes.labels import LabelRecipe
from .recipes.settings import override
from .tasks.parts.labels import read_for
from .tasks.registry import TASKS

if TYPE_CHECKING:
    from ..zoo.pipelines.any_pipeline import AnyPipeline

_BUDGETS = "epochs", "steps", "minutes"
# These say how to read the data or how to carry out the run. A resumed run may change them.
_CHANGEABLE = {field.name for settings in (Recipe, DenseOptions) for field in dataclasses.fields(settings)} | {"folds"}
_CHANGEABLE -= {"seed", "init", "freeze"}


@overload
def fit(
    recipe: str | Recipe, data: Source, out: PathLike | None = None, *, dry_run: Literal[True], **settings: Any
) -> dict[str, Json]: ...
@overload
def fit(
    recipe: str | Recipe,
    data: Source,
    out: PathLike | None = None,
    *,
    valid: Source | None = None,
    on_metrics: OnMetrics | None = None,
    dry_run: Literal[False] = False,
    **settings: object,
) -> "AnyPipeline": ...
def fit(
    recipe: str | Recipe,
    data: Source,
    out: PathLike | None = None,
    *,
    valid: Source | None = None,
    on_metrics: OnMetrics | None = None,
    **settings: object,
) -> "AnyPipeline | dict[str, Json]":
    """Train, or resume the run in `out`, and return the model as `zoo.load` would; or a dry run's estimates.

    Args:
        recipe: A name from `lexax list`, or a recipe object.
        data: Paths, `tfds:NAME[:SPLIT]`, an iterable or a `tf.data.Dataset`.
        out: The run folder. Without one, nothing is kept on disk.
        valid: Validation data, in the same forms. A recipe that needs some holds it out of `data` otherwise.
        on_metrics: Called with each line of metrics.jsonl, as a dict.
        settings: The command line's flags, such as `epochs=3`, `model={"dim": 64}` or `**{"model.dim": 64}`.
    """
    with folder_or_temporary(out) as folder:
        recipe = named_recipe(recipe, settings)
        scores = train_recipe(recipe, data, folder, valid, on_metrics)
        if recipe.dry_run:
            return scores
        model = load(folder)
    if scores:
        model.cross_validation = scores
    return model


def train_recipe(
    recipe: Recipe, data: Source, out: Path, valid: Source | None = None, on_metrics: OnMetrics | None = None
) -> dict[str, Json]:
    """Returns the estimates of a dry run or the scores of cross-validation, if the recipe asks for either."""
    runtime.set_up()
    sources = [*as_paths(data), *as_paths(valid), *filter(None, [recipe.init])]
    if isinstance(recipe, DenseOptions):
        valid = validation_split(data) if valid is None else take_split(valid, "dev")
        data = take_split(data, "train")
    elif valid is not None:  # Vectors are not scored on their own corpus, and learn from all of it.
        raise UserError("this recipe takes no --valid; score it afterwards with `lexax eval`")
    with recording_columns() as columns:
        if not (isinstance(recipe, LabelRecipe) and recipe.folds) or recipe.dry_run:
            return _train(recipe, data, out, valid, on_metrics, sources, columns) or {}
        if recipe.cluster:
            raise UserError("--folds runs on one host")
        labelled = read_for(recipe, data)
        folds = assign_folds(recipe, labelled)
        _train(recipe, labelled, out, valid, on_metrics, sources, columns)
    scores = cross_validate(recipe, labelled, folds, _train)
    run_folder.record_scores(out, f"{recipe.folds}-fold cross-validation", scores)
    return scores


@heap.infrequent_gc()
def _train(
    recipe: Recipe,
    data: Source,
    out: Path,
    valid: Source | None = None,
    on_metrics: OnMetrics | None = None,
    sources: Sequence[str] = (),
    columns: Sequence[list[str]] = (),
) -> dict[str, Json] | None:
    """`columns` gains the fields of each table as the task reads it."""
    started = time.monotonic()
    runtime.start(recipe)
    name = next((name for name, known in RECIPES.items() if type(known) is type(recipe)), type(recipe).__name__)
    config: dict[str, Json] = {"recipe": name, "settings": _fixed_settings(recipe)}
    with cluster.together(), using_hosts(cluster.hosts()):
        # Find a clash with the run folder before spending time on the data.
        resumed = out if claims.saved_config(out, config, _fixed_settings(RECIPES.get(name, recipe))) else None
        job = TASKS[recipe.task](recipe, data, valid, resumed)
    config |= {"fields": columns[0]} if columns else {}
    job = dataclasses.replace(job, config=config | job.config, sources=sources)
    return trainer.train(job, recipe, out, on_metrics, started)


def _fixed_settings(recipe: Recipe) -> dict[str, Json]:
    return {name: value for name, value in dataclasses.asdict(recipe).items() if name not in _CHANGEABLE}


@contextmanager
def folder_or_temporary(out: PathLike | None) -> Iterator[Path]:
    if out is not None:
        yield as_path(out)
    else:
        with tempfile.TemporaryDirectory() as folder, temporary_entries():
            yield Path(folder)


def named_recipe(recipe: str | Recipe, settings: dict[str, object]) -> Recipe:
    if not isinstance(recipe, Recipe):
        recipe = recipe_named(recipe)
    elif settings.keys() & _BUDGETS:  # A budget among the keywords replaces the recipe's own.
        recipe = dataclasses.replace(recipe, epochs=None, steps=None, minutes=None)
    return override(recipe, settings)
