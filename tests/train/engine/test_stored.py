"""What is kept on disk: anywhere, checked for damage, and no more readable than its data."""

import json
import os
import shutil
import subprocess
import sys
import time

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from toys import topic_lines, write_lines

from lexax import data, train, zoo
from lexax.data.io import cache
from lexax.data.io.paths import replacing
from lexax.zoo.formats import checkpoints
from lexax.zoo.formats.run_folder import RECORD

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

    record = run / "checkpoints/2" / RECORD
    total = checkpoints.saved_checksums(record.parents[1])["model"]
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


def summed_squares(model, batch, train):
    return (model(batch) ** 2).sum(), len(batch)


def as_written_by_0_4(checkpoint, flip=0):
    """lexax 0.4.0 kept the checksums in Orbax's custom metadata."""
    record, metadata = (json.loads((checkpoint / name).read_text()) for name in (RECORD, "_CHECKPOINT_METADATA"))
    del record["plain"]
    metadata["custom_metadata"] = {"checksums": {name: total ^ flip for name, total in record.pop("checksums").items()}}
    (checkpoint / RECORD).write_text(json.dumps(record))
    (checkpoint / "_CHECKPOINT_METADATA").write_text(json.dumps(metadata))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("stored") / "run"
    batches = [np.ones((8, 2), "f")]
    return run, jax.device_get(train.loop(nn.Dense(4), summed_squares, batches, optimizer=optax.sgd(0.1), out=run))


@pytest.fixture
def checkpoint(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "run[1]") / "checkpoints/1"


def test_orbax_and_the_fast_reader_agree(trained, checkpoint):
    as_written_by_0_4(checkpoint)
    variables = zoo.load_variables(checkpoint.parents[1])
    chex.assert_trees_all_equal(variables, trained[1], strict=True)
    assert {type(leaf) for leaf in jax.tree.leaves(variables)} == {np.ndarray}


def test_an_old_checkpoint_is_verified_too(checkpoint):
    as_written_by_0_4(checkpoint, flip=1)
    with pytest.raises(data.UserError, match=r"checkpoints/1 is damaged: it fails its checksum"):
        zoo.load_variables(checkpoint.parents[1])


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("files", ["manifest.ocdbt", "d/*"])
def test_lost_arrays_are_named(old, files, checkpoint):
    if old:
        as_written_by_0_4(checkpoint)
    for file in (checkpoint / "model").rglob(files):
        file.unlink()
    with pytest.raises(data.UserError, match="checkpoints/1 is damaged"):
        zoo.load_variables(checkpoint.parents[1])


def test_a_checkpoint_cannot_name_an_array_outside_its_folder(trained, checkpoint, tmp_path):
    run, about = checkpoint.parents[1], (checkpoint / "model/_METADATA").read_text()
    shutil.copytree(checkpoint / "model", tmp_path / "secret")
    edits = [
        about.replace('"key": "params"', f'"key": "{outside}"').replace("('params'", f"('{outside}'")
        for outside in ("../../../../secret/params", f"{tmp_path}/secret/params")
    ]
    (checkpoint / "model/_METADATA").write_text(edits[0])
    chex.assert_trees_all_equal(zoo.load_variables(run), trained[1])  # The fast reader never reads those names.
    as_written_by_0_4(checkpoint)
    for edited in edits:
        (checkpoint / "model/_METADATA").write_text(edited)
        with pytest.raises(data.UserError, match="damaged"):
            zoo.load_variables(run)


def test_a_new_run_opens_without_jax_or_orbax(trained):
    code = "import sys, lexax.zoo; lexax.zoo.load_variables(sys.argv[1]); print(*{'jax', 'orbax'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, trained[0]], text=True).split() == []


def test_lists_and_dotted_names_keep_their_structure():
    class Unusual(nn.Module):
        @nn.compact
        def __call__(self, inputs):
            first, second = self.param("pair", lambda _: [np.ones(2, "f"), np.ones((), "f")])
            return inputs * first * second * self.param("a.b", nn.initializers.ones, 2)

    params = train.loop(Unusual(), summed_squares, [np.ones((8, 2), "f")], optimizer=optax.sgd(0.0))["params"]
    assert jax.tree.map(np.shape, params) == {"pair": [(2,), ()], "a.b": (2,)}
