"""`evaluate`: a trained model and test data in, its task's metrics out."""

import contextlib
import copy
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import Literal, Unpack

import numpy as np

from ...data.batching.streams import strided
from ...data.errors import UserError
from ...data.examples.conversations import encode_conversations
from ...data.examples.masking import MaskedBatches
from ...data.examples.token_stream import encode_stream
from ...data.io.cache import temporary_entries
from ...data.readers.captions import read_captioned
from ...data.readers.conversations import kind_of, read_conversations
from ...data.readers.corpus import Corpus, read_lines_or_documents
from ...data.readers.pairs import read_examples
from ...data.readers.questions import read_questions
from ...data.readers.ratings import Analogy, RatedPair, read_ratings
from ...data.readers.retrieval.beir import is_beir, read_judged
from ...data.readers.retrieval.matches import Kind, read_matches
from ...data.readers.sources import as_paths
from ...data.readers.splits import take_split
from ...data.readers.tabular.columns import SavedFields
from ...data.readers.tagging.tagged import read_tagged
from ...data.tokenizers.learned import UNKNOWN, Tokenizer
from ...data.types import Json, PathLike, Source
from ...zoo.abilities import Answers, Classifies, Embeds, FillsMasks, Generates, Pipeline, Tags
from ...zoo.configs.search import SearchOptions
from ...zoo.loading import load
from ...zoo.pipelines.classification import BaseClassifier, thresholds_of
from ...zoo.pipelines.encoders.encoder import Encoder
from ...zoo.pipelines.encoders.filler import Filler
from ...zoo.pipelines.generation.captioner import Captioner
from ...zoo.pipelines.generation.generator import as_search
from ...zoo.pipelines.generation.language_model import GPT2Translator, LanguageModel
from ...zoo.pipelines.generation.llama import LlamaAssistant, LlamaModel
from ...zoo.pipelines.generation.translator import Translator
from ...zoo.pipelines.network import TextNetwork
from ...zoo.retrieval.searcher import as_searcher
from ...zoo.vectors.documents import DocumentVectors
from ...zoo.vectors.sentences import SentenceVectors
from ...zoo.vectors.words import WordVectors
from ..distributed import meshes
from ..engine import runtime
from ..engine.dense import evaluation_tokens, mean_loss, mean_metrics
from ..metrics import text_scores, vector_scores
from ..metrics.calibration import reliability
from ..metrics.label_scores import full_label_scores
from ..metrics.search_scores import match_scores, search_scores
from ..recipes.llama import DEFAULT_LENGTH
from ..tasks.language_modelling import next_token_loss
from ..tasks.masked_lm import masked_metrics
from ..tasks.parts.labels import as_labelled, true_labels
from ..tasks.parts.predictions import are_right, classify_examples, with_confidence
from ..tasks.parts.validation import evaluation_batches
from ..tasks.prompted import encode_prompted, target_loss
from ..tasks.question_answering import score_reader
from ..tasks.replies import reply_loss
from ..tasks.tagging import score_tagger
from ..tasks.translation import pair_batches, pairs_for, translation_loss

log = logging.getLogger("lexax")

_MATCHES: dict[str | None, Kind] = {"neighbours": "labels", "retrieval": "pairs"}


@dataclass(frozen=True)
class _Options:
    encoding: str
    fields: Sequence[str]
    bleu_tokenizer: str | None
    stride: int | None
    search: SearchOptions


@temporary_entries()
def evaluate(
    model: Pipeline | PathLike,
    data: Source,
    *,
    encoding: str = "utf-8",
    fields: Sequence[str] = (),
    bleu_tokenizer: str | None = None,
    stride: int | None = None,
    probe: Literal["classification", "relatedness", "neighbours", "retrieval"] | None = None,
    train: Source | None = None,
    mesh: str | None = None,
    **search: Unpack[SearchOptions],
) -> dict[str, Json]:
    """Score a model, or what `zoo.load` opens as one. The keywords are the flags of `lexax eval`.

    A translator takes sources with their references, and the keywords of `generate`. A language model takes text.
    Vectors take one file of analogies or of rated pairs, or with `probe` labelled texts or rated pairs to learn from.
    Any model that embeds takes a folder in BEIR's layout. BERT takes what its head was trained on.
    """
    runtime.set_up()
    as_search(search)
    if isinstance(model, str | os.PathLike):
        model = load(model, mesh=mesh)
    elif mesh:
        model = meshes.shard(copy.copy(model), mesh)
    if isinstance(model, Embeds) and is_beir(data):
        judged = read_judged(data, ("test", "dev"), encoding)
        return search_scores(as_searcher(model).index(data, encoding=encoding), judged) | {"queries": len(judged)}
    learned = model.learned if isinstance(model, Encoder) else None
    if isinstance(model, Embeds) and (probe in _MATCHES or (probe is None and learned in _MATCHES.values())):
        return _matches(model, _MATCHES.get(probe, learned), data, train, encoding, fields)
    if probe is None:
        if train is not None:
            raise UserError("--train is for a probe; add --probe classification or --probe relatedness")
        saved = SavedFields(model.fields if isinstance(model, Pipeline) else ())
        if isinstance(model, Classifies | Tags | Answers | Generates | FillsMasks):
            data, fields = take_split(data, "test"), fields or saved
        return _score(model, data, _Options(encoding, fields, bleu_tokenizer, stride, search))
    if not isinstance(model, Embeds):
        raise UserError(f"a probe needs sentence vectors, which a {type(model).__name__} does not give")
    from . import probes  # scikit-learn is slow to import.

    return probes.probe(model, probe, data, train, encoding, fields)


