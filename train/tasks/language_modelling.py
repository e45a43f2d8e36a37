"""Predicting each next token of running text."""

import json
import logging
import math
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.streams import StreamBatches, strided
from ...data.errors import UserError
from ...data.examples.token_stream import encode_stream
from ...data.io.files import read_lines
from ...data.io.paths import as_path
from ...data.readers.corpus import read_lines_or_documents
from ...data.readers.sources import as_paths
from ...data.readers.tabular.tables import is_table
from ...data.tokenizers.gpt2 import GPT2Tokenizer
from ...data.tokenizers.learned import Tokenizer
from ...zoo.formats import run_folder
from ..engine.dense import evaluation_tokens, mean_loss
from ..engine.job import Batch, Job
from ..recipes.base import NetworkRecipe
from ..recipes.pretrained import GPT2Recipe
from ..recipes.text import TextRecipe
from . import prompted
from .networks import StartingPoint, network_job, resolve_batch_size, row_multiple, starting_point, training_length
from .softmax import OutputLoss, choose_softmax, exact_loss

log = logging.getLogger("lexax")

_FEWEST_TO_HOLD_OUT_FROM, _MOST_HELD_OUT, _MOST_VALIDATED = 10_000, 20_000, 200_000  # tokens
_SAMPLES = 8  # for the report


class Streams(NamedTuple):
    initial: StartingPoint
    training: np.ndarray
    held_out: np.ndarray
    record: dict[str, Any]
    """What the run folder keeps of the text, as keywords of `network_job`."""


def next_token_loss(model: Any, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss) -> tuple[Array, Array]:
    features, scored = model.features(batch["inputs"], train=train), batch["scored"]
    return output_loss(model, features, batch["target"], scored, batch), scored.sum()


def read_streams(
    recipe: NetworkRecipe, data: Any, valid: Any, resumed: Path | None, family: type, **attributes: Any
) -> Streams:
    running = read_lines_or_documents(data, recipe.encoding, recipe.fields)
    valid_running = None if valid is None else read_lines_or_documents(valid, recipe.encoding, recipe.fields)
    initial = starting_point(recipe, (running.text,), resumed, family, **attributes)
    stream = encode_stream(running, initial.tokenizer)
    if len(stream) < 3:
        raise UserError(f"{running.text.name} has too little text to learn from")
    if valid_running is None:
        # The end is held out whole, since scattered windows would have their neighbours in the training text.
        count = min(len(stream) // 20, _MOST_HELD_OUT) if len(stream) >= _FEWEST_TO_HOLD_OUT_FROM else 0
        stream, held_out = stream[: len(stream) - count], stream[len(stream) - count - 1 :]
    else:
        held_out = encode_stream(valid_running, initial.tokenizer)[: _MOST_VALIDATED + 1]
    kinds = len(initial.tokenizer)
    log.info(f"{len(stream) - 1:,} tokens to train on, {len(held_out) - 1:,} to validate on, of {kinds:,} kinds")

    lines = islice((words for line in (valid_running or running).text if len(words := line.split()) > 5), _SAMPLES)
    record = {
        "data": {"data": running.text.digest, "valid": valid_running and valid_running.text.digest},
        "files": {run_folder.SAMPLES: json.dumps([[" ".join(words[:4]), " ".join(words[4:30])] for words in lines])},
    }
    return Streams(initial, stream, held_out, record)


def prepare(recipe: TextRecipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    if isinstance(recipe, GPT2Recipe):
        if recipe.learn == "pairs":
            return prompted.prepare(recipe, data, valid, resumed)
        if recipe.learn is None and _look_parallel(as_paths(data), recipe.encoding):
            raise UserError("the two files are equally long. Add --learn pairs if they are aligned, or --learn text")
    family = GPT2Tokenizer if isinstance(recipe, GPT2Recipe) else Tokenizer
    initial, stream, held_out, record = read_streams(recipe, data, valid, resumed, family)
    exact = initial.exact
    length = training_length(recipe, exact.config.context)
    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(stream), resumed)
    plain = StreamBatches(stream, length, batch_tokens, recipe.seed, row_multiple(recipe))
    output_loss, batches = choose_softmax(recipe, exact, stream, plain, ["target"])
    evaluate, window = mean_loss(exact, next_token_loss), training_length(recipe, exact.config.window)

    def validate(params: PyTree) -> dict[str, float]:
        loss = evaluate({"params": params}, strided(held_out, window, window, evaluation_tokens(exact.vocab_size)))
        return {"loss": loss, "perplexity": math.exp(min(loss, 80))}

    loss, validating = partial(next_token_loss, output_loss=output_loss), validate if len(held_out) > 1 else None
    return network_job(recipe, initial, loss, batches, plain.steps_per_epoch, validate=validating, **record)


def _look_parallel(paths: list[str], encoding: str) -> bool:
    if len(paths) != 2 or not all(not is_table(path) and as_path(path).is_file() for path in paths):
        return False
    first, second = (sum(map(len, read_lines(path, encoding, fold=True))) for path in paths)
    return first == second > 1
