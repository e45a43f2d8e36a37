"""The commands about models as a whole."""

import dataclasses
from pathlib import Path
from typing import Literal

from ... import zoo
from ...data.errors import UserError
from ...data.io.paths import as_path
from ...zoo.formats import run_folder
from ..engine import messages
from ..recipes import RECIPES
from .terminal import (
    DEFAULT_SEARCH,
    Mesh,
    Model,
    PathFlag,
    Precision,
    SearchFlags,
    as_paths,
    open_model,
    prepare_output,
    print_scores,
)


def demo(out: Path = Path("runs/demo")) -> None:
    """Train, score and use a small translator, with no download.

    Args:
        out: The folder for the run and its attention heat map.
    """
    from .demo import run_demo

    run_demo(out)


def list_recipes() -> None:
    """List the recipes, each with its paper and the data it takes."""
    for name, recipe in RECIPES.items():
        print(f"{name:18}{recipe.paper:24}{recipe.expects}")


def evaluate(
    model: Model,
    /,
    data: list[PathFlag],
    json: bool = False,
    encoding: str = "utf-8",
    fields: tuple[str, ...] = (),
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] | None = None,
    stride: int | None = None,
    probe: Literal["classification", "relatedness", "neighbours", "retrieval"] | None = None,
    train: list[PathFlag] | None = None,
    precision: Precision = "float32",
    mesh: Mesh = None,
    search: SearchFlags = DEFAULT_SEARCH,
) -> None:
    """Score a model on test data.

    Args:
        data: As in training; a translator may have several references. For vectors, analogies, rated pairs
            or a folder in BEIR's layout.
        json: Print each result as one JSON object.
        encoding: The encoding of the files.
        fields: The columns to read, by name or number. By default those that the run was trained on.
        bleu_tokenizer: How sacreBLEU splits words. By default 13a, or zh or char for scripts with no spaces.
        stride: The distance in tokens between the windows of a language model. By default half a window.
        probe: Score sentence vectors with a linear probe, on labelled texts or on rated pairs; by the nearest
            neighbours of labelled texts; or by retrieval of each text's match.
        train: The probe's training data. Without it, the probe is cross-validated on --data in 10 folds.
    """
    from ...data.readers.tabular.tables import is_table
    from ..evaluation import scoring

    loaded = open_model(model, encoding, precision, mesh)
    options = dataclasses.asdict(search)
    options.update(encoding=encoding, fields=fields, bleu_tokenizer=bleu_tokenizer, stride=stride, probe=probe)
    # Several files are several tests for vectors, and the parts of one for the others.
    together = probe or isinstance(loaded, zoo.Generates)
    together = together or (isinstance(loaded, zoo.Classifies) and not all(map(is_table, data)))
    for paths in [as_paths(data)] if together else as_paths(data):
        result = scoring.evaluate(loaded, paths, train=train and as_paths(train), **options)
        name = " ".join(path.name for path in paths) if isinstance(paths, list) else paths.name
        run_folder.record_scores(as_path(model), name, result)
        print_scores(json, {"data": name} | result)


def export(
    model: Model,
    /,
    out: Path,
    format: Literal["word2vec", "word2vec-binary", "glove", "fasttext", "hf", "peft", "stablehlo"] = "word2vec",
    length: int | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """Write a model in a format that other tools read.

    Args:
        out: The file to write, which a suffix such as .gz compresses. For hf and peft, the folder.
        format: hf is for transformers, and peft for the adapters of --lora. fasttext is its .bin,
            or its text format if the name ends in .vec.
        length: For stablehlo, the sequence length of the inputs. By default up to 128.
        encoding: The encoding of a word-vector file. What is written is UTF-8.
        overwrite: Replace the file if it exists.
    """
    from ...data.io.privacy import as_private_as
    from ...zoo.loading import open_on_host

    is_folder = format in ("hf", "peft")
    if not (is_folder and out.is_dir()):
        prepare_output(out, overwrite and not is_folder)
    elif any(out.iterdir()) and not overwrite:
        raise UserError(f"{out} already holds files; add --overwrite to replace those of the same names")
    with as_private_as(model):
        if format == "stablehlo":
            from ...zoo.formats.stablehlo import export_stablehlo

            export_stablehlo(open_model(model, encoding), out, length)
        else:
            messages.set_up()
            zoo.require(open_on_host(model, encoding=encoding), zoo.Saves, model).save(out, format)


def report(runs: list[PathFlag], /, out: Path | None = None, overwrite: bool = False) -> None:
    """Write one self-contained HTML page about a run, or comparing several.

    Args:
        runs: Run folders.
        out: The page to write. By default report.html in the first run.
        overwrite: Replace --out if it exists.
    """
    from ...data.io.privacy import as_private_as
    from ..reports import page

    if out:
        prepare_output(out, overwrite)
    with as_private_as(*runs):
        print(page.report(*runs, out=out))
