"""The commands that use a trained model. tyro makes flags of their parameters; jax is imported only once one runs."""

import dataclasses
import json as json_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from ..data.errors import UserError
from ..zoo.configs import Search
from .recipes import RECIPES

SearchFlags = Annotated[Search, tyro.conf.arg(name="")]
_DEFAULT_SEARCH = Search()
# Whatever some reader would take for a new line or a new column, and what would drive a terminal.
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in [*range(32), *range(127, 160), 0x2028, 0x2029]}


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
        print(f"{name:18}{recipe.paper:22}{recipe.expects}")


def evaluate(
    model: Path,
    /,
    data: list[Path],
    json: bool = False,
    encoding: str = "utf-8",
    fields: tuple[str, ...] = (),
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] = "13a",
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Score a model on test data.

    Args:
        model: A run folder.
        data: For a translator, SOURCE TARGET or tfds:NAME[:SPLIT]. For word vectors, files of analogies or word pairs.
        json: Print each result as one JSON object.
        encoding: The encoding of the files.
        fields: The fields to read, where records have named ones.
        bleu_tokenizer: How sacreBLEU splits words. Use zh for Chinese, and char for other scripts with no spaces.
    """
    from ..zoo.word_vectors import WordVectors
    from . import evaluation

    loaded = _load(model)
    if isinstance(loaded, WordVectors):
        results = [{"data": str(path)} | evaluation.evaluate(loaded, path, encoding=encoding) for path in data]
    else:
        options: dict[str, Any] = {"encoding": encoding, "fields": fields, "bleu_tokenizer": bleu_tokenizer}
        results = [evaluation.evaluate(loaded, data, **options, **dataclasses.asdict(search))]
    for result in results:
        if json:
            print(json_module.dumps(result))
        else:
            for name, value in result.items():
                _print_row(name, f"{value:.4g}" if isinstance(value, float) else str(value))


def generate(
    model: Path,
    /,
    input: Path | None = None,
    json: bool = False,
    n_best: int = 1,
    encoding: str = "utf-8",
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Translate each line of the input, one output a line.

    Args:
        model: A run folder.
        input: A file to read instead of standard input.
        json: Print a JSON object for each line, with the text and its score.
        n_best: Give this many outputs for each line, with tabs between them.
        encoding: The encoding of the input.
    """
    from ..data.files import read_lines

    translator, done = _load(model, "generate"), 0
    for lines in read_lines(input, encoding):
        for found in translator.n_best(lines, n_best, first_line=done, **dataclasses.asdict(search)):
            if json:
                scored = [{"text": each.text, "score": each.score} for each in found]
                print(json_module.dumps(scored[0] | ({"n_best": scored} if n_best > 1 else {})), flush=True)
            else:
                _print_row(*(each.text for each in found))
        done += len(lines)


def similar(
    model: Path, words: list[str], /, negative: tuple[str, ...] = (), topn: int = 10, json: bool = False
) -> None:
    """Print the words nearest to some words, or complete an analogy.

    Args:
        model: A run folder.
        words: Words to add up.
        negative: Words to subtract, as in `king woman --negative man`.
        topn: How many to print.
        json: Print a JSON object for each.
    """
    for word, cosine in _load(model, "most_similar").most_similar(words, negative, topn):
        if json:
            print(json_module.dumps({"word": word, "similarity": cosine}))
        else:
            _print_row(word, f"{cosine:.4f}")


def export(model: Path, /, out: Path, format: Literal["word2vec"] = "word2vec", overwrite: bool = False) -> None:
    """Write a model in a format that other tools read.

    Args:
        model: A run folder.
        out: The file to write.
        format: word2vec's text format, which gensim reads.
        overwrite: Replace the file if it exists.
    """
    if out.is_dir() or (out.exists() and not overwrite):
        raise UserError(f"{out} is a folder" if out.is_dir() else f"{out} exists; add --overwrite to replace it")
    vectors = _load(model, "save_word2vec_format")
    out.parent.mkdir(parents=True, exist_ok=True)
    vectors.save_word2vec_format(out)


def _load(model: Path, method: str | None = None) -> Any:
    from ..zoo.architectures import load
    from . import runtime

    runtime.set_up()
    loaded = load(model)
    if method and not hasattr(loaded, method):
        raise UserError(f"{model} holds a {type(loaded).__name__} model, which this command does not apply to")
    return loaded


def _print_row(*cells: str) -> None:
    print(*(cell.translate(_ESCAPES) for cell in cells), sep="\t", flush=True)
