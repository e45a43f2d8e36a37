"""Word vectors from running text."""

import dataclasses
import json
import logging
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...data.errors import UserError
from ...data.noise import Noise
from ...data.pipeline import map_ahead
from ...data.sources import read_corpus
from ...data.windows import Windows, keep_probabilities
from ...data.words import WordCorpus, encode_words
from ...zoo import architectures, run_folder
from ..job import Batch, Job, State
from ..recipes import SkipGramRecipe
from ..sparse import skipgram_negative_sampling, skipgram_softmax, sparse_step

log = logging.getLogger("lexax")

_CENTRES = 16  # in a block
_EPOCHS, _THRESHOLD = 5, 1e-4
_LARGEST_SOFTMAX = 20_000


def prepare(recipe: SkipGramRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    if valid is not None:
        raise UserError("word vectors take no --valid; score them afterwards with `lexax eval`")
    text = read_corpus(data, recipe.encoding, recipe.fields)
    corpus = encode_words(text, **dataclasses.asdict(recipe.vocab))
    vocab_size, words = len(corpus.words), len(corpus.lines.values)
    log.info(f"{words:,} words in a vocabulary of {vocab_size:,}")
    if np.count_nonzero(corpus.lines.lengths) == words:
        raise UserError(f"no line of {text.name} has two words of the vocabulary; put a sentence or more on each line")
    if recipe.objective == "softmax" and vocab_size > _LARGEST_SOFTMAX:
        raise UserError(f"the softmax takes up to {_LARGEST_SOFTMAX:,} words, not {vocab_size:,}; set --vocab.size")

    # The choices depend on the device, which may change when a run resumes.
    chosen = run_folder.read_config(resumed)["chosen"] if resumed else _choose(recipe, corpus)
    windows = Windows(
        corpus.lines,
        keep_probabilities(corpus.counts, chosen["threshold"], recipe.subsampling),
        window=recipe.window,
        centres=_CENTRES,
        blocks=-(-chosen["batch_words"] // _CENTRES),
        words=max(2**18, 32 * chosen["batch_words"]),
        seed=recipe.seed,
    )
    noise = Noise(corpus.counts, seed=recipe.seed)
    # About four noise words for each negative keep a block's shared draw as good as separate ones. The count is
    # rounded so that a block's output rows fill whole vector registers.
    shared = 4 * recipe.negatives + -(_CENTRES + 2 * recipe.window + 4 * recipe.negatives) % 8

    def batch(step: int) -> Batch:
        blocks = windows(step)
        return blocks | {"noise": noise.draw(step, (*blocks["words"].shape[:2], shared))}

    if recipe.objective == "softmax":
        objective = skipgram_softmax(recipe.window)
    else:
        objective = skipgram_negative_sampling(recipe.window, recipe.negatives)
    module = architectures.build(recipe.model, vocab_size)
    return Job(
        init=lambda key: State(module.init(key, np.zeros(1, np.int32))["params"]),
        step=sparse_step(objective, recipe.learning_rate),
        batches=lambda start: map_ahead(batch, count(start)),
        unit="words",
        steps_per_epoch=windows.steps_per_epoch,
        default_steps=windows.steps_per_epoch * _default_epochs(words),
        split_batches=False,
        config={
            "data": {"data": text.digest},
            "chosen": chosen,
            "model": architectures.describe(module) | {"lowercase": recipe.vocab.lowercase},
        },
        files={run_folder.WORDS: json.dumps({"words": corpus.words, "counts": corpus.counts.tolist()})},
    )


def _default_epochs(words: int) -> int:
    """Five passes over a tiny corpus leave its vectors where they began, so it is read until a million words are."""
    return min(max(_EPOCHS, 1_000_000 // words), 500)


def _choose(recipe: SkipGramRecipe, corpus: WordCorpus) -> dict[str, Any]:
    """Values for the settings that the user left open."""

    def survivors(threshold: float) -> float:
        return float(corpus.counts @ keep_probabilities(corpus.counts, threshold, recipe.subsampling))

    threshold = _THRESHOLD if recipe.threshold is None else recipe.threshold
    # In a tiny vocabulary every word is frequent, and subsampling would leave hardly a pair in any line.
    while recipe.threshold is None and survivors(threshold) < corpus.counts.sum() / 4:
        threshold *= 2
    if recipe.threshold is None and threshold != _THRESHOLD:
        log.info(f"Subsampling at {threshold:g}, since {_THRESHOLD:g} would drop over three quarters of this corpus")
    largest = 1024 if jax.default_backend() == "cpu" else 32_768
    # An epoch should have a few hundred updates.
    fitting = 2 ** int(np.log2(max(survivors(threshold) / 256, 64)))
    return {"threshold": threshold, "batch_words": recipe.batch_words or min(largest, fitting)}
