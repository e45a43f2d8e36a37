"""`evaluate`: a trained model and test data in, its task's metrics out."""

import contextlib
import copy
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Literal

import numpy as np

from ...data.batching.streams import strided
from ...data.errors import UserError
from ...data.examples.masking import MaskedBatches
from ...data.examples.token_stream import encode_stream
from ...data.io.cache import temporary_entries
from ...data.readers.captions import read_captioned
from ...data.readers.corpus import Corpus, read_lines_or_documents
from ...data.readers.pairs import read_examples
from ...data.readers.questions import read_questions
from ...data.readers.ratings import Analogy, read_ratings
from ...data.readers.splits import take_split
from ...data.readers.tabular.columns import SavedFields
from ...data.tokenizers.learned import UNKNOWN, Tokenizer
from ...zoo.loading import load
from ...zoo.pipelines.classification import BaseClassifier
from ...zoo.pipelines.encoders.filler import Filler
from ...zoo.pipelines.encoders.reader import Reader
from ...zoo.pipelines.generation.captioner import Captioner
from ...zoo.pipelines.generation.generator import Generator, as_search
from ...zoo.pipelines.generation.language_model import GPT2Translator, LanguageModel
from ...zoo.pipelines.generation.translator import Translator
from ...zoo.vectors.words import WordVectors
from ..distributed import meshes
from ..engine import runtime
from ..engine.dense import evaluation_tokens, mean_loss
from ..metrics import text_scores, vector_scores
from ..metrics.label_scores import full_label_scores
from ..tasks.labels import read_split, true_labels
from ..tasks.language_modelling import next_token_loss
from ..tasks.masked_lm import masked_scorer
from ..tasks.prompted import encode_prompted, target_loss
from ..tasks.question_answering import score_reader
from ..tasks.translation import one_epoch, pairs_for, translation_loss

log = logging.getLogger("lexax")


@dataclass(frozen=True)
class _Options:
    encoding: str
    fields: Sequence[str]
    bleu_tokenizer: str | None
    stride: int | None
    search: dict[str, Any]


@temporary_entries()
def evaluate(
    model: Any,
    data: Any,
    *,
    encoding: str = "utf-8",
    fields: Sequence[str] = (),
    bleu_tokenizer: str | None = None,
    stride: int | None = None,
    probe: Literal["classification", "relatedness"] | None = None,
    train: Any = None,
    mesh: str | None = None,
    **search: Any,
) -> dict[str, Any]:
    """Score a model, or what `zoo.load` opens as one. The keywords are the flags of `lexax eval`.

    A translator takes sources with their references, and the keywords of `generate`. A language model takes text.
    Vectors take one file of analogies or of rated pairs, or with `probe` labelled texts or rated pairs to learn from.
    BERT takes what its head was trained on.
    """
    runtime.set_up()
    as_search(search)
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if mesh:
        model = meshes.shard(copy.copy(model), mesh)
    if probe is None:
        if train is not None:
            raise UserError("--train is for a probe; add --probe classification or --probe relatedness")
        if isinstance(model, BaseClassifier | Reader | Generator | Filler):
            data, fields = take_split(data, "test"), fields or SavedFields(getattr(model, "fields", ()))
        return _score(model, data, _Options(encoding, fields, bleu_tokenizer, stride, search))
    if not hasattr(model, "embed"):
        raise UserError(f"a probe needs sentence vectors, which a {type(model).__name__} does not give")
    from . import probes  # scikit-learn is slow to import.

    return probes.probe(model, probe, data, train, encoding, fields)


@singledispatch
def _score(model: Any, path: Any, options: _Options) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise UserError("vectors are scored on one file at a time; give its path")
    fields = () if isinstance(options.fields, SavedFields) else options.fields
    items: Any = read_ratings(path, options.encoding, fields)
    words = getattr(model, "words", model)
    if isinstance(items[0], Analogy):
        if not isinstance(words, WordVectors):
            raise UserError(f"analogies need word vectors, which a {type(model).__name__} does not have")
        return vector_scores.analogy_scores(words, items)
    sentences = sum(" " in pair.first or " " in pair.second for pair in items) > len(items) / 2
    if sentences or not isinstance(words, WordVectors):
        return vector_scores.sentence_pair_scores(model, items)
    return vector_scores.word_pair_scores(words, items)


