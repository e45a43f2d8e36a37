import json
import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from toys import TINY_TRANSLATOR, read_metrics, reversal_pairs, topic_lines, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.data.batching.shares import WHOLE
from lexax.train.engine.sharded_job import ShardedJob
from lexax.train.recipes.settings import override
from lexax.train.tasks.vectors import words

ON_EIGHT = """
import json, sys
import jax
jax.config.update("jax_num_cpu_devices", 8)
from toys import TINY_TRANSLATOR, reversal_pairs, topic_lines
from task_data import job_of
from lexax import train
from lexax.train.recipes.settings import override
from lexax.train.engine.sharded_job import ShardedJob
from lexax.train.tasks.translation import prepare

found = {}
for mesh in "one", "data", "fsdp", "tensor", "data=2,fsdp=2,tensor=2":
    settings = {"devices": 1} if mesh == "one" else {"devices": 8, "mesh": mesh}
    settings |= {"precision": "float32", "model.dropout": 0.1, "optimizer.warmup": 1}
    recipe = override(override(train.TransformerRecipe(), TINY_TRANSLATOR), settings)
    job = prepare(recipe, reversal_pairs(300), None, None)
    sharded, losses = ShardedJob(job, recipe), []
    state = sharded.with_total_steps(sharded.init(), 10)
    for _, batch in zip(range(4), job.batches(0, sharded.share)):
        state, metrics = sharded.step(state, batch)
        losses.append(float(metrics["loss"]))
    parts = map(jax.tree.leaves, (state.params, state.optimizer))
    held = [sum(leaf.addressable_data(0).size for leaf in leaves) for leaves in parts]
    found[mesh] = {"losses": losses, "held": held}
for name in "bert-tag", "bert-embed":
    for devices in 1, 8:
        settings = {"devices": devices, "precision": "float32", "model": {"dim": 16, "layers": 1}, "batch_tokens": 512}
        recipe = override(train.RECIPES[name], settings)
        sharded = ShardedJob(job := job_of(recipe), recipe)
        metrics = sharded.step(sharded.init(), next(job.batches(0, sharded.share)))[1]
        found.setdefault(name, []).append([float(metrics[each]) for each in ("loss", "gradient_norm")])
train.fit("skipgram", topic_lines(200), sys.argv[1], steps=2, mesh="tensor", model={"dim": 16})
print(json.dumps(found))
"""


@pytest.fixture(autouse=True)
def four_devices():
    if jax.device_count() < 4:
        pytest.skip("needs 4 devices")


def test_on_eight_devices_each_mode_gives_the_one_device_loss_and_fsdp_holds_an_eighth(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    }
    found = json.loads(subprocess.check_output([sys.executable, "-c", ON_EIGHT, tmp_path], env=environment))
    for name in "bert-tag", "bert-embed":
        np.testing.assert_allclose(*found.pop(name), rtol=1e-4)
    one = found.pop("one")
    for mesh in found.values():
        np.testing.assert_allclose(mesh["losses"], one["losses"], rtol=1e-4)
    assert found["data"]["held"] == one["held"]
    np.testing.assert_allclose(np.divide(found["fsdp"]["held"], one["held"]), 1 / 8, rtol=0.02)
    assert found["tensor"]["held"][0] < one["held"][0] / 6
    # What eight devices saved opens and resumes on one.
    saved = zoo.load(tmp_path).vectors
    resumed = train.fit("skipgram", topic_lines(200), tmp_path, steps=3, devices=1, model={"dim": 16}).vectors
    assert 0 < np.abs(resumed - saved).max() < 0.5


@pytest.mark.parametrize("recipe", ["transformer", "rnnsearch"])
def test_rematerialization_changes_no_result(recipe):
    model = TINY_TRANSLATOR["model"] if recipe == "transformer" else {"dim": 16, "hidden": 16}
    settings = TINY_TRANSLATOR | {"model": model | {"dropout": 0.1}, "precision": "float32", "steps": 3}
    losses = [], []
    for remat in False, True:
        train.fit(recipe, reversal_pairs(50), remat=remat, log_every=1, on_metrics=losses[remat].append, **settings)
    np.testing.assert_allclose(*([line["loss"] for line in run] for run in losses), rtol=1e-5)


