"""Beam search, with the length and coverage penalties of Wu et al. 2016."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from .decoder import Decoder, Hypotheses, row_limits

_GROUP = 32


class _Search(NamedTuple):
    step: Int[Array, ""]
    carry: PyTree
    last: Int[Array, "batch beam"]
    tokens: Int[Array, "batch beam steps"]
    log_probabilities: Float[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"]
    finished: Hypotheses


def beam_search(
    decoder: Decoder,
    params: PyTree,
    inputs: Any,
    limits: Int[Array, " batch"] | None = None,
    *,
    beam: int,
    n_best: int = 1,
    length_penalty: float = 1.0,
    coverage_penalty: float = 0.0,
    source_mask: Bool[Array, "batch source"] | None = None,
) -> Hypotheses:
    """The `n_best` outputs by `log p / ((5 + length) / 6) ** length_penalty`, for a penalty of 0 or more.

    A coverage penalty adds its multiple of `log(min(attention received, 1))` for each position in `source_mask`.

    Each step keeps the `beam` likeliest extensions and sets aside those that end. The search stops only when no live
    one could still win, so its result does not depend on `n_best` or on the other rows. A beam of 1 is greedy.
    """
    context, carry = decoder.start(params, inputs)
    batch = len(jax.tree.leaves(carry)[0])
    limit = row_limits(decoder, limits, batch)[:, None]
    carry = jax.tree.map(lambda leaf: jnp.repeat(leaf[:, None], beam, axis=1), carry)
    # A row's hypotheses share its context, which is then read once for all of them.
    advance: Any = jax.vmap(
        decoder.attend if coverage_penalty and decoder.attend else decoder.advance, (None, None, 1, 1), 1
    )
    rows = jnp.arange(batch)[:, None]
    if coverage_penalty and (decoder.attend is None or source_mask is None):
        raise ValueError("a coverage penalty needs a decoder that attends, and a source_mask")
    to_cover = jnp.asarray(source_mask)[:, None] if coverage_penalty else jnp.zeros((batch, 1, 0), bool)

    def penalized(log_probabilities: Array, length: Array) -> Array:
        return log_probabilities / ((5 + length) / 6) ** length_penalty

    def can_improve(search: _Search) -> Array:
        # A log-probability only falls, so the best case is to lose nothing more, cover all and grow to the limit.
        return (penalized(search.log_probabilities, limit) > search.finished.scores[:, -1:]).any()

    def extend(search: _Search) -> _Search:
        logits, carry, *attention = advance(params, context, search.carry, search.last)
        coverage = search.coverage + (attention[0] if attention else 0)
        # No hypothesis can have more than `beam` of the best extensions, so only those are given their totals.
        likeliest, candidates = _top_k(logits, beam)
        extensions = (search.log_probabilities - jax.nn.logsumexp(logits, -1))[..., None] + likeliest
        log_probabilities, chosen = jax.lax.top_k(extensions.reshape(batch, -1), beam)
        parent, token = chosen // likeliest.shape[-1], candidates.reshape(batch, -1)[rows, chosen]
        tokens = search.tokens[rows, parent].at[:, :, search.step].set(token)

        length = search.step + 1
        ends = (token == decoder.end_token) | (length >= limit)
        coverage = coverage[rows, parent]
        neglect = jnp.where(to_cover, jnp.log(coverage.clip(1e-10, 1)), 0).sum(-1)
        scores = jnp.where(ends, penalized(log_probabilities, length) + coverage_penalty * neglect, -jnp.inf)
        ended = Hypotheses(tokens, jnp.full_like(token, length), scores)
        pool = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), search.finished, ended)
        best = jax.lax.top_k(pool.scores, n_best)[1]
        return _Search(
            step=length,
            carry=jax.tree.map(lambda leaf: leaf[rows, parent], carry),
            last=token,
            tokens=tokens,
            log_probabilities=jnp.where(ends, -jnp.inf, log_probabilities),
            coverage=coverage,
            finished=jax.tree.map(lambda part: part[rows, best], pool),
        )

    search = _Search(
        step=jnp.int32(0),
        carry=carry,
        last=jnp.zeros((batch, beam), jnp.int32) + jnp.reshape(decoder.start_token, (-1, 1)),
        tokens=jnp.zeros((batch, beam, decoder.steps), jnp.int32),
        # The beams start alike, so only the first is live.
        log_probabilities=jnp.where((jnp.arange(beam) == 0) & (limit > 0), jnp.float32(0), -jnp.inf),
        coverage=jnp.zeros((batch, beam, to_cover.shape[-1])),
        finished=Hypotheses(
            jnp.zeros((batch, n_best, decoder.steps), jnp.int32),
            jnp.zeros((batch, n_best), jnp.int32),
            jnp.full((batch, n_best), -jnp.inf, jnp.float32),
        ),
    )
    return jax.lax.while_loop(can_improve, extend, search).finished


def _top_k(logits: Float[Array, "*rows vocab"], k: int) -> tuple[Array, Array]:
    """`lax.top_k`, which is slow on a CPU, applied only to the `k` groups of tokens that have the largest maxima."""
    *rows, vocab = logits.shape
    if vocab <= 4 * k * _GROUP:
        return jax.lax.top_k(logits, min(k, vocab))
    groups = jnp.pad(logits, [(0, 0)] * len(rows) + [(0, -vocab % _GROUP)], constant_values=-jnp.inf).reshape(
        *rows, -1, _GROUP
    )
    best = jax.lax.top_k(groups.max(-1), k)[1]
    values, places = jax.lax.top_k(jnp.take_along_axis(groups, best[..., None], -2).reshape(*rows, -1), k)
    return values, jnp.take_along_axis(best, places // _GROUP, -1) * _GROUP + places % _GROUP
