"""Predicting each next token of running text."""

import logging
import math
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.streams import StreamBatches, strided
from ...data.errors import UserError
from ...data.examples.token_stream import encode_stream
from ...data.io.files import read_lines
from ...data.io.paths import as_path
from ...data.readers.conversations import kind_of
from ...data.readers.corpus import read_lines_or_documents
from ...data.readers.sources import as_paths
from ...data.readers.tabular.tables import is_table
from ...data.tokenizers.base import BaseTokenizer
from ...data.tokenizers.gpt2 import GPT2Tokenizer
from ...data.tokenizers.learned import Tokenizer
from ...data.tokenizers.llama import LlamaTokenizer
from ...data.types import Source
from ..engine.dense import evaluation_tokens, mean_loss
from ..engine.job import Batch, Job
from ..recipes.base import NetworkRecipe
from ..recipes.llama import LlamaRecipe
from ..recipes.pretrained import GPT2Recipe
from ..recipes.recurrent import RecurrentLMRecipe
from . import prompted, replies
from .initialization.starting_point import StartingPoint, starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import OutputLoss, choose_softmax, exact_loss

log = logging.getLogger("lexax")

_MIN_TO_HOLD_OUT_FROM, _MAX_HELD_OUT, _MAX_VALIDATED = 10_000, 20_000, 200_000  # tokens
_SAMPLES = 8  # for the report


class Streams[T: BaseTokenizer](NamedTuple):
    start: StartingPoint[T]
    training: np.ndarray
    held_out: np.ndarray
    digests: list[str | None]
    samples: list[list[str]]


def next_token_loss(
    model: nn.Module, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss
) -> tuple[Array, Array]:
    features, scored = model.features(batch["inputs"], train=train), batch["scored"]
    return output_loss(model, features, batch["target"], scored, batch), scored.sum()


def read_streams[T: BaseTokenizer](
    recipe: NetworkRecipe,
    data: Source,
    valid: Source | None,
    resumed: Path | None,
    tokenizer_class: type[T],
    **attributes: Any,
) -> Streams[T]:
    corpus = read_lines_or_documents(data, recipe.encoding, recipe.fields)
    valid_corpus = None if valid is None else read_lines_or_documents(valid, recipe.encoding, recipe.fields)
    start = starting_point(recipe, [corpus.text], resumed, tokenizer_class, **attributes)
    stream = encode_stream(corpus, start.tokenizer)
    if len(stream) < 3:
        raise UserError(f"{corpus.text.name} has too little text to learn from")
    if valid_corpus is None:
        # One block at the end is held out, since scattered windows would have their neighbours in the training text.
        count = min(len(stream) // 20, _MAX_HELD_OUT) if len(stream) >= _MIN_TO_HOLD_OUT_FROM else 0
        stream, held_out = stream[: len(stream) - count], stream[len(stream) - count - 1 :]
    else:
        held_out = encode_stream(valid_corpus, start.tokenizer)[: _MAX_VALIDATED + 1]
    log.info(f"{len(stream) - 1:,} tokens to train on, {len(held_out) - 1:,} to validate on")

    lines = islice((words for line in (valid_corpus or corpus).text if len(words := line.split()) > 5), _SAMPLES)
    samples = [[" ".join(words[:4]), " ".join(words[4:30])] for words in lines]
    digests = [corpus.text.digest, valid_corpus.text.digest if valid_corpus else None]
    return Streams(start, stream, held_out, digests, samples)


def prepare(recipe: GPT2Recipe | RecurrentLMRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    tokenizer_class: type[BaseTokenizer] = Tokenizer
    if isinstance(recipe, LlamaRecipe):
        kind, data = (recipe.learn, data) if recipe.learn else kind_of(data, recipe.encoding, recipe.fields)
        if not recipe.learn:
            log.info(f"Taking --learn {kind} for this data")
        if kind != "text":
            return replies.prepare(recipe, kind, data, valid, resumed)
    if isinstance(recipe, GPT2Recipe):
        if recipe.learn == "pairs":
            return prompted.prepare(recipe, data, valid, resumed)
        if recipe.learn is None and _look_parallel(as_paths(data), recipe.encoding):
            raise UserError("the two files are equally long. Add --learn pairs if they are aligned, or --learn text")
        tokenizer_class = LlamaTokenizer if isinstance(recipe, LlamaRecipe) else GPT2Tokenizer
    start, stream, held_out, digests, samples = read_streams(recipe, data, valid, resumed, tokenizer_class)
    module, plan = start.eval_module, TrainingPlan(start, len(stream))
    length, window = recipe.training_length(module.config.context), recipe.training_length(module.config.window)
    plain = StreamBatches(stream, length, plan.batch_tokens, **plan.batch_options)
    output_loss, batches = choose_softmax(recipe.softmax, plan, plain, stream, ["target"], module.config.context)
    evaluate = mean_loss(module, next_token_loss)

    def validate(params: PyTree) -> dict[str, float]:
        loss = evaluate({"params": params}, strided(held_out, window, window, evaluation_tokens(module.vocab_size)))
        return {"loss": loss, "perplexity": math.exp(min(loss, 80))}

    return plan.job(
        partial(next_token_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        digests=digests,
        validate=validate if len(held_out) > 1 else None,
        samples=samples,
    )


def _look_parallel(paths: list[str], encoding: str) -> bool:
    if len(paths) != 2 or not all(not is_table(path) and as_path(path).is_file() for path in paths):
        return False
    first, second = (sum(map(len, read_lines(path, encoding, fold=True))) for path in paths)
    return first == second > 1
