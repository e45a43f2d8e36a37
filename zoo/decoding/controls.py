"""Rules that change a step's scores before a token is chosen. They mean what they do in transformers, in its order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .decoder import Decoder

NO_TOKEN = -1


class Controls(NamedTuple):
    """Every leaf leads with the batch axis. A control that is None is left out of the compiled program."""

    history: Int[Array, "batch prompt"] | None = None
    """The tokens that count as already written, after padding of `NO_TOKEN`. By default, the start token."""
    repetition_penalty: Float[Array, " batch"] | None = None
    """Divides the positive scores of tokens that were written, and multiplies the negative (Keskar et al. 2019)."""
    no_repeat_ngram_size: Int[Array, " batch"] | None = None
    """No sequence of this many tokens, 1 or more, is written twice."""
    min_new_tokens: Int[Array, " batch"] | None = None
    """This many tokens come before any end token."""
    banned: Int[Array, "batch banned"] | None = None
    """Tokens that are never chosen. Unlike a decoder's suppressed tokens, they keep their share of the softmax."""
    first_tokens: Int[Array, "batch first"] | None = None
    """Each output starts with these. `NO_TOKEN` leaves a step free."""
    forced_end: tuple[Int[Array, " batch"], Int[Array, " batch"]] | None = None
    """A length, and the token that an output of that length must end with."""


NO_CONTROLS = Controls()


def with_history(controls: Controls, decoder: Decoder, batch: int) -> Controls:
    if controls.history is not None or (controls.repetition_penalty is None and controls.no_repeat_ngram_size is None):
        return controls
    return controls._replace(history=jnp.zeros((batch, 1), jnp.int32) + jnp.reshape(decoder.start_token, (-1, 1)))


def controlled(
    decoder: Decoder,
    controls: Controls,
    scores: Float[Array, "batch vocab"],
    tokens: Int[Array, "batch steps"],
    step: Int[Array, ""],
) -> Float[Array, "batch vocab"]:
    """The logits or log-probabilities of the next token, for rows that have `step` of their `tokens` so far."""
    if not jax.tree.leaves(controls):
        return scores
    return jax.vmap(lambda *row: _one_row(decoder, step, *row))(
        with_history(controls, decoder, len(scores)), scores, tokens
    )


def _one_row(decoder: Decoder, step: Array, controls: Controls, given: Array, tokens: Array) -> Array:
    scores, vocab = given, len(given)
    if controls.history is not None:
        written, length = jnp.concatenate([controls.history, tokens]), len(controls.history) + step
        # An index past the vocabulary is dropped from an update.
        seen = jnp.where((written != NO_TOKEN) & (jnp.arange(len(written)) < length), written, vocab)
        if (penalty := controls.repetition_penalty) is not None:
            before = scores.at[seen].get(mode="clip")
            after = jnp.where(before < 0, before * penalty, before / penalty)
            scores = scores.at[seen].set(after.astype(scores.dtype), mode="drop")
        if controls.no_repeat_ngram_size is not None:
            repeats = _follows_same_tokens(written, length, controls.no_repeat_ngram_size - 1)
            scores = scores.at[jnp.where(repeats, seen, vocab)].set(-jnp.inf, mode="drop")
    if controls.min_new_tokens is not None:
        scores = jnp.where(decoder.is_end(jnp.arange(vocab)) & (step < controls.min_new_tokens), -jnp.inf, scores)
    if controls.banned is not None:
        scores = scores.at[controls.banned].set(-jnp.inf, mode="drop")
    if controls.no_repeat_ngram_size is not None:  # It can use up a small vocabulary.
        scores = jnp.where(scores.max() == -jnp.inf, given, scores)

    if controls.first_tokens is None and controls.forced_end is None:
        return scores
    forced = jnp.int32(NO_TOKEN)
    if controls.first_tokens is not None:
        forced = controls.first_tokens.at[step].get(mode="fill", fill_value=NO_TOKEN)
    if controls.forced_end is not None:
        forced = jnp.where(step + 1 == controls.forced_end[0], controls.forced_end[1], forced)
    return jnp.where(forced == NO_TOKEN, scores, jnp.where(jnp.arange(vocab) == forced, 0, -jnp.inf))


def _follows_same_tokens(written: Array, length: Array, count: Array) -> Array:
    """For each position, whether the `count` tokens before it are also the last `count` of the `length` written."""
    positions = jnp.arange(len(written))

    def compare(back: Array, same: Array) -> Array:
        return same & (positions >= back) & (written[positions - back] == written[length - back])

    return jax.lax.fori_loop(1, jnp.minimum(count, length) + 1, compare, jnp.ones(len(written), bool))
