"""Search, on a model whose next token depends on a table of its last two."""

from dataclasses import replace
from functools import partial
from itertools import product

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lexax.zoo import decoding
from lexax.zoo.decoding import Decoder, decoder_of, scheduled_sampling
from lexax.zoo.decoding.sampling import top_k_top_p

VOCAB, START, END = 4, 1, 2


def jitted(search):
    """One compilation for a whole search, where running it eagerly would take one for each operation."""
    return lambda decoder, *arrays, **options: jax.jit(partial(search, decoder, **options))(*arrays)


beam_search, greedy, sample = map(jitted, (decoding.beam_search, decoding.greedy, decoding.sample))


def decoder(steps):
    def start(tables, rows):
        return rows, jnp.zeros_like(rows)

    def advance(tables, rows, before, tokens):
        return jnp.asarray(tables)[rows, before, tokens], tokens

    return Decoder(start, advance, steps, START, END)


TABLES = np.asarray(jax.nn.log_softmax(2 * np.random.default_rng(0).normal(size=(6, VOCAB, VOCAB, VOCAB))))
ROWS = jnp.arange(6)


def outputs(found, row):
    tokens, lengths, _ = (part[row].tolist() for part in jax.device_get(found))
    return [tuple(each[:length]) for each, length in zip(tokens, lengths, strict=True)]


def log_probability(row, tokens):
    path = (0, START, *tokens)
    return sum(TABLES[row][path[i : i + 3]] for i in range(len(tokens)))


