"""What every recipe must do. A new recipe is covered by being listed.

A new architecture adds a line below, and a new task one to task_data.py.
"""

import dataclasses
import shutil
from functools import cache, partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from task_data import TASKS, job_of, save_starting_vectors, with_settings
from toys import (
    Interruption,
    coloured_corners,
    interrupt_at,
    read_metrics,
)

from lexax import train, zoo
from lexax.data.batching.shares import WHOLE
from lexax.data.tokenizers.learned import END, START
from lexax.train.engine.sharded_job import ShardedJob
from lexax.train.engine.storage import claims
from lexax.train.engine.storage.checkpoints import Progress
from lexax.train.recipes.base import NetworkRecipe
from lexax.train.recipes.settings import flatten, override
from lexax.zoo import decoding
from lexax.zoo.formats import run_folder

# For each architecture, the shapes of its inputs and of its output, for a vocabulary of 1,000.
SHAPES = {
    zoo.SkipGramConfig: ([(2,)], (2, 1000)),
    zoo.CBOWConfig: ([(2, 10)], (2, 1000)),
    zoo.FastTextConfig: ([(2, 20)], (2, 1000)),
    zoo.Doc2VecConfig: ([(2,), (2, 10)], (2, 1000)),
    zoo.SIFConfig: ([(2, 100)], (2, 100)),
    zoo.TextCNNConfig: ([(2, 2)], (2, 2)),
    **dict.fromkeys((zoo.ShowTellConfig, zoo.ShowAttendTellConfig), ([(2, 224, 224, 3), (2, 5)], (2, 5, 1000))),
    **dict.fromkeys((zoo.T5Config, zoo.BartConfig), ([(2, 7), (2, 5)], (2, 5, 1000))),
    zoo.SkipThoughtConfig: ([(2, 7)], (2, 512)),
    **dict.fromkeys((zoo.RecurrentLMConfig, zoo.BertConfig, zoo.GPT2Config), ([(2, 7)], (2, 7, 1000))),
    zoo.LlamaConfig: ([(2, 7)], (2, 7, 1000)),
    **dict.fromkeys(
        (zoo.TransformerConfig, zoo.SutskeverConfig, zoo.EncoderDecoderConfig, zoo.RNNSearchConfig, zoo.GNMTConfig),
        ([(2, 7), (2, 5)], (2, 5, 1000)),
    ),
}
SMALL = {
    "model.dim": 32,
    "model.heads": 2,
    "model.key_value_heads": 1,
    "model.hidden": 64,
    "model.encoder_layers": 1,
    "model.decoder_layers": 2,
    "model.layers": 2,
    "model.decoder_hidden": 64,
    "model.context": 32,
    "model.image_size": 64,
    "encoder": "small",
    "vocab.kind": "word",
    "optimizer.warmup": 5,
    "optimizer.learning_rate": 0.01,
    "model.max_length": 64,
    "batch_tokens": 256,
    "precision": "float32",
    "devices": 1,
    "log_every": 1,
}
NO_NOISE = {"model.dropout": 0.0, "model.input_dropout": 0.0, "word_dropout": 0.0, "label_smoothing": 0.0}
MESH = {True: "fsdp=2,tensor=2", False: "data=2,tensor=2"}
STEPS, CONFIG = 8, {"recipe": "any", "settings": {}}


# Settings that switch to other equations count as recipes here.
ALL = train.RECIPES | {
    f"doc2vec {mode}": override(train.RECIPES["doc2vec"], {"model.mode": mode}) for mode in ("dm-mean", "dm-concat")
}


def distinct_when_small():
    small = {}
    for name, recipe in ALL.items():
        # A preset that changes only sizes and rates has the same equations as its bare recipe.
        shrunk = with_settings(recipe, SMALL)
        words = [value for value in flatten(dataclasses.asdict(shrunk)).values() if isinstance(value, str | bool)]
        small.setdefault((type(recipe), *(word for word in words if word not in ("muon", "adamw"))), (name, shrunk))
    return dict(small.values())


