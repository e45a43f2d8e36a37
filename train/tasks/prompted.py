"""A language model as a translator: it reads a source and a line end, and is scored on the target alone."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, PyTree

from ...data.batching.batches import Batches
from ...data.examples.encoding import encode_lines
from ...data.examples.pairs import usable_pairs
from ...data.io.cache import open_ragged, write_ragged
from ...data.io.text import Text
from ...data.ragged import Ragged
from ...data.readers.pairs import read_pairs
from ...data.tokenizers.gpt2 import GPT2Tokenizer
from ...zoo.layers.positions import positions_in_segments
from ..engine.dense import evaluation_tokens, mean_loss
from ..engine.job import Batch, Job
from ..recipes.pretrained import GPT2Recipe
from .networks import hold_out, network_job, resolve_batch_size, row_multiple, starting_point, training_length
from .softmax import OutputLoss, choose_softmax, exact_loss
from .translation import pairs_record

log = logging.getLogger("lexax")


class PromptedPairs(NamedTuple):
    tokens: Ragged
    prompts: np.ndarray
    """Tokens in each that are read and not predicted."""
    usable: np.ndarray

    def batches(self, tokens: int, examples: np.ndarray, **options: Any) -> Batches:
        return Batches({"tokens": self.tokens}, tokens, examples=examples, values={"prompt": self.prompts}, **options)


def target_loss(model: Any, batch: Batch, train: bool, output_loss: OutputLoss = exact_loss) -> tuple[Array, Array]:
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


def prepare(recipe: GPT2Recipe, data: Any, valid: Any, resumed: Path | None) -> Job:
    texts = read_pairs(data, recipe.encoding, recipe.fields)
    valid_texts = None if valid is None else read_pairs(valid, recipe.encoding, recipe.fields)
    initial = starting_point(recipe, texts, resumed, GPT2Tokenizer)
    exact = initial.exact
    encode = partial(encode_prompted, tokenizer=initial.tokenizer, length=training_length(recipe, exact.config.context))
    pairs = encode(texts, purpose="training")
    valid_pairs = encode(valid_texts, purpose="validation") if valid_texts else pairs
    examples, held_out = (
        (pairs.usable, valid_pairs.usable) if valid_texts else hold_out(pairs.usable, texts[0].fingerprints())
    )
    log.info(f"{len(examples):,} pairs to train on, {len(held_out):,} to validate on")

    recipe, batch_tokens = resolve_batch_size(recipe, initial, len(pairs.tokens.values), resumed)
    plain = pairs.batches(batch_tokens, examples, seed=recipe.seed, row_multiple=row_multiple(recipe))
    output_loss, batches = choose_softmax(recipe, exact, pairs.tokens.values, plain, ["tokens"])
    evaluate, tokens = mean_loss(exact, target_loss), evaluation_tokens(exact.vocab_size)
    checks = valid_pairs.batches(tokens, held_out).epoch() if len(held_out) else []

    def validate(params: PyTree) -> dict[str, float]:
        return {"loss": evaluate({"params": params}, checks)}

    return network_job(
        recipe,
        initial,
        partial(target_loss, output_loss=output_loss),
        batches,
        plain.steps_per_epoch,
        validate=validate if len(held_out) else None,
        model={"pairs": True},
        **pairs_record(texts, valid_texts, held_out if len(held_out) else examples),
    )
