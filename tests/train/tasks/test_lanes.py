"""Word vectors in several lanes."""

import json

import chex
import jax
import numpy as np
import pytest
from toys import share_with_neighbour_in_topic, topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.data.batching.lanes import Renumbering
from lexax.train.engine.vectors import lanes
from lexax.train.tasks.vectors import lanes as choice
from lexax.zoo.retrieval.cosines import normalized

LINES, SMALL = topic_lines(2000), {"model.dim": 16, "epochs": 10}


def test_moves_that_agree_are_averaged_and_others_add_up():
    blocks = [{"words": np.array([[7, 2, 9, 2]])}, {"words": np.array([[4, 7, 2, 4]])}]
    renumbered, copied, merges = Renumbering({"table": ["words"]}, blocks, [1, 1])(blocks, [1, 1])
    for own, numbers, rows in zip(blocks, renumbered, copied, strict=True):
        np.testing.assert_array_equal(rows["table"][numbers["words"]], own["words"])
    wanted = {2: [1, 0], 7: [1, 0], 9: [3, 3]}, {2: [1, 0], 7: [0, 1], 4: [2, 0]}
    # Padding must not count, whatever it holds.
    moves = [
        np.float32([own.get(row, [9, 9]) for row in rows["table"]]) for own, rows in zip(wanted, copied, strict=True)
    ]
    moves, found = jax.device_put(moves), {}
    for part in zip(*merges["table"], strict=True):
        found |= {
            row: move
            for row, move in zip(part[0].tolist(), lanes.merge(moves, *part).tolist(), strict=True)
            if row < 10
        }
    assert found == {2: [1, 0], 7: [1, 1], 9: [3, 3], 4: [2, 0]}


@pytest.mark.parametrize("recipe", ["skipgram", "cbow", "fasttext"])
def test_lanes_learn(recipe):
    assert share_with_neighbour_in_topic(train.fit(recipe, LINES, lanes=3, **SMALL | {"epochs": 30})) == 1


@pytest.mark.parametrize("mode", ["dbow", "dm-mean"])
def test_lanes_learn_documents_as_well_as_one_does(mode):
    def share_with_neighbour(count):
        vectors = train.fit("doc2vec", LINES, lanes=count, **SMALL | {"epochs": 40, "model.mode": mode}).vectors
        unit, topics = normalized(vectors), np.array([line[0] for line in LINES])
        return (topics[(unit @ unit.T - np.eye(len(unit))).argmax(1)] == topics).mean()

    one, two = share_with_neighbour(1), share_with_neighbour(2)
    assert two > max(one - 0.05, 0.5)


def test_lanes_are_chosen_and_stored_and_give_the_same_vectors_on_any_cores(tmp_path, monkeypatch, messages):
    def fit(name, cores, **settings):
        for module in choice, lanes:
            monkeypatch.setattr(module, "cores", lambda: cores)
        train.fit("skipgram", LINES, tmp_path / name, **SMALL | settings)
        return zoo.load_variables(tmp_path / name)

    def stop(metrics):
        if metrics["step"] == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(choice, "_LANE_WORDS", 1)
    whole = fit("whole", 3)
    assert "Chose --lanes 3" in messages.text
    assert json.loads((tmp_path / "whole/config.json").read_text())["chosen"]["lanes"] == 3
    chex.assert_trees_all_equal(fit("given", 1, lanes=3), whole)
    with pytest.raises(KeyboardInterrupt):
        fit("resumed", 3, save_every=4, log_every=1, on_metrics=stop)
    chex.assert_trees_all_equal(fit("resumed", 1), whole)
    assert "Resuming" in messages.text
    chex.assert_trees_all_close(fit("devices", 1, lanes=3, mesh="data=2,tensor=2"), whole, atol=1e-3)
    with pytest.raises(UserError, match="lanes was 3, not 2"):
        fit("whole", 3, lanes=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lanes": 8}, "needs 32,768 words"),
        ({"lanes": 17}, "at most 16"),
        ({"lanes": 2, "objective": "softmax"}, "one lane"),
    ],
)
def test_lanes_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        train.fit("skipgram", LINES, **settings)
