"""A language model as a translator: it reads a source and a line end, and is scored on the target alone."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array

from ...data.batching.batches import Batches
from ...data.examples.encoding import encode_lines
from ...data.examples.pairs import usable_pairs
from ...data.io.cache import open_ragged, write_ragged
from ...data.io.text import Text
from ...data.ragged import Ragged
from ...data.readers.pairs import read_pairs
from ...data.tokenizers.gpt2 import GPT2Tokenizer
from ...data.types import Arrays, Source
from ...zoo.layers.positions import positions_in_segments
from ..engine.job import Batch, Job
from ..recipes.pretrained import GPT2Recipe
from .initialization.starting_point import starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import OutputLoss, choose_softmax, exact_loss
from .parts.validation import evaluation_batches, loss_validator, split_pairs
from .translation import pair_digests, sample_pairs


class PromptedPairs(NamedTuple):
    tokens: Ragged
    prompts: np.ndarray
    """The length of each prompt, which is not scored."""
    usable: np.ndarray

    def evaluation_batches(self, module: nn.Module, examples: np.ndarray) -> list[Arrays]:
        return evaluation_batches(module, {"tokens": self.tokens}, examples, values={"prompt": self.prompts})


def target_loss(
    model: nn.Module, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss
) -> tuple[Array, Array]:
    tokens, segments = batch["tokens"], batch["tokens_segments"]
    scored = ((segments != 0) & (positions_in_segments(segments) >= batch["prompt"]))[:, 1:]
    features = model.features(tokens, segments, train)[:, :-1]
    return output_loss(model, features, tokens[:, 1:], scored, batch), scored.sum()


def encode_prompted(texts: tuple[Text, Text], tokenizer: GPT2Tokenizer, length: int, purpose: str) -> PromptedPairs:
    source, target = (encode_lines(text, tokenizer) for text in texts)

    def build(folder: Path) -> None:
        with write_ragged(folder / "pairs") as append:
            for top in range(0, len(source), 8192):
                lines = range(top, min(top + 8192, len(source)))
                append(Ragged.of([[*source[i], *tokenizer.line_end, *target[i], tokenizer.end] for i in lines]))

    key = ["prompted", [text.digest for text in texts], tokenizer.to_json()]
    tokens = open_ragged(texts[0].cached(key, build) / "pairs")
    faults = {
        "a blank side": (source.lengths == 0) | (target.lengths == 0),
        f"over {length} tokens in all (--model.context)": tokens.lengths > length,
    }
    return PromptedPairs(tokens, source.lengths + len(tokenizer.line_end), usable_pairs(texts[0].name, faults, purpose))


def prepare(recipe: GPT2Recipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = None if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    start = starting_point(recipe, texts, resumed, GPT2Tokenizer)
    module = start.eval_module
    encode = partial(encode_prompted, tokenizer=start.tokenizer, length=recipe.training_length(module.config.context))
    pairs = encode(texts, purpose="training")
    valid_pairs = encode(valid_texts, purpose="validation") if valid_texts else pairs
    examples, held_out = split_pairs(pairs.usable, valid_pairs.usable if valid_texts else None, texts[0])

    plan, tokens = TrainingPlan(start, len(pairs.tokens.values)), pairs.tokens
    plain = Batches(
        {"tokens": tokens}, plan.batch_tokens, examples=examples, values={"prompt": pairs.prompts}, **plan.batch_options
    )
    output_loss, batches = choose_softmax(recipe.softmax, plan, plain, tokens.values, ["tokens"], module.config.context)
    return plan.job(
        partial(target_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        digests=pair_digests(texts, valid_texts),
        validate=loss_validator(module, target_loss, valid_pairs.evaluation_batches(module, held_out)),
        samples=sample_pairs(valid_texts or texts, held_out if len(held_out) else examples),
        metadata={"pairs": True},
    )
