import threading
import time
from collections import Counter
from itertools import islice

import chex
import numpy as np
import pytest

from lexax import data
from lexax.data.batching.negatives import NegativeSampler
from lexax.data.batching.shares import Share
from lexax.data.batching.streams import StreamBatches
from lexax.data.batching.windows import keep_probabilities
from lexax.data.examples.masking import MaskedBatches
from lexax.data.io import threads
from lexax.data.tokenizers.bert import BertTokenizer


def examples(count, longest=150):
    """Each example is its own number, repeated."""
    random = np.random.default_rng(0)
    lengths = np.minimum(random.gamma(4, 4, count), longest) + 1
    lengths[0] = longest
    sides = {"source": lengths, "target": lengths * random.uniform(0.7, 1.3, count) + 1}
    return {name: data.Ragged.of([[i + 1] * int(n) for i, n in enumerate(side)]) for name, side in sides.items()}


def epoch(batches, number):
    return [batches(number * batches.steps_per_epoch + step) for step in range(batches.steps_per_epoch)]


@pytest.mark.parametrize("batching", ["packed", "bucketed", "shuffled"])
@pytest.mark.parametrize("count", [1, 7, 3000])
def test_an_epoch_holds_every_example_once_whole_and_aligned(batching, count):
    sequences = examples(count)
    batches = data.Batches(sequences, 1024, batching, row_multiple=3)
    for number in range(2):
        seen = {"source": [], "target": []}
        for batch in epoch(batches, number):
            assert len(batch["source"]) % 3 == 0
            for name in seen:
                for tokens, segments in zip(batch[name], batch[f"{name}_segments"], strict=True):
                    assert not tokens[segments == 0].any()
                    seen[name] += [tokens[segments == s].tolist() for s in range(1, segments.max() + 1)]
        assert [ids[0] for ids in seen["source"]] == [ids[0] for ids in seen["target"]]
        for name, field in sequences.items():
            assert sorted(seen[name]) == [field[i].tolist() for i in range(count)]


def test_packing_wastes_little_in_few_shapes():
    batches = epoch(data.Batches(examples(5000), 2048), 0)
    assert sum(np.count_nonzero(b["target"]) for b in batches) > 0.85 * sum(b["target"].size for b in batches)
    assert len({b["target"].shape for b in batches}) <= 2


@pytest.mark.parametrize("planned", [2**18, 1500])
def test_long_sources_fill_their_rows_and_a_few_long_summaries_widen_only_their_own(planned, monkeypatch):
    monkeypatch.setattr("lexax.data.batching.batches._MAX_PLANNED", planned)
    random = np.random.default_rng(0)
    lengths = np.stack([random.integers(130, 300, 3000), random.integers(10, 40, 3000)], 1)
    lengths[:21, 1] = 400
    sides = zip(("source", "target"), lengths.T, strict=True)
    sequences = {name: data.Ragged.of([[i + 1] * n for i, n in enumerate(side)]) for name, side in sides}
    batches = data.Batches(sequences, 2048, few_shapes=True).epoch()
    assert len({batch["target"].shape for batch in batches}) == 2
    for name, least in ("source", 0.85), ("target", 0.75):
        tokens = np.concatenate([batch[name].ravel() for batch in batches])
        assert np.array_equal(np.bincount(tokens)[1:], sequences[name].lengths) and (tokens > 0).mean() > least


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    first, again, other = (data.Batches(examples(500), 512, seed=seed) for seed in (1, 1, 2))
    epoch(first, 0)
    chex.assert_trees_all_equal(first(45), again(45))
    assert not np.array_equal(first(45)["source"], other(45)["source"])
    rows = [{row.tobytes() for batch in epoch(first, number) for row in batch["source"]} for number in (0, 1)]
    assert len(rows[0] & rows[1]) < len(rows[0]) / 2