def _matches(
    model: Embeds, kind: Kind | None, data: Source, train: Source | None, encoding: str, fields: Sequence[str]
) -> dict[str, Json]:
    fields = fields or SavedFields(model.fields if isinstance(model, Pipeline) else ())
    if train is not None and kind != "labels":
        raise UserError("--train is for labelled text, whose nearest neighbours it holds")
    tested = read_matches(take_split(data, "test"), kind, encoding, fields)
    known = None if train is None else read_matches(take_split(train, "train"), kind, encoding, fields)
    return match_scores(model, tested, known) | {"examples": len(tested.texts)}


@singledispatch
def _score(model: object, data: Source, options: _Options) -> dict[str, Json]:
    """A model is scored by its ability, unless its class registers a scorer that knows more."""
    if isinstance(model, Classifies):
        labelled = as_labelled(data, options.encoding, options.fields, thresholds_of(model) is not None)
        truth = true_labels(model.labels, labelled, isinstance(model, BaseClassifier) and model.numbered)
        examples = zip(*labelled.parts, labelled.labels, strict=True)
        if not model.labels:
            return full_label_scores(None, classify_examples(model, examples), truth)
        predicted, likeliest, confidence = with_confidence(model, examples)
        return full_label_scores(model.labels, predicted, truth) | reliability(confidence, are_right(likeliest, truth))
    if isinstance(model, Tags):
        tagged = read_tagged(data, options.encoding, options.fields)
        return score_tagger(model, tagged) | {"examples": len(tagged)}
    if isinstance(model, Answers):
        questions = read_questions(data, options.encoding, options.fields)
        return score_reader(model, questions) | {"examples": len(questions)}
    if isinstance(model, Generates):
        sources, references = zip(*read_examples(data, options.encoding, options.fields).items, strict=True)
        return _generated(model, sources, references, options)
    if isinstance(model, Embeds):
        return _vectors(model, data, options)
    raise UserError(f"there is no way to score a {type(model).__name__} model")


def _vectors(model: Embeds, path: Source, options: _Options) -> dict[str, Json]:
    if not isinstance(path, str | os.PathLike):
        raise UserError("vectors are scored on one file at a time; give its path")
    items = read_ratings(path, options.encoding, () if isinstance(options.fields, SavedFields) else options.fields)
    words = model.words if isinstance(model, DocumentVectors | SentenceVectors) else model
    if analogies := [item for item in items if isinstance(item, Analogy)]:
        if not isinstance(words, WordVectors):
            raise UserError(f"analogies need word vectors, which a {type(model).__name__} does not have")
        return vector_scores.analogy_scores(words, analogies)
    pairs = [item for item in items if isinstance(item, RatedPair)]
    sentences = sum(" " in pair.first or " " in pair.second for pair in pairs) > len(pairs) / 2
    if sentences or not isinstance(words, WordVectors):
        return vector_scores.sentence_pair_scores(model, pairs)
    return vector_scores.word_pair_scores(words, pairs)


def _generated(
    model: Generates, sources: Sequence[str | bytes], references: text_scores.References, options: _Options
) -> dict[str, Json]:
    outputs = model.generate(sources, **options.search)
    tokenizer = options.bleu_tokenizer or text_scores.bleu_tokenizer_for(references)
    if tokenizer not in (options.bleu_tokenizer, "13a"):
        log.info(f"Taking --bleu-tokenizer {tokenizer}, since the references are in a script that has no spaces")
    lowercase = isinstance(model, TextNetwork) and model.tokenizer.lowercases
    scores = text_scores.overlap_scores(outputs, references, lowercase, tokenizer)
    scores |= text_scores.rouge_scores(outputs, references)
    if texts := [source for source in sources if isinstance(source, str)]:
        scores["bleu_by_length"] = text_scores.bleu_by_length(texts, outputs, references, lowercase, tokenizer)
        scores = text_scores.with_baseline(scores, text_scores.baseline_scores(texts, references, lowercase, tokenizer))
    return scores | {"examples": len(outputs)}


