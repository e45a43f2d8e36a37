"""Toy data for each task, and what the conformance tests need to know of it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from toys import (
    capital_questions,
    coloured_corners,
    labelled_lines,
    reversal_pairs,
    tagged_names,
    topic_documents,
    topic_lines,
)

from lexax import train, zoo
from lexax.train.recipes.settings import flatten, override
from lexax.train.tasks import registry


def pad_rows_and_columns(batch):
    return {name: np.pad(array, ((0, 3), (0, 8))) for name, array in batch.items()}


def pad_rows(batch):
    return {name: np.concatenate([array, 0 * array[:1]]) for name, array in batch.items()}


def pad_blocks(batch):
    def pad(name, array):
        # As in real batches, empty blocks have noise words like any others.
        fill = {"mode": "wrap"} if name == "noise" else {"constant_values": -1 if name == "lines" else 0}
        return np.pad(array, ((0, 1), (0, array.shape[1]), (0, 0)), **fill)

    return batch | {"blocks": {name: pad(name, array) for name, array in batch["blocks"].items()}}


class Task(NamedTuple):
    data: list
    pad: Callable
    overfitted: float
    """A loss that only a model that has learned its batch gets under."""
    inert: tuple = ()
    """Parameters that the loss does not depend on. Adam moves them by the rounding in their gradients."""


# For windows, knowing the words' frequencies alone scores 2.7, and knowing each word's topic 1.55.
WINDOWS = Task(topic_lines(400), pad_blocks, 1.7)
TASKS = {
    "translation": Task(reversal_pairs(400), pad_rows_and_columns, 0.05),
    "seq2seq": Task(reversal_pairs(400), pad_rows_and_columns, 0.05),
    # Windows that start with the same token cannot be told apart at first.
    "language_modelling": Task(topic_lines(400), pad_rows, 0.1),
    "masked_lm": Task(topic_lines(400), pad_rows, 0.05),
    "classification": Task(labelled_lines(400), pad_rows_and_columns, 0.05),
    "tagging": Task(tagged_names(400), pad_rows_and_columns, 0.05),
    "embedding": Task(reversal_pairs(400), pad_rows, 0.05),
    "text_cnn": Task(labelled_lines(400), pad_rows_and_columns, 0.05),
    "captioning": Task(coloured_corners(100), pad_rows, 0.05),
    "question_answering": Task(
        capital_questions(400), pad_rows_and_columns, 0.05, ("spans/bias", "layers_1/feed_forward_norm/bias")
    ),
    "skip_thought": Task(topic_documents(40), pad_rows_and_columns, 0.05),
    "word_vectors": WINDOWS,
    "subword_vectors": WINDOWS,
    "document_vectors": WINDOWS,
    # Its loss is what the common direction leaves, and the starting vectors below are mostly common direction.
    "sentence_vectors": Task(topic_lines(400), lambda means: np.pad(means, ((0, 5), (0, 0))), 0.1),
}


def with_settings(recipe, settings):
    known = flatten(dataclasses.asdict(recipe))
    if isinstance(recipe, train.GPT2Recipe):
        settings = settings | {"vocab.kind": "bpe"}
    return override(recipe, {name: value for name, value in settings.items() if name in known})


def job_of(recipe):
    return registry.TASKS[recipe.task](recipe, TASKS[recipe.task].data, None, None)


def save_starting_vectors(path):
    words = sorted(set(" ".join(topic_lines(400)).split()))
    zoo.WordVectors(words, np.random.default_rng(0).normal(2, 1, (len(words), 32)).astype("f")).save(path)
    return path
