"""What the commands share: flags, opening a model, and printing."""

import dataclasses
import json as json_module
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

import tyro

from ...data.errors import UserError
from ...data.io.paths import as_path
from ...zoo.configs.search import Search, SearchOptions
from ..engine import messages
from ..recipes.settings import format_value

if TYPE_CHECKING:
    from ...zoo.abilities import Pipeline

Model = Annotated[str, tyro.conf.arg(help="A run folder, a Hugging Face name or folder, or a word-vector file.")]
SearchFlags = Annotated[Search, tyro.conf.arg(name="")]
Precision = Annotated[
    Literal["float32", "bfloat16", "int8"],
    tyro.conf.arg(help="The precision of matrix products. int8 is for Transformers that generate text."),
]
# Not a Path, which would take a slash out of gs://.
PathFlag = Annotated[str, tyro.conf.arg(metavar="PATH")]
Mesh = Annotated[str | None, tyro.conf.arg(help="Use all devices: data, or sizes such as data,tensor=2.")]
DEFAULT_SEARCH = Search()
# Characters that could be read as a line break or a column separator, or that control a terminal.
ESCAPES = {code: ascii(chr(code))[1:-1] for code in [*range(32), *range(127, 160), 0x2028, 0x2029]}


def open_model(
    model: str, encoding: str = "utf-8", precision: Precision = "float32", mesh: str | None = None
) -> "Pipeline":
    from ...zoo.loading import load

    messages.set_up()
    loaded = load(model, encoding=encoding, precision=precision, mesh=mesh)
    if "jax" in sys.modules:  # Word vectors load without it, and should not wait for it here.
        from ..engine import runtime

        runtime.set_up()
        runtime.tune_for_cpu()
    return loaded


def search_options(search: Search) -> SearchOptions:
    # A shell passes \n as two characters.
    stops = search.stop and tuple(stop.replace("\\n", "\n").replace("\\t", "\t") for stop in search.stop)
    return cast(SearchOptions, dataclasses.asdict(dataclasses.replace(search, stop=stops)))


def as_paths(names: list[str]) -> list[Path]:
    return list(map(as_path, names))


def prepare_output(out: Path, overwrite: bool) -> None:
    if out.is_dir() or (out.exists() and not overwrite):
        raise UserError(f"{out} is a folder" if out.is_dir() else f"{out} exists; add --overwrite to replace it")
    out.parent.mkdir(parents=True, exist_ok=True)


def print_result(json: bool, record: object, *cells: str) -> None:
    if json:
        print(json_module.dumps(record), flush=True)
    else:
        print_row(*cells)


def print_scores(json: bool, scores: dict[str, object]) -> None:
    if json:
        print(json_module.dumps(scores))
        return
    for name, value in scores.items():
        for inner, cell in value.items() if isinstance(value, dict) else [(None, value)]:
            print_row(name if inner is None else f"{name} {inner}", format_value(cell))


def print_row(*cells: str) -> None:
    print(*(cell.translate(ESCAPES) for cell in cells), sep="\t", flush=True)