@_score.register
def _translations(model: Translator | GPT2Translator, data: Any, options: _Options) -> dict[str, Any]:
    examples, module = read_examples(data, options.encoding, options.fields), model.module
    examples = examples._replace(items=list(examples.items))
    if isinstance(model, Translator):
        pairs = pairs_for(module, model.tokenizer, examples.as_pairs(), "the perplexity")
        loss = mean_loss(module, translation_loss)({"params": model.params}, one_epoch(module, pairs, pairs.usable))
    else:
        joined = encode_prompted(examples.as_pairs(), model.tokenizer, module.config.context, "the perplexity")
        batches = joined.batches(evaluation_tokens(module.vocab_size), joined.usable).epoch()
        loss = mean_loss(module, target_loss)({"params": model.params}, batches)

    sources, references = zip(*examples.items, strict=True)
    outputs = model.generate(sources, **options.search)
    words = model.tokenizer.lowercases, _bleu_tokenizer(references, options)
    return {
        **text_scores.overlap_scores(outputs, references, *words),
        **text_scores.rouge_scores(outputs, references),
        "bleu_by_length": text_scores.bleu_by_length(sources, outputs, references, *words),
        "perplexity": math.exp(loss),
        "examples": len(outputs),
    }


@_score.register
def _captions(model: Captioner, data: Any, options: _Options) -> dict[str, Any]:
    captioned = read_captioned(data, options.encoding, options.fields, "test")
    images, references = zip(*captioned.references().items(), strict=True)
    outputs = model.generate([captioned.store[image] for image in images], **options.search)
    scores = text_scores.overlap_scores(
        outputs, references, model.tokenizer.lowercases, _bleu_tokenizer(references, options)
    )
    return scores | text_scores.rouge_scores(outputs, references) | {"examples": len(outputs)}


@_score.register
def _perplexity(model: LanguageModel, data: Any, options: _Options) -> dict[str, Any]:
    running, window = read_lines_or_documents(data, options.encoding, options.fields), model.module.config.window
    stride = -(-window // 2) if options.stride is None else options.stride
    if not 0 < stride <= window:
        raise UserError(f"--stride must be from 1 to the model's window of {window} tokens, not {stride}")
    stream = _stream(running, model)
    batches = strided(stream, window, stride, evaluation_tokens(model.module.vocab_size))
    loss, tokens = mean_loss(model.module, next_token_loss)({"params": model.params}, batches), len(stream) - 1
    words = sum(len(line.split()) + 1 for line in running.text)
    figures = {"perplexity": math.exp(loss), "loss": loss, "word_perplexity": math.exp(min(loss * tokens / words, 700))}
    unknown = np.count_nonzero(stream == UNKNOWN) if isinstance(model.tokenizer, Tokenizer) else 0
    return figures | {"tokens": tokens} | ({"unknown": float(unknown / tokens)} if unknown else {})


@_score.register
def _masked_words(model: Filler, data: Any, options: _Options) -> dict[str, Any]:
    if isinstance(data, str | os.PathLike) and os.path.isfile(data):
        with contextlib.suppress(UserError):  # Whatever is not a file of rated pairs is text.
            return _score.dispatch(object)(model, data, options)
    stream = _stream(read_lines_or_documents(data, options.encoding, options.fields), model)
    batches = MaskedBatches(stream, model.tokenizer, model.module.config.max_length, 2048)
    figures = masked_scorer(model.module)(model.params, batches)
    return figures | {"perplexity": math.exp(figures["loss"])}


@_score.register
def _labels(model: BaseClassifier, data: Any, options: _Options) -> dict[str, Any]:
    labelled = read_split(data, "dev", options.encoding, options.fields)
    truth = true_labels(model.labels, labelled, model.numbered)
    predicted = model.classify(zip(*labelled.parts, strict=True))
    return full_label_scores(model.labels, predicted, truth)


@_score.register
def _answers(model: Reader, data: Any, options: _Options) -> dict[str, Any]:
    questions = read_questions(data, options.encoding, options.fields)
    return score_reader(model, questions) | {"examples": len(questions)}


def _bleu_tokenizer(references: text_scores.References, options: _Options) -> str:
    chosen = options.bleu_tokenizer or text_scores.bleu_tokenizer_for(references)
    if chosen not in (options.bleu_tokenizer, "13a"):
        log.info(f"Taking --bleu-tokenizer {chosen}, since the references are in a script that has no spaces")
    return chosen


def _stream(running: Corpus, model: Any) -> np.ndarray:
    if len(stream := encode_stream(running, model.tokenizer)) < 2:
        raise UserError(f"{running.text.name} has too little text to score")
    return stream
