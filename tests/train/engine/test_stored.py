"""What is kept on disk: anywhere, checked for damage, and no more readable than its data."""

import os
import time

import flax.linen as nn
import numpy as np
import optax
import pytest
from toys import topic_lines, write_lines

from lexax import data, train, zoo
from lexax.data.io import cache
from lexax.data.io.paths import replacing
from lexax.zoo.formats import checkpoints

VECTORS = {"steps": 1, "model": {"dim": 8}, "vocab": {"min_count": 1}}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEXAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_private_run_in_a_path_with_brackets_opens_and_resumes(tmp_path):
    corpus, run = write_lines(tmp_path / "corpus.txt", topic_lines(50)), tmp_path / "run[1]*"
    corpus.chmod(0o600)
    first = train.fit("skipgram", corpus, run, **VECTORS).vectors
    assert not np.array_equal(train.fit("skipgram", corpus, run, **VECTORS | {"steps": 2}).vectors, first)
    assert run.stat().st_mode & 0o077 == 0

    record = run / "checkpoints/2/_CHECKPOINT_METADATA"
    total = checkpoints.saved_checksums(record.parent)["model"]
    record.write_text(record.read_text().replace(str(total), str(total ^ 1)))
    with pytest.raises(data.UserError, match="fails its checksum"):
        zoo.load(run, "latest")


def test_without_out_the_cache_gains_no_text(own_cache):
    train.fit("skipgram", topic_lines(50), **VECTORS)
    assert not list((own_cache / "data").iterdir())


def fill(folder):
    (folder / "tokens").write_bytes(b"x" * 1000)


def test_a_damaged_entry_is_made_again():
    (cache.cached("key", fill) / "tokens").write_bytes(b"x" * 999 + b"y")
    assert (cache.cached("key", fill) / "tokens").read_bytes() == b"x" * 1000


def test_the_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setenv("LEXAX_CACHE_GB", "2.5e-6")
    for age, key in (300, "old"), (200, "recent"):
        os.utime(cache.cached(key, fill), (time.time() - age,) * 2)
    cache.cached("new", fill)
    assert list(map(cache.is_cached, ["old", "recent", "new"])) == [False, True, True]


def test_a_cache_that_cannot_be_written_stops_nothing(own_cache):
    own_cache.write_text("a file")
    assert len(data.encode_words(data.read_corpus(["a b", "b c"]), 1).words) == 3


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := write_lines(tmp_path / "old.txt", ["old"])).chmod(0o640)
    with replacing(path) as place:
        place.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_finished_loop_does_not_pass_for_another_experiment(tmp_path, messages):
    def loss(model, batch, train):
        return (model(batch) ** 2).sum(), len(batch)

    def run(value, steps):
        batches = [np.full((8, 2), value, "f")] * 2
        return train.loop(nn.Dense(1), loss, batches, optimizer=optax.sgd(0.1), steps=steps, out=tmp_path / "run")

    run(1, steps=2), run(1, steps=2)
    with pytest.raises(data.UserError, match="another first batch"):
        run(2, steps=2)
    run(1, steps=5)
    assert "ran out at step 2 of 5" in messages.text
