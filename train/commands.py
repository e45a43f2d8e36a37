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
Precision = Annotated[Literal["float32", "bfloat16"], tyro.conf.arg(help="Of a network's matrix products.")]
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
    model: str,
    /,
    data: list[Path],
    json: bool = False,
    encoding: str = "utf-8",
    fields: tuple[str, ...] = (),
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] = "13a",
    stride: int | None = None,
    probe: Literal["classification", "relatedness"] | None = None,
    train: list[Path] | None = None,
    precision: Precision = "float32",
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Score a model on test data.

    Args:
        model: A run folder, a Hugging Face name or folder, or a word-vector file.
        data: As in training; a translator may have several references. For vectors, analogies or rated pairs.
        json: Print each result as one JSON object.
        encoding: The encoding of the files.
        fields: The fields to read, where records have named ones.
        bleu_tokenizer: How sacreBLEU splits words. Use zh for Chinese, and char for other scripts with no spaces.
        stride: Tokens between the windows that a language model reads. By default half a window.
        probe: Score sentence vectors by a linear model fitted on them, to labelled texts or to rated pairs.
        train: What the probe is fitted on. Without it, the probe is cross-validated on --data in 10 folds.
    """
    from ..data.tables import is_table
    from . import evaluation

    loaded = _load(model, encoding=encoding, precision=precision)
    options: dict[str, Any] = {"encoding": encoding, "fields": fields, "bleu_tokenizer": bleu_tokenizer}
    options |= {"stride": stride, "probe": probe, "train": train}
    # Several files are several tests for vectors, and the parts of one for the others.
    together = probe or hasattr(loaded, "generate") or (hasattr(loaded, "classify") and not all(map(is_table, data)))
    for paths in [data] if together else data:
        result = evaluation.evaluate(loaded, paths, **options, **dataclasses.asdict(search))
        name = " ".join(path.name for path in paths) if isinstance(paths, list) else paths.name
        _record_scores(Path(model), name, result)
        result = {"data": name} | result
        if json:
            print(json_module.dumps(result))
        else:
            for key, value in result.items():
                _print_row(key, as_cell(value))


def generate(
    model: str,
    /,
    input: Path | None = None,
    json: bool = False,
    n_best: int = 1,
    encoding: str = "utf-8",
    precision: Precision = "float32",
    search: SearchFlags = _DEFAULT_SEARCH,
) -> None:
    """Translate, summarize, answer or continue each line of the input, one output a line.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file to read instead of standard input.
        json: Print a JSON object for each line, with the text and its score.
        n_best: Give this many outputs for each line, with tabs between them.
        encoding: The encoding of the input.
    """
    from ..data.files import read_lines

    writer, done = _load(model, "generate", precision=precision), 0
    # A shell passes \n as two characters.
    stops = [stop.replace("\\n", "\n").replace("\\t", "\t") for stop in search.stop]
    settings = dataclasses.asdict(search) | {"stop": stops}
    for lines in read_lines(input, encoding):
        if sys.stdout.isatty() and len(lines) == n_best == 1 and not json:
            for piece in writer.stream(lines[0], first_line=done, **settings):
                print(piece.translate(_ESCAPES | {ord("\n"): "\n"}), end="", flush=True)
            print()
        else:
            for found in writer.n_best(lines, n_best, first_line=done, **settings):
                scored = [{"text": each.text, "score": each.score} for each in found]
                record = scored[0] | ({"n_best": scored} if n_best > 1 else {})
                _print_result(json, record, *(each.text for each in found))
        done += len(lines)


def classify(
    model: str,
    /,
    input: Path | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    precision: Precision = "float32",
) -> None:
    """Print a label, or a number, for each line of the input.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file to read instead of standard input. A pair has a tab between its texts.
        json: Print a JSON object for each line, with every class's probability.
        encoding: The encoding of the input.
    """
    from ..data.files import read_lines

    classifier = _load(model, "classify", precision=precision)
    for lines in read_lines(input, encoding):
        texts = [line for line in lines if line.strip()]
        results = iter((classifier.probabilities if classifier.labels else classifier.classify)(texts))
        for line in lines:
            if not line.strip():
                _print_result(json, {"label": None}, "")
            elif classifier.labels:
                chances = dict(zip(classifier.labels, next(results).tolist(), strict=True))
                label = max(chances, key=chances.__getitem__)
                _print_result(json, {"label": label, "probabilities": chances}, label)
            else:
                _print_result(json, {"label": (number := next(results))}, f"{number:.7g}")


def fill(
    model: str,
    /,
    input: Path | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    precision: Precision = "float32",
) -> None:
    """Print the word for each [MASK] in each line of the input.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file to read instead of standard input.
        json: Print a JSON list for each line, with the five likeliest words for each mask.
        encoding: The encoding of the input.
    """
    from ..data.files import read_lines

    filler = _load(model, "fill", precision=precision)
    for lines in read_lines(input, encoding):
        for masks in filler.guesses(lines):
            record = [[guess._asdict() for guess in guesses] for guesses in masks]
            _print_result(json, record, *(guesses[0].word for guesses in masks))


def answer(
    model: str,
    /,
    input: Path | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    precision: Precision = "float32",
) -> None:
    """Print the span that answers each line of the input: a question, a tab and a context.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file to read instead of standard input.
        json: Print a JSON object for each line, with the span's place and score.
        encoding: The encoding of the input.
    """
    from ..data.files import read_lines

    reader = _load(model, "answer", precision=precision)
    for lines in read_lines(input, encoding):
        for span in reader.spans(lines):
            _print_result(json, span._asdict(), span.text)


def embed(
    model: str,
    /,
    out: Path,
    input: Path | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
    precision: Precision = "float32",
) -> None:
    """Write one vector for each line of the input, as a NumPy array.

    Args:
        model: A run folder, a Hugging Face name or folder, or a word-vector file.
        out: The .npy file to write.
        input: A file to read instead of standard input.
        encoding: The encoding of the input, and of a word-vector file.
        overwrite: Replace the file if it exists.
    """
    import numpy as np

    from ..data.files import read_lines

    _make_room(out, overwrite)
    encoder = _load(model, "embed", encoding, precision)
    vectors = encoder.embed([line for lines in read_lines(input, encoding) for line in lines])
    if blank := np.count_nonzero(~vectors.any(1)):
        print(f"warning: {blank} of {len(vectors)} lines have no known word, and get zeros", file=sys.stderr)
    with out.open("wb") as file:
        np.save(file, vectors)


def similar(
    model: str,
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
        model: A run folder, a Hugging Face name or folder, or a word-vector file.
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
            _print_result(json, neighbour, neighbour["word"], f"{neighbour['similarity']:.4f}")
        return
    for lines in read_lines(input, encoding):
        for found in vectors.nearest_to_lines(lines, negative, topn):
            _print_result(json, as_json(found), *(word for word, _ in found))


def export(
    model: str,
    /,
    out: Path,
    format: Literal["word2vec", "word2vec-binary", "glove", "fasttext", "hf"] = "word2vec",
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """Write a model in a format that other tools read.

    Args:
        model: A run folder, a Hugging Face name or folder, or a word-vector file.
        out: The file to write, which a suffix such as .gz compresses. For hf, the folder.
        format: hf is for BERT and GPT-2. fasttext is its .bin, or its text format if the name ends in .vec.
        encoding: The encoding of a word-vector file. What is written is UTF-8.
        overwrite: Replace the file if it exists.
    """
    if format != "hf" or not out.is_dir():
        _make_room(out, overwrite and format != "hf")
    elif any(out.iterdir()) and not overwrite:
        raise UserError(f"{out} already holds files; add --overwrite to replace those of the same names")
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


def _load(model: str, method: str | None = None, encoding: str = "utf-8", precision: Any = "float32") -> Any:
    from ..zoo.architectures import load

    if not Path(model).is_file():
        from . import runtime

        runtime.set_up()
        runtime.keep_freed_memory()
    loaded = load(model, encoding=encoding, precision=precision)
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


def _print_result(json: bool, record: Any, *cells: str) -> None:
    if json:
        print(json_module.dumps(record), flush=True)
    else:
        _print_row(*cells)


def _print_row(*cells: str) -> None:
    print(*(cell.translate(_ESCAPES) for cell in cells), sep="\t", flush=True)
