"""The command line: choosing a command, parsing its flags, and turning mistakes into one message."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import tyro

from ...data.errors import UserError
from ...zoo.configs.checks import SettingError
from ..engine import heap
from ..recipes import RECIPES, recipe_named
from ..recipes.base import Recipe
from ..recipes.settings import suggestion
from . import chat, lines, models
from .terminal import PathFlag, as_paths, print_scores

_STYLE = (tyro.conf.DisallowNone,)


def train(arguments: Sequence[str]) -> None:
    """Train a recipe on your data, or resume a run."""
    if not (preset := _preset("train", "RUN", arguments)):
        return

    def run(
        data: list[PathFlag], out: PathFlag | None = None, valid: list[PathFlag] | None = None, recipe: Recipe = preset
    ) -> None:
        from ..fitting import folder_or_temporary, train_recipe

        if out is None and not recipe.dry_run:
            raise UserError("name the run folder with --out")
        with folder_or_temporary(out) as folder:
            print_scores(False, train_recipe(recipe, as_paths(data), folder, valid and as_paths(valid)))

    flags_help = """out: The run folder. If it holds a run, that run resumes.
        valid: Validation data. A recipe that needs some holds it out of --data otherwise."""
    _call_with_recipe(run, "train", preset, flags_help, arguments)


def tokenize(arguments: Sequence[str]) -> None:
    """Tokenize a corpus ahead of time, into a folder that train takes as --data."""
    if not (preset := _preset("tokenize", "FOLDER", arguments)):
        return

    def run(data: list[PathFlag], out: PathFlag, recipe: Recipe = preset) -> None:
        from .. import tokenizing

        tokenizing.tokenize(recipe, as_paths(data), out)

    _call_with_recipe(run, "tokenize", preset, "out: A new folder, or a gs:// path.", arguments)


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": models.demo,
    "list": models.list_recipes,
    "train": train,
    "tokenize": tokenize,
    "eval": models.evaluate,
    "generate": lines.generate,
    "chat": chat.chat,
    "classify": lines.classify,
    "tag": lines.tag,
    "search": lines.search,
    "fill": lines.fill,
    "answer": lines.answer,
    "embed": lines.embed,
    "similar": lines.similar,
    "export": models.export,
    "report": models.report,
}


@heap.infrequent_gc()
def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    atexit.register(gc.freeze)  # The last garbage collection would take a second.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        if name in ("-h", "--help"):
            print("usage: lexax COMMAND [--help]\n")
            for command, function in COMMANDS.items():
                print(f"  {command:10}{(function.__doc__ or '').splitlines()[0]}")
        elif name in ("train", "tokenize"):
            COMMANDS[name](rest)
        elif name in COMMANDS:
            _call(COMMANDS[name], name, rest)
        else:
            raise UserError(f"there is no command {name!r}{suggestion(name, COMMANDS) or '; see `lexax --help`'}")
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, SettingError, OSError) as error:
        print(f"lexax: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _preset(command: str, out: str, arguments: Sequence[str]) -> Recipe | None:
    """The recipe that the first argument names, or None after printing the help."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(f"usage: lexax {command} RECIPE --data PATH... --out {out} [settings]\n\nRecipes: {', '.join(RECIPES)}")
        print(f"`lexax {command} RECIPE --help` lists a recipe's settings.")
        return None
    return recipe_named(arguments[0])


def _call_with_recipe(
    run: Callable[..., None], command: str, preset: Recipe, flags_help: str, arguments: Sequence[str]
) -> None:
    run.__annotations__["recipe"] = Annotated[type(preset), tyro.conf.arg(name="")]
    run.__doc__ = f"""{type(preset).__doc__}

    Args:
        data: {preset.expects}; or tfds:NAME[:SPLIT].
        {flags_help}
    """
    _call(run, f"{command} {arguments[0]}", arguments[1:])


def _call(function: Callable[..., None], name: str, arguments: Sequence[str]) -> None:
    tyro.cli(function, prog=f"lexax {name}", args=arguments, config=_STYLE)
