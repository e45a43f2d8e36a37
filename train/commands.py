"""The commands that use a trained model. tyro makes flags of their parameters; jax is imported only once one runs."""

import contextlib
import dataclasses
import json as json_module
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from ..data.errors import UserError
from ..zoo import run_folder
from ..zoo.configs import Search
from .recipes import RECIPES
from .settings import as_cell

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
        print(f"{name:18}{recipe.paper:24}{recipe.expects}")


def evaluate(
    model: Path,
    /,
    data: list[Path],
    json: bool = False,
    encoding: str = "utf-8",
    fields: tuple[str, ...] = (),
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] = "13a",
    stride: int | None = None,
    probe: Literal["classification", "relatedness"] | None = None,
    train: list[Path] | None = None,
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Score a model on test data.

    Args:
        model: A run folder or a word-vector file.
        data: As in training; a translator may have several references. For vectors, analogies or rated pairs.
        json: Print each result as one JSON object.
        encoding: The encoding of the files.
        fields: The fields to read, where records have named ones.
        bleu_tokenizer: How sacreBLEU splits words. Use zh for Chinese, and char for other scripts with no spaces.
        stride: Tokens between the windows that a language model reads. By default half a window.
        probe: Score sentence vectors by a linear model fitted on them, to labelled texts or to rated pairs.
        train: What the probe is fitted on. Without it, the probe is cross-validated on --data in 10 folds.
    """
    from . import evaluation

    loaded = _load(model, encoding=encoding)
    options: dict[str, Any] = {"encoding": encoding, "fields": fields, "bleu_tokenizer": bleu_tokenizer}
    options |= {"stride": stride, "probe": probe, "train": train}
    for paths in data if hasattr(loaded, "embed") and not probe else [data]:
        result = evaluation.evaluate(loaded, paths, **options, **dataclasses.asdict(search))
        name = " ".join(path.name for path in paths) if isinstance(paths, list) else paths.name
        _record_scores(model, name, result)
        result = {"data": name} | result
        if json:
            print(json_module.dumps(result))
        else:
            for key, value in result.items():
                _print_row(key, as_cell(value))


def generate(
    model: Path,
    /,
    input: Path | None = None,
    json: bool = False,
    n_best: int = 1,
    encoding: str = "utf-8",
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Translate, summarize, answer or continue each line of the input, one output a line.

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


def embed(
    model: Path, /, out: Path, input: Path | None = None, encoding: str = "utf-8", overwrite: bool = False
) -> None:
    """Write one vector for each line of the input, as a NumPy array.

    Args:
        model: A run folder or a word-vector file.
        out: The .npy file to write.
        input: A file to read instead of standard input.
        encoding: The encoding of the input, and of a word-vector file.
        overwrite: Replace the file if it exists.
    """
    import numpy as np

    from ..data.files import read_lines

    _make_room(out, overwrite)
    encoder = _load(model, "embed", encoding)
    vectors = encoder.embed([line for lines in read_lines(input, encoding) for line in lines])
    if blank := np.count_nonzero(~vectors.any(1)):
        print(f"warning: {blank} of {len(vectors)} lines have no known word, and get zeros", file=sys.stderr)
    with out.open("wb") as file:
        np.save(file, vectors)


def similar(
    model: Path,
    words: tuple[str, ...] = (),
    /,
    negative: tuple[str, ...] = (),
    topn: int = 10,
    input: Path | None = None,
    json: bool = False,
    encoding: str = "utf-8",
) -> None:
    """Print the nearest words or documents, or complete an analogy.

    Args:
        model: A run folder or a word-vector file.
        words: Words, or documents' ids, to add up. With none, each input line is a query: words, or a new document.
        negative: Words to subtract, as in `king woman --negative man`.
        topn: How many to print.
        input: A file of queries to read instead of standard input.
        json: Print JSON.
        encoding: The encoding of the queries, and of a word-vector file.
    """
    from ..data.files import read_lines

    def as_json(found: list[tuple[str, float]]) -> list[dict[str, Any]]:
        return [{"word": word, "similarity": cosine} for word, cosine in found]

    vectors = _load(model, "most_similar", encoding)
    if words:
        for neighbour in as_json(vectors.most_similar(words, negative, topn)):
            if json:
                print(json_module.dumps(neighbour))
            else:
                _print_row(neighbour["word"], f"{neighbour['similarity']:.4f}")
        return
    for lines in read_lines(input, encoding):
        for found in vectors.nearest_to_lines(lines, negative, topn):
            if json:
                print(json_module.dumps(as_json(found)), flush=True)
            else:
                _print_row(*(word for word, _ in found))


def export(
    model: Path,
    /,
    out: Path,
    format: Literal["word2vec", "word2vec-binary", "glove", "fasttext"] = "word2vec",
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """Write vectors in a format that other tools read.

    Args:
        model: A run folder or a word-vector file.
        out: The file to write. A suffix such as .gz compresses it.
        format: fasttext is its .bin, with the n-grams, or its text format if the name ends in .vec.
        encoding: The encoding of a word-vector file. What is written is UTF-8.
        overwrite: Replace the file if it exists.
    """
    _make_room(out, overwrite)
    _load(model, "save", encoding).save(out, format)


def report(runs: list[Path], /, out: Path | None = None, overwrite: bool = False) -> None:
    """Write one self-contained HTML page about a run, or comparing several.

    Args:
        runs: Run folders.
        out: The page to write. By default report.html in the first run.
        overwrite: Replace --out if it exists.
    """
    from .reports import page

    if out:
        _make_room(out, overwrite)
    print(page.report(*runs, out=out))


def _load(model: Path, method: str | None = None, encoding: str = "utf-8") -> Any:
    from ..zoo.architectures import load

    if model.is_dir():
        from . import runtime

        runtime.set_up()
    loaded = load(model, encoding=encoding)
    if method and not hasattr(loaded, method):
        raise UserError(f"{model} holds a {type(loaded).__name__} model, which this command does not apply to")
    return loaded


def _make_room(out: Path, overwrite: bool) -> None:
    if out.is_dir() or (out.exists() and not overwrite):
        raise UserError(f"{out} is a folder" if out.is_dir() else f"{out} exists; add --overwrite to replace it")
    out.parent.mkdir(parents=True, exist_ok=True)


def _record_scores(run: Path, data: str, scores: dict[str, Any]) -> None:
    """For the report, which shows the scores taken since the run last trained. A read-only run goes without."""
    with contextlib.suppress(OSError, IndexError):
        step = run_folder.read_json_lines(run / run_folder.METRICS)[-1]["step"]
        with (run / run_folder.SCORES).open("a") as file:
            print(json_module.dumps({"step": step, "data": data, "scores": scores}), file=file)


def _print_row(*cells: str) -> None:
    print(*(cell.translate(_ESCAPES) for cell in cells), sep="\t", flush=True)
