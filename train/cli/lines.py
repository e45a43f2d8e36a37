"""The commands that give a result for each line of their input, or for each row of a table."""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import tyro

from ... import zoo
from ...data.io.paths import replacing
from .terminal import (
    DEFAULT_SEARCH,
    ESCAPES,
    Mesh,
    Model,
    PathFlag,
    Precision,
    SearchFlags,
    open_model,
    prepare_output,
    print_result,
    search_options,
)


@dataclasses.dataclass(frozen=True)
class LineOptions:
    """The input, and how to run the model."""

    input: PathFlag | None = None
    """A file of lines, or a table, to read instead of standard input."""
    encoding: str = "utf-8"
    """The encoding of the input, and of a word-vector file."""
    fields: tuple[str, ...] = ()
    """The columns of a table in --input, by name or number."""
    precision: Precision = "float32"
    mesh: Mesh = None

    def open[Ability](self, name: str, ability: type[Ability]) -> tuple[Ability, Iterator[list[Any]]]:
        """The model, and its inputs in blocks. A table is read by the columns that the run was trained on."""
        from ...data.readers.inputs import read_inputs
        from ...data.readers.tabular import columns, schemas

        model = open_model(name, self.encoding, self.precision, self.mesh)
        able, trained = zoo.require(model, ability, name), list(model.fields)
        schema = {zoo.Generates: schemas.QUERIES, zoo.Answers: schemas.TWO_TEXTS}.get(ability, schemas.ONE_TEXT)
        if ability is zoo.Classifies and isinstance(model, zoo.Classifies) and model.pairs is not False:
            schema = schemas.TWO_TEXTS if model.pairs else schemas.TEXTS_OR_PAIRS
        if isinstance(model, zoo.Answers):
            trained = trained[:2]
        elif isinstance(model, zoo.Classifies) or len(trained) > 1:  # The last is the label, the target or the id.
            trained = trained[:-1]
        # Column numbers would point elsewhere in a table that has no labels.
        named = not any(field.replace("+", "").isdecimal() for field in trained)
        return able, read_inputs(self.input, schema, self.encoding, self.fields or columns.SavedFields(trained * named))


LineFlags = Annotated[LineOptions, tyro.conf.arg(name="")]
_DEFAULTS = LineOptions()


def generate(
    model: Model,
    /,
    json: bool = False,
    n_best: int = 1,
    options: LineFlags = _DEFAULTS,
    search: SearchFlags = DEFAULT_SEARCH,
) -> None:
    """Translate, summarize, answer or continue each line of the input, or caption the image that it names.

    Args:
        json: Print a JSON object for each line, with the text and its score.
        n_best: Give this many outputs for each line, with tabs between them.
    """
    (generator, blocks), done = options.open(model, zoo.Generates), 0
    settings = search_options(search)
    for lines in blocks:
        if sys.stdout.isatty() and len(lines) == n_best == 1 and not json:
            for piece in generator.stream(lines[0], first_line=done, **settings):
                print(piece.translate(ESCAPES | {ord("\n"): "\n"}), end="", flush=True)
            print()
        else:
            for found in generator.n_best(lines, n_best, first_line=done, **settings):
                scored = [{"text": each.text, "score": each.score} for each in found]
                record = scored[0] | ({"n_best": scored} if n_best > 1 else {})
                print_result(json, record, *(each.text for each in found))
        done += len(lines)


def classify(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print a label, or a number, for each line of the input. A pair has a tab between its texts.

    Args:
        json: Print a JSON object for each line, with every class's probability.
    """
    import numpy as np

    classifier, blocks = options.open(model, zoo.Classifies)
    for lines in blocks:
        texts = [line for line in lines if "".join(line).strip()]
        results = iter(classifier.probabilities(texts) if classifier.labels else np.array(classifier.classify(texts)))
        for line in lines:
            if not "".join(line).strip():
                print_result(json, {"label": None}, "")
            elif classifier.labels:
                probabilities = dict(zip(classifier.labels, next(results).tolist(), strict=True))
                label = max(probabilities, key=probabilities.__getitem__)
                print_result(json, {"label": label, "probabilities": probabilities}, label)
            else:
                print_result(json, {"label": (number := float(next(results)))}, f"{number:.7g}")


def fill(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print the word for each [MASK] in each line of the input.

    Args:
        json: Print a JSON list for each line, with the five likeliest words for each mask.
    """
    filler, blocks = options.open(model, zoo.FillsMasks)
    for lines in blocks:
        for masks in filler.guesses(lines):
            record = [[guess._asdict() for guess in guesses] for guesses in masks]
            print_result(json, record, *(guesses[0].word for guesses in masks))


def answer(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print the span that answers each line of the input: a question, a tab and a context.

    Args:
        json: Print a JSON object for each line, with the span's position and score.
    """
    reader, blocks = options.open(model, zoo.Answers)
    for lines in blocks:
        for span in reader.spans(lines):
            print_result(json, span._asdict(), span.text)


def embed(model: Model, /, out: Path, overwrite: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Write one vector for each line of the input, as a NumPy array.

    Args:
        out: The .npy file to write.
        overwrite: Replace the file if it exists.
    """
    import numpy as np

    from ...data.io.privacy import as_private_as

    prepare_output(out, overwrite)
    encoder, blocks = options.open(model, zoo.Embeds)
    vectors = encoder.embed([line for lines in blocks for line in lines])
    if blank := np.count_nonzero(~vectors.any(1)):
        print(f"warning: {blank} of {len(vectors)} lines have no known word or image, and get zeros", file=sys.stderr)
    with as_private_as(options.input), replacing(out) as place, place.open("wb") as file:
        np.save(file, vectors)


def similar(
    model: Model,
    words: tuple[str, ...] = (),
    /,
    negative: tuple[str, ...] = (),
    topn: int = 10,
    input: PathFlag | None = None,
    json: bool = False,
    encoding: str = "utf-8",
) -> None:
    """Print the nearest words or documents, or complete an analogy.

    Args:
        words: Words, or documents' ids, to add up. With none, each input line is a query: words, or a new document.
        negative: Words to subtract, as in `king woman --negative man`.
        topn: How many to print.
        input: A file of queries to read instead of standard input.
        json: Print JSON.
        encoding: The encoding of the queries, and of a word-vector file.
    """
    from ...data.io.files import read_lines

    vectors = zoo.require(open_model(model, encoding), zoo.FindsNeighbours, model)
    if words:
        for word, cosine in vectors.most_similar(words, negative, topn):
            print_result(json, {"word": word, "similarity": cosine}, word, f"{cosine:.4f}")
        return
    for lines in read_lines(input, encoding):
        for found in vectors.nearest_to_lines(lines, negative, topn):
            record = [{"word": word, "similarity": cosine} for word, cosine in found]
            print_result(json, record, *(word for word, _ in found))
