"""Each task's `prepare`, under the name that its recipes have in `task`."""

from collections.abc import Callable

from ..engine.job import Job
from . import (
    captioning,
    classification,
    embedding,
    language_modelling,
    masked_lm,
    question_answering,
    seq2seq,
    skip_thought,
    tagging,
    text_cnn,
    translation,
)
from .vectors import documents, sentences, subwords, words

type Prepare = Callable[..., Job]
"""`(recipe, data, valid, resumed) -> job`."""

TASKS: dict[str, Prepare] = {
    "word_vectors": words.prepare,
    "subword_vectors": subwords.prepare,
    "document_vectors": documents.prepare,
    "sentence_vectors": sentences.prepare,
    "skip_thought": skip_thought.prepare,
    "translation": translation.prepare,
    "seq2seq": seq2seq.prepare,
    "language_modelling": language_modelling.prepare,
    "captioning": captioning.prepare,
    "text_cnn": text_cnn.prepare,
    "masked_lm": masked_lm.prepare,
    "classification": classification.prepare,
    "tagging": tagging.prepare,
    "embedding": embedding.prepare,
    "question_answering": question_answering.prepare,
}
