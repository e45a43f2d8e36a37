"""The commands that give a result for each line of their input, or for each row of a table."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ... import zoo
from ...data.errors import UserError
from ...data.io.paths import replacing
from .results import InputFlags, InputOptions, LineFlags, LineOptions, Result, input_fields
from .terminal import (
    DEFAULT_SEARCH,
    ESCAPES,
    Model,
    PathFlag,
    SearchFlags,
    as_paths,
    prepare_output,
    print_result,
    search_options,
)

_DEFAULTS, _INPUT_DEFAULTS = LineOptions(), InputOptions()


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
    from ...data.readers.tabular.schemas import QUERIES

    generator, settings = options.open(model, zoo.Generates), search_options(search)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        if sys.stdout.isatty() and len(lines) == n_best == 1 and not json and not options.out:
            for piece in generator.stream(lines[0], first_line=done, **settings):
                print(piece.translate(ESCAPES | {ord("\n"): "\n"}), end="", flush=True)
            print()
            return
        for found in generator.n_best(lines, n_best, first_line=done, **settings):
            scored, texts = [{"text": each.text, "score": each.score} for each in found], [each.text for each in found]
            yield Result(
                scored[0] | ({"n_best": scored} if n_best > 1 else {}), texts, texts if n_best > 1 else texts[0]
            )

    options.run(predict, QUERIES, input_fields(generator), json)


def classify(
    model: Model,
    /,
    json: bool = False,
    labels: tuple[str, ...] = (),
    template: str = "This example is {}.",
    multi_label: bool = False,
    options: LineFlags = _DEFAULTS,
) -> None:
    """Print a label, several labels or a number for each line of the input. A pair has a tab between its texts.

    Args:
        json: Print a JSON object for each line, with every class's probability.
        labels: Choose among these with no training. The model must be one of entailment.
        template: With --labels, the sentence that a text must entail. Each label takes the place of {}.
        multi_label: With --labels, judge each label by itself.
    """
    from ...data.readers.tabular import schemas
    from ...zoo.pipelines.classification import BaseClassifier, decide

    classifier = options.open(model, zoo.Classifies)
    if labels:
        classifier = zoo.require(classifier, BaseClassifier, model).zero_shot(labels, template, multi_label)
    elif multi_label:
        raise UserError("--multi-label goes with --labels. To train such a model, use --predict labels")

    def of_texts(texts: list[str]) -> Iterator[Result]:
        if not classifier.labels:
            yield from (Result({"label": n}, [f"{n:.7g}"], n) for n in classifier.classify(texts))
            return
        rows = classifier.probabilities(texts)
        for row, label in zip(rows.tolist(), decide(classifier, rows), strict=True):
            probabilities, names = (
                dict(zip(classifier.labels, row, strict=True)),
                [label] if isinstance(label, str) else label,
            )
            sure = [round(probabilities[name], 4) for name in names]
            record = {"label": label, "probabilities": probabilities}
            yield Result(record, names, label, sure[0] if isinstance(label, str) else sure)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        results = of_texts([line for line in lines if "".join(line).strip()])
        return (next(results) if "".join(line).strip() else Result({"label": None}, [""], None) for line in lines)

    schema = {False: schemas.ONE_TEXT, True: schemas.TWO_TEXTS, None: schemas.TEXTS_OR_PAIRS}[classifier.pairs]
    options.run(predict, schema, input_fields(classifier), json, probability=bool(classifier.labels))


def tag(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print a JSON list of the labelled spans, such as names, in each line of the input.

    Args:
        json: It prints JSON with or without this.
    """
    from ...data.readers.tabular.schemas import ONE_TEXT

    tagger = options.open(model, zoo.Tags)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        return (Result(entities, (), entities) for entities in tagger.tag(lines))

    options.run(predict, ONE_TEXT, input_fields(tagger), json=True)


