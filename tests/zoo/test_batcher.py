import numpy as np
import pytest

from lexax.zoo.pipelines import batching
from lexax.zoo.pipelines.batching import Batcher

INPUTS = [list(range(1, length + 1)) for length in np.random.default_rng(0).permutation(257)]


@pytest.mark.parametrize("packs", [False, True])
def test_every_input_comes_once_and_whole_in_few_shapes(packs):
    batches, found = list(Batcher(lambda rows, width: rows * width, 1024, 32, packs)(INPUTS)), {}
    for batch in batches:
        for row, start in zip(*batch.starts(), strict=True):
            own = batch.segments[row] == batch.segments[row, start]
            (index,) = set(batch.examples[row, own])
            assert index not in found
            found[index] = batch.tokens[row, own].tolist()
        assert not batch.tokens[batch.examples < 0].any() and batch.tokens.size <= 1024
    assert found == {index: ids for index, ids in enumerate(INPUTS) if ids}
    assert len({batch.tokens.shape for batch in batches}) <= 4
    assert (max(batch.segments.max() for batch in batches) > 1) == packs


@pytest.mark.parametrize("packs", [False, True])
def test_a_batch_takes_at_most_a_quarter_of_the_memory(packs, monkeypatch):
    monkeypatch.setattr(batching, "device_memory", lambda: 4 * 600)
    sizes = [batch.tokens.size for batch in Batcher(lambda rows, width: rows * width, packs=packs)(INPUTS)]
    assert max(sizes) == 512


def test_tokens_may_be_arrays_and_inputs_may_be_empty():
    (batch,) = Batcher(lambda *_: 1, min_width=1)([np.ones((1, 3), "f"), [], np.full((1, 3), 2, "f")])
    assert batch.tokens[:2, 0, 0].tolist() == [1, 2] and batch.examples[:, 0].tolist() == [0, 2, -1, -1]
    assert not list(Batcher(lambda *_: 1)([])) and not list(Batcher(lambda *_: 1)([[]]))
