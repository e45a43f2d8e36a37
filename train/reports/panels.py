"""What the report shows for a model: panels for its ability, or richer ones that its class registers."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ...data.readers.label_sets import LabelSet
from ...data.readers.tagging.schemes import Span
from ...data.readers.tagging.tagged import Tagged
from ...data.types import Json
from ...zoo.abilities import Answers, Classifies, Embeds, FillsMasks, Generates, Inspects, Tags, TextOrPair
from ...zoo.configs.search import Search
from ...zoo.pipelines.classification import thresholds_of
from ...zoo.pipelines.generation.captioner import Captioner
from ...zoo.pipelines.generation.language_model import GPT2Translator, LanguageModel
from ...zoo.pipelines.generation.llama import LlamaAssistant
from ...zoo.pipelines.generation.translator import Translator
from ...zoo.pipelines.phrase_classifier import PhraseClassifier
from ...zoo.vectors.documents import DocumentVectors
from ...zoo.vectors.words import WordVectors
from ..metrics.calibration import reliability
from ..metrics.label_scores import full_label_scores, match_labels, span_scores
from ..recipes.settings import format_value
from ..tasks.parts.predictions import are_right, classify_examples, with_confidence
from ..tasks.tagging import found_spans
from . import figures

_POINTS, _HEAT_MAPS, _LONGEST_MAPPED, _ROWS, _MAX_CLASSES_DRAWN = 1500, 3, 60, 12, 60

Samples = list[list[str]]
"""The run's samples.json: (source, target), (id, text), or a JPEG in base64 with its captions."""


class Panel(NamedTuple):
    title: str
    template: str
    content: Mapping[str, object]