@_score.register
def _translations(model: Translator | GPT2Translator, data: Source, options: _Options) -> dict[str, Json]:
    examples, module = read_examples(data, options.encoding, options.fields), model.module
    examples = examples._replace(items=list(examples.items))
    if isinstance(model, Translator):
        pairs = pairs_for(module, model.tokenizer, examples.as_pairs(), "the perplexity")
        evaluate = mean_loss(module, partial(translation_loss, special=model.tokenizer.special))
        batches = pair_batches(module, pairs, pairs.usable)
    else:
        joined = encode_prompted(examples.as_pairs(), model.tokenizer, module.config.context, "the perplexity")
        evaluate, batches = mean_loss(module, target_loss), joined.evaluation_batches(module, joined.usable)
    sources, references = zip(*examples.items, strict=True)
    perplexity = math.exp(evaluate({"params": model.params}, batches))
    return _generated(model, sources, references, options) | {"perplexity": perplexity}


@_score.register
def _captions(model: Captioner, data: Source, options: _Options) -> dict[str, Json]:
    captioned = read_captioned(data, options.encoding, options.fields, "test")
    images, references = zip(*captioned.references().items(), strict=True)
    return _generated(model, [captioned.store[image] for image in images], references, options)


@_score.register
def _replies(model: LlamaModel, data: Source, options: _Options) -> dict[str, Json]:
    """Conversations and pairs are scored on their replies. Only pairs have one reference to compare an output with."""
    (kind, data), length = kind_of(data, options.encoding, options.fields), min(model.max_length, DEFAULT_LENGTH)
    if kind == "text" and not (model.pairs and (len(as_paths(data)) > 1 or len(options.fields) > 1)):
        return _perplexity(model, data, options, length)
    overlap = {}
    if kind != "conversations":
        data = [*read_examples(data, options.encoding, options.fields).items]
        sources, references = zip(*data, strict=True)
        overlap = _generated(model.as_kind(LlamaAssistant), sources, references, options)
        kind, options = "pairs", replace(options, fields=())
    text = read_conversations(data, kind, options.encoding, options.fields)
    sequences, usable = encode_conversations(text, model.tokenizer, length, "the perplexity")
    batches = evaluation_batches(model.module, sequences, usable)
    loss = mean_loss(model.module, reply_loss)({"params": model.params}, batches)
    tokens = int(sequences["in_reply"].values.sum())
    return {"perplexity": math.exp(loss), "loss": loss, "tokens": tokens, "examples": len(usable)} | overlap


@_score.register
def _perplexity(model: LanguageModel, data: Source, options: _Options, window: int | None = None) -> dict[str, Json]:
    corpus, window = read_lines_or_documents(data, options.encoding, options.fields), window or model.max_length
    stride = -(-window // 2) if options.stride is None else options.stride
    if not 0 < stride <= window:
        raise UserError(f"--stride must be from 1 to the model's window of {window} tokens, not {stride}")
    stream = _stream(corpus, model)
    batches = strided(stream, window, stride, evaluation_tokens(model.module.vocab_size))
    loss, tokens = mean_loss(model.module, next_token_loss)({"params": model.params}, batches), len(stream) - 1
    words = sum(len(line.split()) + 1 for line in corpus.text)
    scores = {"perplexity": math.exp(loss), "loss": loss, "word_perplexity": math.exp(min(loss * tokens / words, 700))}
    unknown = np.count_nonzero(stream == UNKNOWN) if isinstance(model.tokenizer, Tokenizer) else 0
    return scores | {"tokens": tokens} | ({"unknown": float(unknown / tokens)} if unknown else {})


@_score.register
def _masked_words(model: Filler, data: Source, options: _Options) -> dict[str, Json]:
    if isinstance(data, str | os.PathLike) and os.path.isfile(data):
        with contextlib.suppress(UserError):  # Whatever is not a file of rated pairs is text.
            return _vectors(model, data, options)
    stream = _stream(read_lines_or_documents(data, options.encoding, options.fields), model)
    batches = MaskedBatches(stream, model.tokenizer, model.module.config.max_length, 2048)
    evaluate = mean_metrics(model.module, masked_metrics)
    scores = evaluate({"params": model.params}, map(batches, range(batches.steps_per_epoch)))
    return scores | {"perplexity": math.exp(scores["loss"])}


def _stream(corpus: Corpus, model: TextNetwork) -> np.ndarray:
    if len(stream := encode_stream(corpus, model.tokenizer)) < 2:
        raise UserError(f"{corpus.text.name} has too little text to score")
    return stream
