"""`fit`: a recipe and data in, a trained model out."""

import dataclasses
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.errors import UserError
from ..data.io.cache import temporary_entries
from ..data.io.paths import as_path
from ..data.io.workers import using_hosts
from ..data.readers.sources import as_paths
from ..data.readers.splits import take_split, validation_split
from ..data.readers.tabular.columns import recording_columns
from ..zoo.formats import run_folder
from ..zoo.loading import load
from .distributed import cluster
from .engine import heap, runtime, trainer
from .engine.metrics_log import OnMetrics
from .recipes import RECIPES
from .recipes.base import DenseOptions, Recipe
from .recipes.labels import LabelRecipe
from .recipes.settings import override, suggestion
from .storage import claims
from .tasks.registry import TASKS

_BUDGETS = "epochs", "steps", "minutes"
# These say how to read the data or how to carry out the run. They do not define it, so a resumed run may change them.
_FREE = {field.name for settings in (Recipe, DenseOptions) for field in dataclasses.fields(settings)} - {
    "seed",
    "init",
    "freeze",
} | {"folds"}


def fit(
    recipe: str | Recipe,
    data: Any,
    out: str | os.PathLike | None = None,
    *,
    valid: Any = None,
    on_metrics: OnMetrics | None = None,
    **settings: Any,
) -> Any:
    """Train, or resume the run in `out`, and return the model as `zoo.load` would; or a dry run's figures.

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


@recording_columns()
def train_recipe(
    recipe: Recipe, data: Any, out: Path, valid: Any = None, on_metrics: OnMetrics | None = None
) -> dict[str, Any] | None:
    """Gives the figures of a dry run or of cross-validation, if the recipe asks for it."""
    runtime.set_up()
    sources = [*as_paths(data), *as_paths(valid), *filter(None, [recipe.init])]
    if isinstance(recipe, DenseOptions):  # Vectors are not scored on their own corpus, and learn from all of it.
        valid = validation_split(data) if valid is None else take_split(valid, "dev")
        data = take_split(data, "train")
    if not (isinstance(recipe, LabelRecipe) and recipe.folds) or recipe.dry_run:
        return _train(recipe, data, out, valid, on_metrics, sources)
    if recipe.cluster:
        raise UserError("--folds runs on one host")
    from .evaluation.cross_validation import cross_validate, deal_folds
    from .tasks.labels import read_split

    labelled = read_split(data, "train", recipe.encoding, recipe.fields)
    folds = deal_folds(recipe, labelled)
    _train(recipe, labelled, out, valid, on_metrics, sources)
    scores = cross_validate(recipe, labelled, folds, _train)
    run_folder.record_scores(out, f"{recipe.folds}-fold cross-validation", scores)
    return scores


@heap.infrequent_gc()
def _train(
    recipe: Recipe,
    data: Any,
    out: Path,
    valid: Any = None,
    on_metrics: OnMetrics | None = None,
    sources: Sequence[str] = (),
) -> Any:
    started = time.monotonic()
    if valid is not None and not isinstance(recipe, DenseOptions):
        raise UserError("this recipe takes no --valid; score it afterwards with `lexax eval`")
    runtime.start(recipe)
    name = next((name for name, known in RECIPES.items() if type(known) is type(recipe)), type(recipe).__name__)
    config = {"recipe": name, "settings": _defining(recipe)}
    with cluster.together(), using_hosts(cluster.hosts()), recording_columns() as chosen:
        # A clash with the folder is found before any time goes to reading the data.
        resumed = out if claims.saved_config(out, config, _defining(RECIPES.get(name, recipe))) else None
        job = TASKS[recipe.task](recipe, data, valid, resumed)
    config |= {"fields": chosen[0]} if chosen else {}
    return trainer.train(
        dataclasses.replace(job, config=config | job.config, sources=sources), recipe, out, on_metrics, started
    )


def _defining(recipe: Recipe) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(recipe).items() if name not in _FREE}


@contextmanager
def folder_or_temporary(out: str | os.PathLike | None) -> Iterator[Path]:
    if out is not None:
        yield as_path(out)
    else:
        with tempfile.TemporaryDirectory() as folder, temporary_entries():
            yield Path(folder)


def named_recipe(recipe: str | Recipe, settings: dict[str, Any]) -> Recipe:
    if not isinstance(recipe, Recipe):
        if recipe not in RECIPES:
            raise UserError(f"there is no recipe {recipe!r}{suggestion(str(recipe), RECIPES) or '; see `lexax list`'}")
        recipe = RECIPES[recipe]
    elif settings.keys() & _BUDGETS:  # A budget among the keywords takes the place of the recipe's own.
        recipe = dataclasses.replace(recipe, epochs=None, steps=None, minutes=None)
    return override(recipe, settings)
