"""Beam search, with the length and coverage penalties of Wu et al. 2016, or with the rule of transformers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from ..configs.search import BeamRule, EarlyStopping
from .controls import NO_CONTROLS, Controls, controlled, with_history
from .decoder import Decoder, Hypotheses, row_limits
from .sampling import Number

_GROUP = 32  # Tokens in each group of `_top_k`.
_MIN_BATCH_TO_SHRINK = 20


class _Rows(NamedTuple):
    """Every leaf leads with the batch axis."""

    context: PyTree
    controls: Controls
    limit: Int[Array, "batch 1"]
    to_cover: Bool[Array, "batch 1 source"]
    last: Int[Array, "batch beam"]
    tokens: Int[Array, "batch beam steps"]
    log_probabilities: Float[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"]
    finished: Hypotheses


class _Search(NamedTuple):
    step: Int[Array, ""]
    carry: PyTree
    """Its leaves lead with the beam, and then the batch."""
    rows: _Rows


def beam_search(
    decoder: Decoder,
    params: PyTree,
    inputs: PyTree,
    limits: Int[Array, " batch"] | None = None,
    *,
    beam: int,
    n_best: int = 1,
    length_penalty: Number = 1.0,
    coverage_penalty: Number = 0.0,
    source_mask: Bool[Array, "batch source"] | None = None,
    controls: Controls = NO_CONTROLS,
    renormalize: bool = False,
    rule: BeamRule = "gnmt",
    early_stopping: EarlyStopping = False,
) -> Hypotheses:
    """The `n_best` outputs by `log p / ((5 + length) / 6) ** length_penalty`, for a penalty of 0 or more.

    A coverage penalty adds its multiple of `log(min(attention received, 1))` for each position in `source_mask`.
    `controls` change the log-probabilities, which then sum to 1 again only with `renormalize`.

    Each step keeps the `beam` likeliest extensions and sets aside those that end. The search stops only when no live
    one could still win, so its result does not depend on `n_best` or on the other rows. A beam of 1 is greedy.

    With the rule "transformers", the score is `log p / length ** length_penalty`, and the next likeliest extensions
    replace those that end. Once `beam` outputs have ended, it stops if `early_stopping` is True; or if no live one
    beats the worst of them at its present length; or, for "never", at the limit's length.
    """
    covers, as_transformers = isinstance(coverage_penalty, jax.Array) or coverage_penalty != 0, rule == "transformers"
    if covers and (decoder.attend is None or source_mask is None):
        raise ValueError("a coverage penalty needs a decoder that attends, and a source_mask")
    one_each: Callable[..., PyTree] = decoder.attend if covers and decoder.attend else decoder.advance
    # A row's hypotheses share its context, which is then read once for all of them.
    advance = jax.vmap(one_each, (None, None, 0, 1))
    # Each hypothesis can end in as many ways as there are end tokens.
    considered = beam * (1 + np.size(decoder.end_token)) if as_transformers else beam

    def penalized(log_probabilities: Array, length: Array) -> Array:
        return log_probabilities / (length if as_transformers else (5 + length) / 6) ** length_penalty

    def can_improve(rows: _Rows) -> Bool[Array, " batch"]:
        if as_transformers:
            return (rows.log_probabilities > -jnp.inf).any(1)
        # A log-probability only falls, so the best case is to lose nothing more, cover all and grow to the limit.
        return (penalized(rows.log_probabilities, rows.limit) > rows.finished.scores[:, -1:]).any(1)

    def stopped_early(rows: _Rows, length: Array) -> Bool[Array, "batch 1"]:
        worst = rows.finished.scores[:, -1:]
        if early_stopping == "never":
            length = jnp.where(length_penalty > 0, rows.limit, length)
        elif early_stopping:
            return worst > -jnp.inf
        return penalized(rows.log_probabilities[:, :1], length) <= worst

    def best_extensions(logits: Array, rows: _Rows, step: Array) -> tuple[Array, Array, Array]:
        """Their log-probabilities, parents and tokens, likeliest first."""
        each, log_total = jnp.arange(len(rows.last))[:, None], jax.nn.logsumexp(logits, -1)
        if jax.tree.leaves(rows.controls):
            control = jax.vmap(partial(controlled, decoder, rows.controls, step=step), (0, 1))
            logits = control(logits - log_total[..., None], rows.tokens)
            log_total = jax.nn.logsumexp(logits, -1) if renormalize else jnp.zeros_like(log_total)
        # No hypothesis can have more than `considered` of the best extensions, so only those are given their totals.
        likeliest, candidates = _top_k(logits, considered)
        extensions = (
            ((rows.log_probabilities.T - log_total)[..., None] + likeliest).swapaxes(0, 1).reshape(len(each), -1)
        )
        log_probabilities, chosen = jax.lax.top_k(extensions, min(considered, extensions.shape[1]))
        parent, rank = jnp.divmod(chosen, likeliest.shape[-1])
        return log_probabilities, parent, candidates[parent, each, rank]

    def extend(search: _Search) -> _Search:
        rows, each, length = search.rows, jnp.arange(len(search.rows.last))[:, None], search.step + 1
        logits, carry, *attention = advance(params, rows.context, search.carry, rows.last)
        log_probabilities, parent, token = best_extensions(logits, rows, search.step)
        tokens = rows.tokens[each, parent].at[:, :, search.step].set(token)

        ends = decoder.is_end(token) | (length >= rows.limit)
        coverage = (rows.coverage + (attention[0].swapaxes(0, 1) if attention else 0))[each, parent]
        log_coverage = jnp.where(rows.to_cover, jnp.log(coverage.clip(1e-10, 1)), 0).sum(-1)
        scores = jnp.where(ends, penalized(log_probabilities, length) + coverage_penalty * log_coverage, -jnp.inf)
        ended = Hypotheses(tokens, jnp.full_like(token, length), scores)
        pool = jax.tree.map(lambda old, new: jnp.concatenate([old, new[:, :beam]], axis=1), rows.finished, ended)
        best = jax.lax.top_k(pool.scores, rows.finished.scores.shape[1])[1]

        log_probabilities = jnp.where(ends, -jnp.inf, log_probabilities)
        if as_transformers:
            log_probabilities, live = jax.lax.top_k(log_probabilities, beam)
            parent, token, tokens, coverage = (part[each, live] for part in (parent, token, tokens, coverage))
        rows = rows._replace(
            last=token,
            tokens=tokens,
            log_probabilities=log_probabilities,
            coverage=coverage,
            finished=jax.tree.map(lambda part: part[each, best], pool),
        )
        if as_transformers:
            rows = rows._replace(log_probabilities=jnp.where(stopped_early(rows, length), -jnp.inf, log_probabilities))
        return _Search(length, jax.tree.map(lambda leaf: leaf[parent.T, each.T], carry), rows)

    def until(unfinished: int, search: _Search) -> _Search:
        return jax.lax.while_loop(lambda search: can_improve(search.rows).sum() > unfinished, extend, search)

    context, carry = decoder.start(params, inputs)
    batch = len(jax.tree.leaves(carry)[0])
    to_cover = jnp.asarray(source_mask)[:, None] if covers else jnp.zeros((batch, 1, 0), bool)
    limit, controls = row_limits(decoder, limits, batch)[:, None], with_history(controls, decoder, batch)
    rows = _first_rows(decoder, context, controls, limit, to_cover, beam, beam if as_transformers else n_best)
    search = _Search(jnp.int32(0), jax.tree.map(lambda leaf: jnp.repeat(leaf[None], beam, axis=0), carry), rows)
    if batch < _MIN_BATCH_TO_SHRINK:
        return jax.tree.map(lambda part: part[:, :n_best], until(0, search).rows.finished)

    # A few rows take twice as many steps as the others, so the slowest quarter continues as a smaller batch.
    step, carry, rows = until(batch // 4, search)
    slow = jax.lax.top_k(can_improve(rows).astype(jnp.float32), batch // 4)[1]
    rest = _Search(step, jax.tree.map(lambda leaf: leaf[:, slow], carry), jax.tree.map(lambda leaf: leaf[slow], rows))
    finished = until(0, rest).rows.finished
    return jax.tree.map(lambda whole, part: whole.at[slow].set(part)[:, :n_best], rows.finished, finished)


def _first_rows(
    decoder: Decoder, context: PyTree, controls: Controls, limit: Array, to_cover: Array, beam: int, n_best: int
) -> _Rows:
    batch = len(limit)
    return _Rows(
        context,
        controls,
        limit,
        to_cover,
        last=jnp.zeros((batch, beam), jnp.int32) + jnp.reshape(decoder.start_token, (-1, 1)),
        tokens=jnp.full((batch, beam, decoder.steps), decoder.padding_token, jnp.int32),
        # The beams start alike, so only the first is live.
        log_probabilities=jnp.where((jnp.arange(beam) == 0) & (limit > 0), jnp.float32(0), -jnp.inf),
        coverage=jnp.zeros((batch, beam, to_cover.shape[-1])),
        finished=Hypotheses(
            jnp.full((batch, n_best, decoder.steps), decoder.padding_token, jnp.int32),
            jnp.zeros((batch, n_best), jnp.int32),
            jnp.full((batch, n_best), -jnp.inf, jnp.float32),
        ),
    )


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
