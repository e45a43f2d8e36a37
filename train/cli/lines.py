"""The commands that give a result for each line of their input, or for each row of a table."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...data.io.paths import replacing
from .terminal import (
    DEFAULT_SEARCH,
    ESCAPES,
    Fields,
    Mesh,
    Place,
    Precision,
    SearchFlags,
    open_model,
    prepare_output,
    print_result,
)


def generate(
    model: str,
    /,
    input: Place | None = None,
    json: bool = False,
    n_best: int = 1,
    encoding: str = "utf-8",
    fields: Fields = (),
    precision: Precision = "float32",
    mesh: Mesh = None,
    search: SearchFlags = DEFAULT_SEARCH,
) -> None:
    """Translate, summarize, answer or continue each line of the input, or caption the image that it names.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file of lines, or a table, to read instead of standard input.
        json: Print a JSON object for each line, with the text and its score.
        n_best: Give this many outputs for each line, with tabs between them.
        encoding: The encoding of the input.
    """
    writer, done = open_model(model, "generate", precision=precision, mesh=mesh), 0
    # A shell passes \n as two characters.
    stops = [stop.replace("\\n", "\n").replace("\\t", "\t") for stop in search.stop]
    settings = dataclasses.asdict(search) | {"stop": stops}
    for lines in _inputs(writer, input, "QUERIES", encoding, fields):
        if sys.stdout.isatty() and len(lines) == n_best == 1 and not json:
            for piece in writer.stream(lines[0], first_line=done, **settings):
                print(piece.translate(ESCAPES | {ord("\n"): "\n"}), end="", flush=True)
            print()
        else:
            for found in writer.n_best(lines, n_best, first_line=done, **settings):
                scored = [{"text": each.text, "score": each.score} for each in found]
                record = scored[0] | ({"n_best": scored} if n_best > 1 else {})
                print_result(json, record, *(each.text for each in found))
        done += len(lines)


def classify(
    model: str,
    /,
    input: Place | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    fields: Fields = (),
    precision: Precision = "float32",
    mesh: Mesh = None,
) -> None:
    """Print a label, or a number, for each line of the input.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file of lines, or a table, to read instead of standard input. A pair has a tab between its texts.
        json: Print a JSON object for each line, with every class's probability.
        encoding: The encoding of the input.
    """
    classifier = open_model(model, "classify", precision=precision, mesh=mesh)
    form = {True: "TWO_TEXTS", False: "ONE_TEXT", None: "TEXTS_OR_PAIRS"}[classifier.pairs]
    for lines in _inputs(classifier, input, form, encoding, fields):
        texts = [line for line in lines if "".join(line).strip()]
        results = iter((classifier.probabilities if classifier.labels else classifier.classify)(texts))
        for line in lines:
            if not "".join(line).strip():
                print_result(json, {"label": None}, "")
            elif classifier.labels:
                chances = dict(zip(classifier.labels, next(results).tolist(), strict=True))
                label = max(chances, key=chances.__getitem__)
                print_result(json, {"label": label, "probabilities": chances}, label)
            else:
                print_result(json, {"label": (number := next(results))}, f"{number:.7g}")


def fill(
    model: str,
    /,
    input: Place | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    fields: Fields = (),
    precision: Precision = "float32",
    mesh: Mesh = None,
) -> None:
    """Print the word for each [MASK] in each line of the input.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file of lines, or a table, to read instead of standard input.
        json: Print a JSON list for each line, with the five likeliest words for each mask.
        encoding: The encoding of the input.
    """
    filler = open_model(model, "fill", precision=precision, mesh=mesh)
    for lines in _inputs(filler, input, "ONE_TEXT", encoding, fields):
        for masks in filler.guesses(lines):
            record = [[guess._asdict() for guess in guesses] for guesses in masks]
            print_result(json, record, *(guesses[0].word for guesses in masks))


def answer(
    model: str,
    /,
    input: Place | None = None,
    json: bool = False,
    encoding: str = "utf-8",
    fields: Fields = (),
    precision: Precision = "float32",
    mesh: Mesh = None,
) -> None:
    """Print the span that answers each line of the input: a question, a tab and a context.

    Args:
        model: A run folder, or a Hugging Face name or folder.
        input: A file of lines, or a table, to read instead of standard input.
        json: Print a JSON object for each line, with the span's place and score.
        encoding: The encoding of the input.
    """
    reader = open_model(model, "answer", precision=precision, mesh=mesh)
    for lines in _inputs(reader, input, "TWO_TEXTS", encoding, fields):
        for span in reader.spans(lines):
            print_result(json, span._asdict(), span.text)


def embed(
    model: str,
    /,
    out: Path,
    input: Place | None = None,
    encoding: str = "utf-8",
    fields: Fields = (),
    overwrite: bool = False,
    precision: Precision = "float32",
    mesh: Mesh = None,
) -> None:
    """Write one vector for each line of the input, as a NumPy array.

    Args:
        model: A run folder, a Hugging Face name or folder, or a word-vector file.
        out: The .npy file to write.
        input: A file of lines, or a table, to read instead of standard input.
        encoding: The encoding of the input, and of a word-vector file.
        overwrite: Replace the file if it exists.
    """
    import numpy as np

    from ...data.io.privacy import as_private_as

    prepare_output(out, overwrite)
    encoder = open_model(model, "embed", encoding, precision, mesh)
    vectors = encoder.embed([line for lines in _inputs(encoder, input, "ONE_TEXT", encoding, fields) for line in lines])
    if blank := np.count_nonzero(~vectors.any(1)):
        print(f"warning: {blank} of {len(vectors)} lines have no known word or image, and get zeros", file=sys.stderr)
    with as_private_as(input), replacing(out) as place, place.open("wb") as file:
        np.save(file, vectors)


def similar(
    model: str,
    words: tuple[str, ...] = (),
    /,
    negative: tuple[str, ...] = (),
    topn: int = 10,
    input: Place | None = None,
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
    from ...data.io.files import read_lines

    def as_json(found: list[tuple[str, float]]) -> list[dict[str, Any]]:
        return [{"word": word, "similarity": cosine} for word, cosine in found]

    vectors = open_model(model, "most_similar", encoding)
    if words:
        for neighbour in as_json(vectors.most_similar(words, negative, topn)):
            print_result(json, neighbour, neighbour["word"], f"{neighbour['similarity']:.4f}")
        return
    for lines in read_lines(input, encoding):
        for found in vectors.nearest_to_lines(lines, negative, topn):
            print_result(json, as_json(found), *(word for word, _ in found))


def _inputs(model: Any, path: str | None, form: str, encoding: str, fields: Sequence[str]) -> Iterator[list[Any]]:
    """`form` names one of `forms`. A table is read by the columns that the run was trained on, if it has them."""
    from ...data.readers import inputs
    from ...data.readers.tabular import columns, schemas

    trained = list(getattr(model, "fields", ()))
    if hasattr(model, "answer"):
        trained = trained[:2]
    elif hasattr(model, "classify") or len(trained) > 1:  # The last is the label, the target or the id.
        trained = trained[:-1]
    # Numbers would count other columns in a table that has no labels.
    named = not any(field.replace("+", "").isdecimal() for field in trained)
    return inputs.read_inputs(path, getattr(schemas, form), encoding, fields or columns.SavedFields(trained * named))