@pytest.mark.parametrize("penalty", [0.0, 1.0, 3.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    limits = [4, 4, 4, 3, 2, 4]
    found = beam_search(decoder(4), TABLES, ROWS, jnp.array(limits), beam=128, n_best=3, length_penalty=penalty)
    for row, limit in enumerate(limits):
        whole = {t[: t.index(END) + 1] if END in t else t for t in product(range(VOCAB), repeat=limit)}
        scores = {tokens: log_probability(row, tokens) / ((5 + len(tokens)) / 6) ** penalty for tokens in whole}
        best = sorted(scores, key=scores.get, reverse=True)[:3]
        assert outputs(found, row) == best
        np.testing.assert_allclose(found.scores[row], [scores[tokens] for tokens in best], rtol=1e-5)


def test_search_goes_on_after_a_short_hypothesis_finishes():
    table = np.full((1, VOCAB, VOCAB, VOCAB), 1e-9)
    table[0, 0, START, [END, 3]] = 0.52, 0.48
    table[0, START, 3, 3] = table[0, 3, 3, END] = 1
    task = decoder(6), np.log(table), jnp.arange(1)
    assert outputs(greedy(*task), 0) == [(END,)]
    assert outputs(beam_search(*task, beam=2), 0) == [(3, 3, END)]


def test_the_best_result_depends_on_neither_n_best_nor_the_batch():
    together = beam_search(decoder(9), TABLES, ROWS, beam=3)
    more = beam_search(decoder(9), TABLES, ROWS, beam=3, n_best=3)
    chex.assert_trees_all_close(together, jax.tree.map(lambda part: part[:, :1], more))
    alone = jax.jit(lambda row: beam_search(decoder(9), TABLES, row, beam=3))
    assert [outputs(alone(ROWS[row : row + 1]), 0) for row in range(6)] == [outputs(together, row) for row in range(6)]


def test_greedy_is_beam_one_and_top_one_sampling():
    task, keys = (decoder(9), TABLES, ROWS), jax.random.split(jax.random.key(0), 6)
    expected = greedy(*task)
    chex.assert_trees_all_close(beam_search(*task, beam=1, length_penalty=0), expected, atol=1e-5)
    chex.assert_trees_all_close(sample(*task, keys, top_k=1), expected, atol=1e-5)
    assert expected.scores[0, 0] == pytest.approx(log_probability(0, outputs(expected, 0)[0]), rel=1e-5)


@pytest.mark.parametrize("temperature", [1.0, 3.0])
def test_samples_follow_the_distribution(temperature):
    keys = jax.random.split(jax.random.key(0), 20_000)
    drawn = sample(decoder(1), TABLES, jnp.zeros(20_000, int), keys, temperature=temperature).tokens.ravel()
    expected = jax.nn.softmax(TABLES[0, 0, START] / temperature)
    np.testing.assert_allclose(np.bincount(drawn, minlength=VOCAB) / 20_000, expected, atol=0.012)


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [(2, None, [1, 3]), (99, None, [0, 1, 2, 3]), (None, 0.1, [1]), (None, 0.85, [1, 2, 3]), (2, 0.6, [1])],
)
def test_top_k_and_top_p(top_k, top_p, kept):
    logits = top_k_top_p(jnp.log(jnp.array([[0.05, 0.5, 0.15, 0.3]])), top_k, top_p)
    assert np.flatnonzero(np.isfinite(logits[0])).tolist() == kept


def test_the_coverage_penalty_agrees_with_exhaustive_search():
    looks = np.asarray(jax.nn.softmax(2 * np.random.default_rng(1).normal(size=(VOCAB, 3))))
    plain, mask = decoder(4), np.array([[True, True, False]] * 6)
    attending = replace(plain, attend=lambda *inputs: (*plain.advance(*inputs), jnp.asarray(looks)[inputs[-1]]))
    found = beam_search(attending, TABLES, ROWS, beam=128, length_penalty=0, coverage_penalty=2, source_mask=mask)
    whole = {t[: t.index(END) + 1] if END in t else t for t in product(range(VOCAB), repeat=4)}
    for row in range(6):
        covered = {t: np.log(np.minimum(looks[[START, *t[:-1]], :2].sum(0), 1)).sum() for t in whole}
        scores = {t: log_probability(row, t) + 2 * covered[t] for t in whole}
        assert outputs(found, row) == [max(scores, key=scores.get)]
        assert found.scores[row, 0] == pytest.approx(max(scores.values()), rel=1e-5)
    assert not np.array_equal(found.tokens, beam_search(plain, TABLES, ROWS, beam=128, length_penalty=0).tokens)


def test_partly_forced_reads_the_truth_or_its_own_choice():
    truth, forced = np.full((6, 4), 3), np.tile([True, False, True, False], (6, 1))
    truth[:, 0] = START
    for row, read in enumerate(scheduled_sampling(decoder(4), TABLES, ROWS, truth, forced).tolist()):
        first = TABLES[row, 0, START].argmax()
        assert read == [START, first, 3, TABLES[row, first, 3].argmax()]


def test_a_large_batch_whose_slow_rows_go_on_alone_gives_what_small_ones_do():
    rows, limits = jnp.tile(ROWS, 4), jnp.arange(24) % 7 * 2
    together = beam_search(decoder(12), TABLES, rows, limits, beam=3, n_best=2, length_penalty=2.0)
    search = jax.jit(lambda *part: beam_search(decoder(12), TABLES, *part, beam=3, n_best=2, length_penalty=2.0))
    apart = map(search, rows.reshape(4, 6), limits.reshape(4, 6))
    chex.assert_trees_all_close(together, jax.tree.map(lambda *parts: jnp.concatenate(parts), *apart), rtol=1e-6)


def test_a_large_vocabulary_is_searched_exactly():
    logits = np.random.default_rng(0).normal(size=(2, 1001)).astype("f")
    logits[0, -3:] += 9
    once = Decoder(lambda _, rows: (rows, rows), lambda _, rows, *__: (jnp.asarray(logits)[rows], rows), 1, START, END)
    found = beam_search(once, None, jnp.arange(2), beam=4, n_best=4)
    np.testing.assert_array_equal(found.tokens[..., 0], np.argsort(-logits)[:, :4])


def test_any_of_several_end_tokens_ends_an_output():
    task = replace(decoder(4), end_token=(0, 3), padding_token=1), TABLES, ROWS

    def until_end(tokens):
        return next((tokens[: index + 1] for index, token in enumerate(tokens) if token in (0, 3)), tokens)

    endless, keys = (replace(task[0], end_token=()), TABLES, ROWS), jax.random.split(jax.random.key(0), 6)
    for search in greedy, lambda *task: sample(*task, keys, temperature=5.0):
        found, whole = search(*task), search(*endless).tokens[:, 0].tolist()
        assert found.tokens[:, 0].tolist() == [(until_end(row) + [1] * 4)[:4] for row in whole]
        assert found.lengths[:, 0].tolist() == [len(until_end(row)) for row in whole]
    found, every = beam_search(*task, beam=64, length_penalty=0), {*map(until_end, product(range(VOCAB), repeat=4))}
    for row in range(6):
        best = max(every, key=lambda tokens: log_probability(row, tokens))
        assert found.tokens[row, 0].tolist() == [*best, 1, 1, 1][:4] and outputs(found, row) == [best]


@pytest.mark.parametrize(
    ("start", "end", "options", "suppressed"),
    [
        (1, 2, {}, [0, 1]),
        (2, 2, {"padding_token": 1}, [1]),
        (np.array([1]), (0, 2), {}, []),
        (1, 2, {"suppressed": [3]}, [3]),
    ],
)
def test_padding_and_the_start_token_are_suppressed_unless_they_end_an_output(start, end, options, suppressed):
    class Uniform(nn.Module):
        def advance(self, context, carry, tokens):
            return jnp.zeros(VOCAB), carry

    logits, _ = decoder_of(Uniform(), 1, start, end, **options).advance({}, None, None, None)
    assert np.flatnonzero(np.isinf(logits)).tolist() == suppressed
