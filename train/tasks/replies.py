"""Learning to reply: a Llama reads conversations through its chat template, and is scored on the assistant's turns."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import flax.linen as nn
import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.batching.shapes import packing_width
from ...data.examples.conversations import encode_conversations, until_last_reply
from ...data.examples.repeats import unrepeated_size
from ...data.io.text import Text
from ...data.ragged import Ragged
from ...data.readers.conversations import Kind, read_conversations
from ...data.tokenizers.llama import LlamaTokenizer
from ...data.types import Source
from ...zoo.formats.huggingface.generation_config import GenerationConfig
from ..engine.dense import mean_loss
from ..engine.job import Batch, Job
from ..recipes.llama import LlamaRecipe
from .initialization.starting_point import StartingPoint, starting_point
from .parts.plan import TrainingPlan
from .parts.softmax import OutputLoss, choose_softmax, exact_loss
from .parts.validation import evaluation_batches, hold_out

log = logging.getLogger("lexax")

_SAMPLES = 8  # for the report
_SAMPLED_REPLIES = 1000


def reply_loss(
    model: nn.Module, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss
) -> tuple[Array, Array]:
    tokens, scored = batch["tokens"], batch["in_reply"][:, 1:] != 0
    features = model.features(tokens, batch["tokens_segments"], train)[:, :-1]
    return output_loss(model, features, tokens[:, 1:], scored, batch), scored.sum()


def prepare(recipe: LlamaRecipe, kind: Kind, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    text = read_conversations(data, kind, recipe.encoding, recipe.fields)
    valid_text = None if valid is None else read_conversations(valid, kind, recipe.encoding, recipe.fields)
    start = _ready_to_chat(
        starting_point(recipe, [] if recipe.init or resumed else [_turns(text)], resumed, LlamaTokenizer)
    )
    module = start.eval_module
    length = recipe.training_length(module.config.context)
    sequences, examples = encode_conversations(text, start.tokenizer, length, "training")
    if valid_text is None:
        valid_sequences, (examples, held_out) = sequences, hold_out(examples, _prompts(text).fingerprints())
    else:
        valid_sequences, held_out = encode_conversations(valid_text, start.tokenizer, length, "validation")
    log.info(f"{len(examples):,} {kind} to train on, {len(held_out):,} to validate on. Only the replies are scored")

    if not resumed:
        start = _without_loops(start, sequences, examples)
    tokens = sequences["tokens"].values
    plan = TrainingPlan(start, len(tokens))
    width = packing_width(sequences["tokens"].lengths[examples], plan.batch_tokens)
    plain = Batches(sequences, plan.batch_tokens, examples=examples, narrowest=width, **plan.batch_options)
    output_loss, batches = choose_softmax(recipe.softmax, plan, plain, tokens, ["tokens"], length)
    evaluate, valid_batches = mean_loss(module, reply_loss), evaluation_batches(module, valid_sequences, held_out)

    def validate(params: PyTree) -> dict[str, float]:
        loss = evaluate({"params": params}, valid_batches)
        return {"loss": loss, "perplexity": math.exp(min(loss, 80))}

    return plan.job(
        partial(reply_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        digests=[text.digest, valid_text.digest if valid_text else None],
        validate=validate if len(held_out) else None,
        samples=_first_exchanges(valid_text or text, held_out if len(held_out) else examples),
        metadata={"pairs": True},
    )


def _ready_to_chat(start: StartingPoint[LlamaTokenizer]) -> StartingPoint[LlamaTokenizer]:
    """The model gets a chat template if it has none, and stops at the token that the template puts after a reply."""
    if not start.tokenizer.has_chat_template:
        log.info("The model has no chat template. It gets a plain one, which the run and its export keep")
    tokenizer, defaults = start.tokenizer.with_chat_template(), start.generation_config
    if (end := tokenizer.chat.end_of_turn()) not in (ends := defaults.special_tokens(tokenizer.special).ends):
        defaults = GenerationConfig(defaults.theirs | {"eos_token_id": [end, *ends]})
    return replace(start, tokenizer=tokenizer, generation_config=defaults)


def _without_loops(
    start: StartingPoint[LlamaTokenizer], sequences: Mapping[str, Ragged], examples: np.ndarray
) -> StartingPoint[LlamaTokenizer]:
    """A small model can repeat one sentence for ever. It is forbidden the repeats that its data does not have."""
    replies = [
        (sequences["tokens"][index][:end], first)
        for index in examples[:: len(examples) // _SAMPLED_REPLIES + 1]
        for first, end in np.flatnonzero(np.diff(sequences["in_reply"][index], prepend=0, append=0)).reshape(-1, 2)
    ]
    sample = ((ids.tolist(), first) for ids, first in replies[:: len(replies) // _SAMPLED_REPLIES + 1])
    if not (size := unrepeated_size(sample)):
        return start
    return replace(
        start, generation_config=GenerationConfig({"no_repeat_ngram_size": size} | start.generation_config.theirs)
    )


def _turns(conversations: Text) -> Text:
    """What a new vocabulary is learned from."""
    text = Text(conversations.name)
    text.extend(f"{each['role']}:\n{each['content']}" for line in conversations for each in json.loads(line))
    return text


def _prompts(conversations: Text) -> Text:
    """Each conversation without its last reply. Several replies to one prompt stay on one side of the split."""
    text = Text(conversations.name)
    text.extend(json.dumps(until_last_reply(json.loads(line))[:-1]) for line in conversations)
    return text


def _first_exchanges(conversations: Text, chosen: np.ndarray) -> list[list[str]]:
    samples = []
    for line in conversations.take(np.sort(chosen[:_SAMPLES])):
        messages = json.loads(line)
        turn = next(turn for turn in range(1, len(messages)) if messages[turn]["role"] == "assistant")
        samples.append([messages[turn - 1]["content"], messages[turn]["content"]])
    return samples