def test_a_dry_run_counts_without_allocating_or_writing(tmp_path, lexax):
    corpus = write_lines(tmp_path / "corpus", topic_lines(4000))
    sizes = "--model.dim", 2048, "--model.layers", 2, "--optimizer.kind", "adamw", "--batch-tokens", 16384

    def dry_run(*flags):
        lines = lexax("train", "gpt2", "--data", corpus, "--out", tmp_path / "run", "--dry-run", *sizes, *flags)
        return {name: float(value) for name, value in (line.split("\t") for line in lines[1:])}

    before = sum(array.nbytes for array in jax.live_arrays())
    plain, lean = dry_run("--devices", 1), dry_run("--devices", 4, "--mesh", "fsdp", "--remat")
    assert plain["parameters"] == pytest.approx(2 * 12 * 2048**2, rel=0.02)
    assert plain["flops_per_step"] == pytest.approx(6 * plain["parameters"] * 16384, rel=0.15)
    assert 1.15 < lean["flops_per_step"] / plain["flops_per_step"] < 1.4
    assert plain["state_gb_per_device"] == pytest.approx(12e-9 * plain["parameters"], rel=0.01)
    assert lean["state_gb_per_device"] == pytest.approx(plain["state_gb_per_device"] / 4, rel=0.01)
    assert lean["memory_gb_per_device"] < plain["memory_gb_per_device"] / 2
    assert not (tmp_path / "run").exists() and sum(array.nbytes for array in jax.live_arrays()) < before + 1e6


def test_a_profile_and_the_share_of_the_peak(tmp_path):
    train.fit("skipgram", topic_lines(100), tmp_path, steps=10, profile=True)
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert 0 < read_metrics(tmp_path)[-1]["peak_share"] < 1


@pytest.mark.parametrize("mesh", ["data", "data=2,tensor=2"])
def test_decoding_on_a_mesh(mesh, translator_run):
    sources = [source for source, _ in reversal_pairs(7, seed=5)]
    alone, shared = zoo.load(translator_run), train.shard(zoo.load(translator_run), mesh)
    assert len(shared.params["embedding"].devices()) == jax.device_count()
    controls = {"no_repeat_ngram_size": 2, "repetition_penalty": 1.5, "min_new_tokens": 3, "first_tokens": [5]}
    for search in {"beam": 3}, {"temperature": 2.0}, {"beam": 2} | controls, {"top_k": 4} | controls:
        assert shared.generate(sources, **search) == alone.generate(sources, **search)


def test_word_tables_are_split_and_never_sent_whole():
    recipe = override(
        train.SkipGramRecipe(), {"mesh": "data=2,tensor=2", "devices": 4, "model.dim": 14, "vocab.min_count": 1}
    )
    job = words.prepare(recipe, [f"a{number} b{number}" for number in range(1001)], None, None)
    sharded = ShardedJob(job, recipe)
    chex.assert_shape(sharded.init().params["inputs"].addressable_data(0), (2002, 7))
    program = sharded.traced(next(job.batches(0, WHOLE))).lower().compile().as_text().splitlines()
    talk = [line.partition("(%")[0] for line in program if " all-reduce(" in line or " all-gather(" in line]
    assert talk and not any("[2002," in line for line in talk)


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("transformer", {"mesh": "fsdp=3"}, "needs a multiple of 3 devices, and there are 4"),
        ("transformer", {"mesh": "data=1,tensor=2"}, "needs 2 devices"),
        ("transformer", {"mesh": "fsdp,tensor"}, "all but one with a size"),
        ("transformer", {"mesh": "tensor", "model": {"dim": 9, "heads": 1, "hidden": 9}, "vocab.size": 261}, "none of"),
        ("skipgram", {"mesh": "tensor", "model.dim": 10}, "10 numbers .* do not divide among 4"),
        ("skipgram", {"cluster": "first:1234"}, "together with hosts and host"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused(recipe, settings, message):
    with pytest.raises(UserError, match=message):
        train.fit(recipe, reversal_pairs(50) if recipe == "transformer" else topic_lines(50), devices=4, **settings)