@pytest.mark.parametrize(("workers", "tensorflow"), [(None, True), (1, True), (16, True), (16, False)])
def test_prefetch_gives_the_batches_and_errors_of_the_function_itself(workers, tensorflow, monkeypatch):
    if not tensorflow:
        monkeypatch.setattr("lexax.data.batching.prefetch.has_tensorflow", lambda: False)
    batches = data.Batches(examples(300), 512, "bucketed")

    def nested(step):
        return {"outer": {"inner": batches(step)}, "step": np.array(step)}

    for batch in batches, nested, lambda step: np.arange(step, dtype=np.uint8):
        found = list(islice(data.prefetch(batch, 5, workers), 30))
        chex.assert_trees_all_equal(found, list(map(batch, range(5, 35))), strict=True)

    failing = data.prefetch(lambda step: np.array(6 // (3 - step)), workers=workers)
    assert list(islice(failing, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(failing)


def test_threads_that_need_the_same_epoch_plan_it_once():
    calls = []

    def plan(epoch):
        calls.append(epoch)
        time.sleep(0.05)
        return -epoch

    cached = threads.thread_safe_cache(plan, 2)
    assert list(threads.map_ahead(cached, [1, 2] * 8, 16)) == [-1, -2] * 8
    assert sorted(calls) == [1, 2]


def test_subsampling_formulas():
    counts = np.array([9000, 990, 10])
    np.testing.assert_allclose(keep_probabilities(counts, 0.009), [0.11, 11**-0.5 + 1 / 11, 1])
    np.testing.assert_allclose(keep_probabilities(counts, 0.009, "paper"), [0.1, 11**-0.5, 1])
    assert keep_probabilities(counts, 0).tolist() == [1, 1, 1]


def test_noise_follows_the_counts_to_the_three_quarters():
    drawn = NegativeSampler(np.array([256, 81, 16, 1])).draw(3, (100, 1000))
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / drawn.size, np.array([64, 27, 8, 1]) / 100, atol=0.005)


def centres_and_neighbours(windows):
    centres, neighbours = [], []
    for batch in epoch(windows, 1):
        words, lines = (batch[name][: batch["updates"]] for name in ("words", "lines"))
        real = lines[..., 2:-2] >= 0
        centres += words[..., 2:-2][real].tolist()
        same_line = real & (lines[..., 2:-2] == lines[..., 3:-1])
        neighbours += zip(words[..., 2:-2][same_line].tolist(), words[..., 3:-1][same_line].tolist(), strict=True)
    return centres, neighbours


def test_every_word_is_a_centre_once_and_windows_stop_at_line_ends():
    offsets = np.sort(np.append(np.random.default_rng(0).integers(0, 20_000, 1500), [0, 20_000]))
    corpus = data.Ragged(np.arange(20_000, dtype=np.int32), offsets)
    windows = data.Windows(corpus, np.ones(20_000), window=2, centres=8, blocks=4, words=5000)
    centres, neighbours = centres_and_neighbours(windows)
    assert sorted(centres) == list(range(20_000))
    within_lines = {(word - 1, word) for word in set(range(20_000)) - set(offsets)}
    assert set(neighbours) <= within_lines
    assert len(neighbours) > 0.998 * len(within_lines)


@pytest.mark.parametrize("align", [1, 4])
def test_windows_know_each_words_document(align):
    offsets = np.array([0, 0, 5, 5, 1024, 3000, 3001, 9000, 9000])
    corpus = data.Ragged(np.repeat(np.arange(8, dtype=np.int32), np.diff(offsets)), offsets)
    for batch in epoch(
        data.Windows(corpus, np.full(8, 0.5), window=2, centres=8, blocks=4, words=3000, documents=True, align=align), 0
    ):
        real = batch["lines"] >= 0
        assert real.any() and np.array_equal(batch["documents"][real], batch["words"][real])
        runs, in_runs = (array[..., 2:-2].reshape(-1, align) for array in (batch["documents"], real))
        assert (runs == runs[:, :1])[in_runs].all()


def test_windows_subsample():
    corpus = data.Ragged(np.arange(40_000, dtype=np.int32) % 2, np.array([0, 40_000]))
    windows = data.Windows(corpus, np.array([1, 0.25]), window=2, centres=8, blocks=4, words=5000)
    counts = Counter(centres_and_neighbours(windows)[0])
    assert counts[0] == 20_000 and counts[1] == pytest.approx(5000, rel=0.05)


def every_kind_of_batches(**options):
    random = np.random.default_rng(0)
    ragged = data.Ragged.of([np.full(random.integers(1, 30), number + 1) for number in range(300)])
    tokenizer = BertTokenizer.learn(["a b c . d"] * 3, size=200)
    stream = random.integers(5, len(tokenizer), 3000, np.int32)
    return [
        *(data.Batches({"x": ragged}, 512, batching, **options) for batching in ("packed", "bucketed")),
        StreamBatches(np.arange(3000, dtype=np.int32), 16, 200, **options),
        MaskedBatches(stream, tokenizer, 16, 200, next_sentence=True, **options),
    ]


def test_a_host_builds_exactly_its_own_rows():
    share = Share((1, 3), 4)
    for batches in every_kind_of_batches(row_multiple=4):
        for step in range(batches.steps_per_epoch + 1):
            own = {name: rows[share.rows(len(rows))] for name, rows in batches(step).items()}
            chex.assert_trees_all_equal(batches(step, share), own)


def test_a_corpus_too_large_to_plan_at_once_is_still_covered_once_an_epoch(monkeypatch):
    monkeypatch.setattr("lexax.data.batching.batches._MAX_PLANNED", 70)
    monkeypatch.setattr("lexax.data.batching.streams._MAX_SHUFFLED", 50)
    packed, bucketed, stream, _ = every_kind_of_batches()
    for batches in packed, bucketed:
        orders = []
        for epoch in range(2):
            steps = map(batches, range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch))
            orders.append([number for batch in steps for number in dict.fromkeys(batch["x"].ravel()) if number])
            assert sorted(orders[-1]) == list(range(1, 301))
        assert orders[0] != orders[1]
    scored = [batch["target"][batch["scored"]] for batch in map(stream, range(stream.steps_per_epoch))]
    assert sorted(np.concatenate(scored)) == list(range(1, 3000))


@pytest.mark.parametrize(("workers", "in_tf_data"), [(2, False), (3, True)])
def test_over_two_workers_are_tf_datas_own_threads(workers, in_tf_data):
    def is_foreign_thread(step):
        return np.array(isinstance(threading.current_thread(), threading._DummyThread))

    assert list(islice(data.prefetch(is_foreign_thread, workers=workers), 3)) == [False, in_tf_data, in_tf_data]
