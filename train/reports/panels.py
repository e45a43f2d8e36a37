"""What the report shows for each kind of model. A new kind registers a function here, and adds its template."""

from functools import singledispatch
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...zoo.configs import Search
from ...zoo.language_model import LanguageModel
from ...zoo.translator import Translator
from ...zoo.vectors.documents import DocumentVectors
from ...zoo.vectors.sentences import SentenceVectors
from ...zoo.vectors.thoughts import ThoughtVectors
from ...zoo.vectors.words import WordVectors
from . import figures

_POINTS, _HEAT_MAPS, _LONGEST_MAPPED = 1500, 3, 60

Samples = list[list[str]]
"""The run's samples.json: (source, target) or (id, text)."""


class Panel(NamedTuple):
    title: str
    template: str
    content: dict[str, Any]


@singledispatch
def panels(model: object, samples: Samples) -> list[Panel]:
    return []


@panels.register
def _words(model: WordVectors, samples: Samples) -> list[Panel]:
    return _map("most frequent words", model.index_to_key[:_POINTS], model.vectors[:_POINTS])


@panels.register
def _documents(model: DocumentVectors, samples: Samples) -> list[Panel]:
    return _map("documents", [f"{name}: {text}" for name, text in samples], model[[name for name, _ in samples]])


@panels.register
def _sentences(model: SentenceVectors | ThoughtVectors, samples: Samples) -> list[Panel]:
    sentences = [text for _, text in samples]
    return _map("sentences", sentences, model.embed(sentences))


@panels.register
def _continuations(model: LanguageModel, samples: Samples) -> list[Panel]:
    outputs = model.search([prompt for prompt, _ in samples], Search(top_p=0.9, max_new_tokens=60))
    rows = [(prompt, found[0].text, rest) for (prompt, rest), found in zip(samples, outputs, strict=True)]
    return [Panel("Sampled continuations", "table.html", {"header": ["Prompt", "Sample", "In the text"], "rows": rows})]


@panels.register
def _translations(model: Translator, samples: Samples) -> list[Panel]:
    outputs = model.generate([source for source, _ in samples])
    rows = [(source, output, target) for (source, target), output in zip(samples, outputs, strict=True)]
    table = Panel("Sample outputs", "table.html", {"header": ["Source", "Output", "Reference"], "rows": rows})
    if not model.module.config.attends:
        return [table]
    alignments = (model.align(source, output) for source, output, _ in rows)
    short = (each for each in alignments if max(each.weights.shape[2:]) <= _LONGEST_MAPPED)
    maps = [figures.as_svg(figures.attention_map(each)) for each in islice(short, _HEAT_MAPS)]
    return [table, Panel("Attention to the source", "figures.html", {"figures": maps})]


def _map(what: str, labels: list[str], vectors: np.ndarray) -> list[Panel]:
    shown = np.flatnonzero(vectors.any(1))
    if len(shown) < 3:
        return []
    content = {"labels": [labels[i] for i in shown], "figure": figures.as_svg(figures.scatter(vectors[shown]))}
    return [Panel(f"Map of {len(shown):,} {what}", "map.html", content)]
