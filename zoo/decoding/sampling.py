"""Greedy decoding and sampling."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from .controls import NO_CONTROLS, Controls, controlled
from .decoder import Decoder, Hypotheses, row_limits

Logits = Float[Array, "batch vocab"]
Choose = Callable[[Logits, Int[Array, ""]], Int[Array, " batch"]]
"""`(logits, step) -> tokens`."""
type Number = float | Array
"""As an array it can change without a new compilation."""

_FEW_TOKENS = 128


def greedy(
    decoder: Decoder,
    params: PyTree,
    inputs: PyTree,
    limits: Int[Array, " batch"] | None = None,
    *,
    controls: Controls = NO_CONTROLS,
) -> Hypotheses:
    """`limits` is the most tokens for each row, `decoder.steps` by default."""
    return follow(decoder, params, *begin(decoder, params, inputs, limits), argmax, controls=controls).hypotheses()


def sample(
    decoder: Decoder,
    params: PyTree,
    inputs: PyTree,
    keys: PRNGKeyArray,
    limits: Int[Array, " batch"] | None = None,
    *,
    temperature: Number = 1.0,
    top_k: int | Array | None = None,
    top_p: Number | None = None,
    min_p: Number | None = None,
    controls: Controls = NO_CONTROLS,
) -> Hypotheses:
    """Each row has its own key, so that what it draws does not depend on its neighbours in the batch."""
    choose = at_random(keys, temperature, top_k, top_p, min_p)
    return follow(decoder, params, *begin(decoder, params, inputs, limits), choose, controls=controls).hypotheses()


def argmax(logits: Logits, step: Array) -> Array:
    """`argmax`, as two plain reductions, which a CPU runs several times as fast."""
    tokens = jnp.arange(logits.shape[-1], dtype=jnp.float32)
    return jnp.where(logits == logits.max(-1, keepdims=True), tokens, tokens[-1]).min(-1).astype(jnp.int32)


def at_random(
    keys: PRNGKeyArray,
    temperature: Number,
    top_k: int | Array | None,
    top_p: Number | None,
    min_p: Number | None = None,
) -> Choose:
    def draw(logits: Logits, step: Array) -> Array:
        logits = top_k_top_p(logits / temperature, top_k, top_p)
        if min_p is not None:
            logits = jnp.where(logits >= logits.max(-1, keepdims=True) + jnp.log(min_p), logits, -jnp.inf)
        return jax.vmap(lambda key, row: jax.random.categorical(jax.random.fold_in(key, step), row))(keys, logits)

    return draw


def scheduled_sampling(
    decoder: Decoder,
    params: PyTree,
    inputs: PyTree,
    truth: Int[Array, "batch steps"],
    forced: Bool[Array, "batch steps"],
) -> Int[Array, "batch steps"]:
    """What a decoder reads if it is given `truth` where `forced`, and elsewhere its own last choice.

    No gradient passes through a choice, so teacher forcing on the result is scheduled sampling (Bengio et al. 2015).
    """
    params = jax.lax.stop_gradient(params)
    context, carry = decoder.start(params, inputs)

    def feed(before: tuple[PyTree, Array], now: tuple[Array, Array]) -> tuple[tuple[PyTree, Array], Array]:
        (carry, choice), (true, force) = before, now
        token = jnp.where(force, true, choice)
        logits, carry = decoder.advance(params, context, carry, token)
        return (carry, logits.argmax(-1).astype(token.dtype)), token

    return jax.lax.scan(feed, (carry, truth[:, 0]), (truth.T, forced.T))[1].T


def top_k_top_p(logits: Logits, top_k: int | Array | None, top_p: Number | None) -> Logits:
    """Rule out all but the `top_k` likeliest tokens, then all but the fewest of those that hold `top_p` of the mass."""
    if top_k is None and top_p is None:
        return logits
    vocab = logits.shape[-1]

    def lowest_kept(count: int) -> Array:
        ranked, kept = jax.lax.top_k(logits, count)[0], jnp.arange(count) < (vocab if top_k is None else top_k)
        if top_p is not None:
            shares = jax.nn.softmax(jnp.where(kept, ranked, -jnp.inf))
            kept &= shares.cumsum(-1) - shares < top_p
        return jnp.where(kept, ranked, jnp.inf).min(-1, keepdims=True)

    if top_k is None or vocab <= _FEW_TOKENS:
        lowest = lowest_kept(vocab)
    else:  # Sorting the whole vocabulary is slow, and a usual top_k does not need it.
        lowest = jax.lax.cond(top_k <= _FEW_TOKENS, partial(lowest_kept, _FEW_TOKENS), partial(lowest_kept, vocab))
    return jnp.where(logits >= lowest, logits, -jnp.inf)


class Path(NamedTuple):
    """The state of a greedy or sampled decoding. `follow` continues it."""

    step: Int[Array, ""]
    carry: PyTree
    last: Int[Array, " batch"]
    limits: Int[Array, " batch"]
    live: Bool[Array, " batch"]
    tokens: Int[Array, "batch steps"]
    lengths: Int[Array, " batch"]
    scores: Float[Array, " batch"]

    def hypotheses(self) -> Hypotheses:
        return Hypotheses(self.tokens[:, None], self.lengths[:, None], self.scores[:, None])


def begin(decoder: Decoder, params: PyTree, inputs: PyTree, limits: Array | None) -> tuple[PyTree, Path]:
    """The decoder's context, and a path with no tokens yet."""
    context, carry = decoder.start(params, inputs)
    batch = len(jax.tree.leaves(carry)[0])
    limits, zeros = row_limits(decoder, limits, batch), jnp.zeros(batch, jnp.int32)
    tokens, scores = jnp.full((batch, decoder.steps), decoder.padding_token, jnp.int32), jnp.zeros(batch, jnp.float32)
    return context, Path(jnp.int32(0), carry, zeros + decoder.start_token, limits, limits > 0, tokens, zeros, scores)


def follow(
    decoder: Decoder,
    params: PyTree,
    context: PyTree,
    path: Path,
    choose: Choose,
    until: Array | None = None,
    controls: Controls = NO_CONTROLS,
) -> Path:
    """Decode until every row has ended, or the path has `until` tokens."""

    def extend(path: Path) -> Path:
        logits, carry = decoder.advance(params, context, path.carry, path.last)
        logits = controlled(decoder, controls, logits, path.tokens, path.step)
        token = choose(logits, path.step).astype(jnp.int32)
        score = logits[jnp.arange(len(token)), token] - jax.nn.logsumexp(logits, -1)
        return path._replace(
            step=path.step + 1,
            carry=carry,
            last=token,
            live=path.live & ~decoder.is_end(token) & (path.step + 1 < path.limits),
            tokens=path.tokens.at[:, path.step].set(jnp.where(path.live, token, decoder.padding_token)),
            lengths=path.lengths + path.live,
            scores=path.scores + jnp.where(path.live, score, 0),
        )

    last_step = decoder.steps if until is None else until
    return jax.lax.while_loop(lambda path: path.live.any() & (path.step < last_step), extend, path)