RECIPES = distinct_when_small()
DECODERS = [name for name, recipe in RECIPES.items() if hasattr(zoo.build(recipe.model, 10), "advance")]
every_recipe, every_decoder = pytest.mark.parametrize("name", RECIPES), pytest.mark.parametrize("name", DECODERS)


@pytest.fixture(scope="module", autouse=True)
def starting_vectors(tmp_path_factory):
    path = save_starting_vectors(tmp_path_factory.mktemp("init") / "vectors")
    RECIPES["sif"] = override(RECIPES["sif"], {"init": path, "model.components": 1})


def fit(name, out, **settings):
    return train.fit(RECIPES[name], TASKS[RECIPES[name].task].data, out, steps=STEPS, **settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For a recipe's name, the folder and the model of an unbroken run."""
    runs = {}

    def get(name):
        if name not in runs:
            folder = tmp_path_factory.mktemp(name)
            runs[name] = folder, fit(name, folder)
        return runs[name]

    return get


@cache
def start_job(name):
    """With no dropout or smoothing. Two tests share it, since compiling it is most of their time."""
    job = job_of(recipe := with_settings(RECIPES[name], NO_NOISE))
    state = ShardedJob(job, recipe).init().replace(total_steps=jnp.int32(200))
    step = jax.jit(lambda state, batch: job.step(state, batch, jax.random.key(0)))
    return step, state, next(job.batches(0, WHOLE))


@pytest.mark.parametrize("name", ALL)
def test_shapes_at_full_size(name):
    module, (inputs, output) = zoo.build(ALL[name].model, 1000, dtype=jnp.bfloat16), SHAPES[type(ALL[name].model)]
    outputs, variables = jax.eval_shape(module.init_with_output, jax.random.key(0), *(np.ones(s, "i") for s in inputs))
    chex.assert_shape(outputs, output)
    assert {leaf.dtype for leaf in jax.tree.leaves((outputs, variables))} == {np.dtype("float32")}


@every_recipe
def test_overfits_one_batch_and_padding_changes_nothing(name):
    recipe, (step, state, batch) = RECIPES[name], start_job(name)
    for number in range(200):
        if number == 10:
            (plain, plain_metrics), (padded, padded_metrics) = (
                step(state, batch),
                step(state, TASKS[recipe.task].pad(batch)),
            )
            chex.assert_trees_all_close(plain_metrics, padded_metrics, rtol=1e-4)
            after_padded = flatten_dict(padded.params, sep="/")
            for path, leaf in flatten_dict(plain.params, sep="/").items():
                if path not in TASKS[recipe.task].inert:
                    np.testing.assert_allclose(leaf, after_padded[path], rtol=1e-6, atol=1e-4, err_msg=path)
        state, metrics = step(state, batch)
        state = state.replace(step=state.step + 1)
    assert metrics["loss"] < TASKS[recipe.task].overfitted


@every_recipe
def test_resume_equals_an_unbroken_run_bit_for_bit(name, trained, tmp_path, messages):
    folder, unbroken = trained(name)
    with pytest.raises(Interruption):
        fit(name, tmp_path, save_every=3, on_metrics=interrupt_at(5))
    resumed = fit(name, tmp_path)
    assert "from step 3" in messages.text
    chex.assert_trees_all_equal(resumed.params, unbroken.params)
    assert [(m["step"], m["loss"]) for m in read_metrics(tmp_path)] == [
        (m["step"], m["loss"]) for m in read_metrics(folder)
    ]


@every_recipe
def test_one_device_equals_four_and_a_run_moves_between_them(name, trained, tmp_path):
    if jax.device_count() < 4:
        pytest.skip("needs 4 devices")
    with pytest.raises(Interruption):
        fit(
            name,
            tmp_path,
            devices=4,
            mesh=MESH[isinstance(RECIPES[name], NetworkRecipe)],
            save_every=6,
            on_metrics=interrupt_at(7),
        )
    fit(name, tmp_path, devices=1)
    four, one = ([m["loss"] for m in read_metrics(folder)] for folder in (tmp_path, trained(name)[0]))
    np.testing.assert_allclose(four, one, rtol=1e-4)


@every_recipe
def test_save_and_load_change_nothing(name, trained, tmp_path):
    recipe = RECIPES[name]
    step, state, batch = start_job(name)
    state, _ = step(state, batch)
    with claims.claim(tmp_path / "state", CONFIG) as (_, checkpoints):
        run_folder.write_config(tmp_path / "state", CONFIG)
        checkpoints.save(1, state, Progress())
    with claims.claim(tmp_path / "state", CONFIG) as (_, checkpoints):
        restored = checkpoints.restore(jax.tree.map(jnp.zeros_like, state))
    chex.assert_trees_all_equal(restored.replace(total_steps=state.total_steps), state)
    chex.assert_trees_all_equal(zoo.load_variables(tmp_path / "state"), jax.device_get(state.variables))

    folder, model = trained(name)
    moved = zoo.load(shutil.copytree(folder, tmp_path / "moved [to] a différent place"))
    assert moved.module == model.module and moved.module.config == recipe.model
    chex.assert_trees_all_equal(moved.params, model.params)


SOURCE = np.array([[5, 6, 7, 8, END], [9, 4, END, 0, 0]], np.int32)


TARGET = np.array([[START, 7, 5, 9], [START, 4, 4, 6]], np.int32)


def inputs_and_logits(model):
    """What a decoder starts from, and the logits of a full pass over `TARGET` after it."""
    apply = partial(jax.jit(model.module.apply), {"params": model.params})
    if isinstance(model, zoo.Translator):
        return SOURCE, apply(SOURCE, TARGET)
    if isinstance(model, zoo.Captioner):
        pixels = np.stack([image for image, _ in coloured_corners(2)])
        return pixels, apply(pixels, TARGET)
    lengths = np.count_nonzero(SOURCE, axis=1)
    whole = [
        apply(np.append(SOURCE[row, :length], TARGET[row])[None])[0, length:] for row, length in enumerate(lengths)
    ]
    return (SOURCE, lengths), np.stack(whole)


@every_decoder
def test_cached_decoding_equals_the_full_pass(name, trained):
    model = trained(name)[1]
    inputs, full = inputs_and_logits(model)
    decoder = decoding.decoder_of(model.module, 6, START, END)
    context, carry = jax.jit(decoder.start)(model.params, inputs)
    chex.assert_tree_shape_prefix((context, carry), (2,))
    advance = jax.jit(decoder.advance)
    for position in range(4):
        logits, carry = advance(model.params, context, carry, TARGET[:, position])
        np.testing.assert_allclose(logits[:, END:], full[:, position, END:], atol=1e-4)


@every_decoder
def test_beam_one_equals_greedy(name, trained):
    model = trained(name)[1]
    task = decoding.decoder_of(model.module, 8, START, END), model.params, inputs_and_logits(model)[0]
    greedy, beam = jax.jit(lambda: (decoding.greedy(*task), decoding.beam_search(*task, beam=1)))()
    chex.assert_trees_all_equal((greedy.tokens, greedy.lengths), (beam.tokens, beam.lengths))


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if isinstance(recipe, NetworkRecipe)])
def test_the_stablehlo_export_computes_the_same(name, trained, tmp_path):
    model = trained(name)[1]
    zoo.export_stablehlo(model, tmp_path / "model", length=6)
    exported = jax.export.deserialize((tmp_path / "model").read_bytes())
    inputs = [np.random.default_rng(0).integers(1, 5, (2, *each.shape[1:]), each.dtype) for each in exported.in_avals]
    expected = jax.jit(model.module.apply)({"params": model.params}, *inputs)
    np.testing.assert_allclose(exported.call(*inputs), expected, atol=1e-4)