def search(
    model: Model,
    /,
    corpus: list[PathFlag],
    top: int = 10,
    rerank: str | None = None,
    json: bool = False,
    corpus_fields: tuple[str, ...] = (),
    prompts: tuple[str, str] | None = None,
    options: LineFlags = _DEFAULTS,
) -> None:
    """Find the documents that best match each line of the input.

    Args:
        corpus: A file with a document on each line, a table, a folder of files, or a folder in BEIR's layout.
        top: How many documents to give for each query.
        rerank: A cross-encoder, which puts the best 50 in a new order.
        json: Print a JSON list for each query, with each document's id, score and text.
        corpus_fields: The corpus's columns: the text, and then the id.
        prompts: Texts to put before each query and each document. By default the model's own.
    """
    from ...data.readers.tabular.schemas import SEARCHES
    from ...zoo.retrieval.index import check_search
    from ...zoo.retrieval.searcher import as_searcher

    searcher = as_searcher(options.open(model, zoo.Embeds))
    reranker = options.open(rerank, zoo.Classifies) if rerank else None
    check_search(top, reranker)
    index = searcher.index(as_paths(corpus), prompts=prompts, encoding=options.encoding, fields=corpus_fields)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        for number, hits in enumerate(index.search(lines, top, reranker), done + 1):
            if json or options.out:
                yield Result(hits, (), hits)
                continue
            for hit in hits:
                yield Result(hit, [str(number), hit["id"], f"{hit['score']:.4f}", hit["text"]], hit)

    options.run(predict, SEARCHES, (), json, quotes=corpus)


def fill(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print the word for each [MASK] in each line of the input.

    Args:
        json: Print a JSON list for each line, with the five likeliest words for each mask.
    """
    from ...data.readers.tabular.schemas import ONE_TEXT

    filler = options.open(model, zoo.FillsMasks)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        for masks in filler.guesses(lines):
            record, best = [[guess._asdict() for guess in guesses] for guesses in masks], [each[0] for each in masks]
            words, sure = [guess.word for guess in best], math.prod(guess.probability for guess in best)
            yield Result(record, words, " ".join(words), round(sure, 4) if best else None)

    options.run(predict, ONE_TEXT, input_fields(filler), json, probability=True)


def answer(model: Model, /, json: bool = False, options: LineFlags = _DEFAULTS) -> None:
    """Print the span that answers each line of the input: a question, a tab and a context.

    Args:
        json: Print a JSON object for each line, with the span's position and score.
    """
    from ...data.readers.tabular.schemas import TWO_TEXTS

    reader = options.open(model, zoo.Answers)

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        return (Result(span._asdict(), [span.text], span.text) for span in reader.spans(lines))

    options.run(predict, TWO_TEXTS, input_fields(reader), json)


def embed(
    model: Model,
    /,
    out: Path,
    overwrite: bool = False,
    prompt: str | None = None,
    options: InputFlags = _INPUT_DEFAULTS,
) -> None:
    """Write one vector for each line of the input, as a NumPy array.

    Args:
        out: The .npy file to write.
        overwrite: Replace the file if it exists.
        prompt: A text to put before each line, or the name of one of the model's, such as query.
    """
    import numpy as np

    from ...data.io.privacy import as_private_as
    from ...data.io.progress import with_progress
    from ...data.readers.tabular.schemas import ONE_TEXT
    from ...data.tallies import tallies_summed
    from ...zoo.retrieval.searcher import as_searcher

    prepare_output(out, overwrite)
    encoder = options.open(model, zoo.Embeds)
    vectors_of = encoder.embed if prompt is None else partial(as_searcher(encoder).embed_after, prompt)
    lines = [line for block in options.blocks(ONE_TEXT, input_fields(encoder)) for line in block]
    with tallies_summed():
        vectors = np.concatenate(
            [*map(vectors_of, with_progress(lines, len(lines), "lines", 4096))] or [vectors_of([])]
        )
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
    json: bool = False,
    options: LineFlags = _DEFAULTS,
) -> None:
    """Print the nearest words or documents, or complete an analogy.

    Args:
        words: Words, or documents' ids, to add up. With none, each input line is a query: words, or a new document.
        negative: Words to subtract, as in `king woman --negative man`.
        topn: How many to print.
        json: Print JSON.
    """
    vectors = options.open(model, zoo.FindsNeighbours)
    if words and options.out:
        raise UserError("--out is for queries in --input or on standard input")
    if words:
        for word, cosine in vectors.most_similar(words, negative, topn):
            print_result(json, {"word": word, "similarity": cosine}, word, f"{cosine:.4f}")
        return
    from ...data.readers.tabular.schemas import SEARCHES

    def predict(lines: list[str], done: int) -> Iterator[Result]:
        for found in vectors.nearest_to_lines(lines, negative, topn):
            nearest = [word for word, _ in found]
            yield Result([{"word": word, "similarity": cosine} for word, cosine in found], nearest, nearest)

    options.run(predict, SEARCHES, (), json)