@singledispatch
def panels(model: object, samples: Samples) -> list[Panel]:
    if isinstance(model, Classifies | Answers):
        return _predictions(model, samples[:: len(samples) // _ROWS + 1]) + _mistakes(model, samples)
    if isinstance(model, Tags):
        return _tagged(model, samples)
    if isinstance(model, FillsMasks):
        return _masked_words(model, samples)
    if isinstance(model, Generates):
        return _generated(model, samples)
    if isinstance(model, Embeds):
        sentences = [sample[-1] for sample in samples]
        return _map("sentences", sentences, model.embed(sentences))
    return []


@panels.register
def _words(model: WordVectors, samples: Samples) -> list[Panel]:
    return _map("most frequent words", model.index_to_key[:_POINTS], model.vectors[:_POINTS])


@panels.register
def _documents(model: DocumentVectors, samples: Samples) -> list[Panel]:
    return _map("documents", [f"{name}: {text}" for name, text in samples], model[[name for name, _ in samples]])


@panels.register
def _continuations(model: LanguageModel, samples: Samples) -> list[Panel]:
    outputs = model.decode([prompt for prompt, _ in samples], Search(top_p=0.9, max_new_tokens=60))
    rows = [(prompt, found[0].text, rest) for (prompt, rest), found in zip(samples, outputs, strict=True)]
    table = _table("Sampled continuations", ["Prompt", "Sample", "In the text"], rows)
    return [table, *_attention_heads(model, [" ".join(sample) for sample in samples])]


def _masked_words(model: FillsMasks, samples: Samples) -> list[Panel]:
    lines = [(f"{prompt} [MASK] {rest.partition(' ')[2]}", rest.partition(" ")[0]) for prompt, rest in samples]
    guesses = (", ".join(guess.word for guess in masks[0]) for masks in model.guesses([line for line, _ in lines]))
    rows = [(line, guessed, word) for (line, word), guessed in zip(lines, guesses, strict=True)]
    table = _table("Masked words", ["Text", "Likeliest", "In the text"], rows)
    return [table, *_attention_heads(model, [" ".join(sample) for sample in samples])]


def _predictions(model: Classifies | Answers, samples: Samples) -> list[Panel]:
    inputs = [sample[:-1] for sample in samples]
    outputs = classify_examples(model, samples) if isinstance(model, Classifies) else model.answer(inputs)
    rows = [
        (" ¶ ".join(each[:-1]), format_value(output), each[-1]) for each, output in zip(samples, outputs, strict=True)
    ]
    return [_table("Sample outputs", ["Input", "Output", "Reference"], rows), *_attention_heads(model, inputs)]


def _mistakes(model: object, samples: Samples) -> list[Panel]:
    """Scores on the samples, how far the probabilities can be trusted, and where the model was surest and wrong."""
    if not (isinstance(model, Classifies) and model.labels and samples):
        return []
    given = [sample[-1] if thresholds_of(model) is None else LabelSet(sample[-1]) for sample in samples]
    truth, (predicted, likeliest, confidence) = (
        match_labels(model.labels, given, "the samples"),
        with_confidence(model, samples),
    )
    right, scores = are_right(likeliest, truth), full_label_scores(model.labels, predicted, truth)
    bins = reliability(confidence, right)["reliability"]
    shown = class_panels(f"the run's {len(samples):,} samples", scores["per_class"], scores.get("confusion"), bins)
    wrong = [index for index in np.argsort(-confidence) if not right[index]][:_ROWS]
    rows = [(" ¶ ".join(samples[i][:-1]), likeliest[i], f"{confidence[i]:.1%}", truth[i]) for i in wrong]
    return [*shown, _table("The most confident mistakes", ["Input", "Output", "Probability", "Reference"], rows)]


def _tagged(model: Tags, samples: Samples) -> list[Panel]:
    examples = [
        Tagged(text, [Span(*span) for span in spans], words)
        for text, spans, words in (json.loads(each) for (each,) in samples)
    ]
    found = found_spans(model, examples)

    def pieces(text: str, spans: list[Span]) -> list[tuple[str, str]]:
        """All of the text, in parts that each have a label or none."""
        ends = [0, *(span.end for span in spans)]
        parts = (
            ((text[end : span.start], ""), (text[span.start : span.end], span.label))
            for end, span in zip(ends, spans, strict=False)
        )
        return [*chain.from_iterable(parts), (text[ends[-1] :], "")]

    rows = [
        (pieces(each.text, spans), pieces(each.text, each.spans)) for each, spans in zip(examples, found, strict=True)
    ]
    scores = span_scores(found, [each.spans for each in examples])
    text = Panel("Tagged text", "tagged.html", {"rows": rows[:: len(rows) // (2 * _ROWS) + 1]})
    return [text, *class_panels(f"the run's {len(samples):,} samples", scores["per_class"])]


@panels.register(GPT2Translator)
@panels.register(LlamaAssistant)
@panels.register(Translator)
def _generated(model: Generates, samples: Samples) -> list[Panel]:
    outputs = model.generate(sources := [source for source, _ in samples])
    rows = [(source, output, target) for (source, target), output in zip(samples, outputs, strict=True)]
    table = _table("Sample outputs", ["Source", "Output", "Reference"], rows)
    if not isinstance(model, Translator):
        return [table, *_attention_heads(model, sources)]
    if not model.module.config.attends:
        return [table]
    short = (each for each in map(model.align, sources, outputs) if max(each.weights.shape[2:]) <= _LONGEST_MAPPED)
    return [table, figure_panel("Attention to the source", map(figures.attention_map, islice(short, _HEAT_MAPS)))]


@panels.register
def _phrases(model: PhraseClassifier, samples: Samples) -> list[Panel]:
    if not samples:
        return []
    shown = _predictions(model, samples[:: len(samples) // _ROWS + 1]) + _mistakes(model, samples)
    texts = [text for text, _ in samples]
    rows = []
    for number, (height, weights, phrases) in enumerate(model.filters(texts), 1):
        # Only differences between logits matter.
        effect = weights - weights.mean() if model.labels else np.append(-weights, weights)
        favoured = (model.labels or ("lower", "higher"))[int(effect.argmax())]
        if phrases:
            rows.append((effect.max() * phrases[0][1], number, height, favoured, *(phrase for phrase, _ in phrases)))
    header = ["Filter", "Height", "Favours", "Phrases, strongest first"]
    table = _table("The phrases that most excite each filter", header, [row[1:] for row in sorted(rows, reverse=True)])
    return [*shown, table]


@panels.register
def _captions(model: Captioner, samples: Samples) -> list[Panel]:
    images = [base64.b64decode(sample[0]) for sample in samples]
    rows = [
        {
            "image": base64.b64encode(image).decode(),
            "caption": caption,
            "references": sample[1:],
            "attention": figures.overlays(model.align(image, caption)) if model.module.config.attends else [],
        }
        for sample, image, caption in zip(samples, images, model.generate(images), strict=True)
    ]
    title = "Captions, and where the model looked for each word" if model.module.config.attends else "Captions"
    return [Panel(title, "captions.html", {"rows": rows})]


def class_panels(
    data: str,
    per_class: dict[str, dict[str, Json]],
    confusion: dict[str, dict[str, int]] | None = None,
    bins: dict[str, list[float]] | None = None,
) -> list[Panel]:
    rows = [(label, *map(format_value, scores.values())) for label, scores in per_class.items()]
    shown = [_table(f"Scores of each class: {data}", ["Class", "Precision", "Recall", "F1", "Examples"], rows)]
    if confusion:
        largest = sorted(per_class, key=lambda label: -per_class[label]["examples"])[:_MAX_CLASSES_DRAWN]
        figure = figures.confusion_matrix({label: confusion[label] for label in sorted(largest)})
        which = f", the {len(largest)} largest classes" if len(largest) < len(per_class) else ""
        shown.append(figure_panel(f"Confusion matrix: {data}{which}", [figure]))
    return shown + ([figure_panel(f"Reliability: {data}", [figures.reliability(**bins)])] if bins else [])


def figure_panel(title: str, plots: Iterable[Figure]) -> Panel:
    return Panel(title, "figures.html", {"figures": list(map(figures.as_svg, plots))})


def _table(title: str, header: list[str], rows: Sequence[Sequence[object]]) -> Panel:
    return Panel(title, "table.html", {"header": header, "rows": rows})


def _attention_heads(model: object, inputs: Sequence[TextOrPair]) -> list[Panel]:
    """Every head's attention, for the shortest input."""
    if not inputs or not isinstance(model, Inspects):
        return []
    figure = figures.head_maps(model.inspect(min(inputs, key=lambda texts: len("".join(texts)))))
    return [figure_panel("Attention of each head", [figure])]


def _map(what: str, labels: list[str], vectors: np.ndarray) -> list[Panel]:
    shown = np.flatnonzero(vectors.any(1))
    if len(shown) < 3:
        return []
    content = {"labels": [labels[i] for i in shown], "figure": figures.as_svg(figures.scatter(vectors[shown]))}
    return [Panel(f"Map of {len(shown):,} {what}", "map.html", content)]
