import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import TINY_TRANSLATOR, read_metrics, reversal_pairs, topic_lines, write_lines

from lexax import data, train, zoo
from lexax.train.optim.muon import orthogonalize
from lexax.train.optim.optimizers import build_schedule


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("skipgramm", {}, "did you mean skipgram"),
        ("skipgram", {"dim": 3}, "did you mean model.dim"),
        ("skipgram", {"model.dimm": 3}, "no setting model.dimm"),
        ("skipgram", {"window": "5"}, "window must be int"),
        ("skipgram", {"model": {"dim": 0}}, "model.dim must be a positive"),
        ("skipgram", {"learning_rate": float("nan")}, "learning_rate must be"),
        ("skipgram", {"epochs": 1, "minutes": 1}, "one budget"),
        ("transformer", {"model.norm": "mid"}, "pre.*post"),
        ("transformer", {"model.heads": 3}, "multiple of heads"),
    ],
)
def test_a_bad_setting_is_refused_before_the_data_is_read(recipe, settings, message):
    with pytest.raises(data.UserError, match=message):
        train.fit(recipe, "no such file", **settings)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_is_resumed_only_with_its_own_settings_and_data(vectors_run, tmp_path):
    run = shutil.copytree(vectors_run, tmp_path / "run")
    before = snapshot(run)
    for recipe, lines, settings, message in [
        ("skipgram", topic_lines(2000), {}, "model.dim was 16, not 100"),
        ("skipgram", topic_lines(2000), {"model.dim": 16, "seed": 1}, "seed was 0, not 1"),
        ("skipgram", topic_lines(2001), {"model.dim": 16}, "--data is other text"),
        ("transformer", reversal_pairs(9), {}, "recipe was skipgram"),
    ]:
        with pytest.raises(data.UserError, match=message):
            train.fit(recipe, lines, run, **settings)
    assert snapshot(run) == before
    moved = write_lines(tmp_path / "the same text", topic_lines(2000))
    train.fit(train.SkipGramRecipe(model=zoo.SkipGramConfig(dim=16)), moved, run, epochs=11)
    assert read_metrics(run)[-1]["step"] > read_metrics(vectors_run)[-1]["step"]


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_a_folder_of_other_things_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(data.UserError, match="not a lexax run"):
        train.fit("skipgram", topic_lines(50), tmp_path)
    assert snapshot(tmp_path) == {tmp_path / name: b"{}"}


def test_a_damaged_or_newer_run_is_refused_by_name(vectors_run, tmp_path):
    run = shutil.copytree(vectors_run, tmp_path / "run")
    for path in run.glob("checkpoints/*/model/**/d/*"):
        path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(data.UserError, match="damaged"):
        zoo.load(run)
    (run / "config.json").write_text(json.dumps({"lexax_format": 3}))
    with pytest.raises(data.UserError, match="format version 3"):
        zoo.load(run)


def test_a_translator_holds_out_pairs_and_scores_them(translator_run):
    last = read_metrics(translator_run)[-1]
    assert last["valid_bleu"] > 90 and last["valid_chrf"] > 90 and last["valid_loss"] < 0.3


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bfloat16", "batching": "bucketed", "accumulate": 2, "devices": None, "vocab.kind": "char"},
        {"precision": "bfloat16", "vocab.kind": "bpe", "optimizer.average": 0},
    ],
    ids=["bucketed characters", "packed byte pairs"],
)
def test_a_few_pairs_are_learned_by_heart_in_mixed_precision(settings):
    pairs = [("Guten Tag", "Good day"), ("Äpfel", "Apples"), ("你好", "Hello 👋")]
    translator = train.fit("transformer", pairs, steps=120, **TINY_TRANSLATOR | settings)
    assert translator.generate([source for source, _ in pairs], beam=1) == [target for _, target in pairs]


def test_schedules():
    linear = build_schedule(train.Optimizer(learning_rate=1.0, warmup=10))(np.arange(1000), 1000)
    assert (linear[0], linear[9], linear[504]) == pytest.approx((0.1, 1, 0.5), abs=0.01) and 0 < linear[-1] < 0.002
    step = np.arange(1, 9000)
    papers = 512**-0.5 * np.minimum(step**-0.5, step * 4000**-1.5)
    np.testing.assert_allclose(
        build_schedule(train.RECIPES["transformer-base"].optimizer)(step - 1, 9000), papers, 1e-5
    )


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_muon_keeps_singular_vectors_and_flattens_singular_values(dtype):
    matrix = np.random.default_rng(0).normal(size=(16, 48)) * np.geomspace(1, 30, 16)[:, None]
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    core = left.T @ np.asarray(jax.jit(orthogonalize, static_argnums=1)(matrix[None], dtype)[0]) @ right.T
    assert np.diag(core).min() > 0.6 and np.diag(core).max() < 1.25
    assert abs(core - np.diag(np.diag(core))).max() < 0.1


def test_a_setting_that_is_newer_than_a_run_had_its_default(translator_run, tmp_path):
    run = shutil.copytree(translator_run, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    del config["settings"]["softmax"], config["settings"]["model"]["embedding"], config["model"]["config"]["embedding"]
    (run / "config.json").write_text(json.dumps(config))
    with pytest.raises(data.UserError, match=r"softmax\.kind was 'exact', not 'sampled'"):
        train.fit("transformer", reversal_pairs(1500), run, softmax={"kind": "sampled"}, **TINY_TRANSLATOR)
    assert train.fit("transformer", reversal_pairs(1500), run, **TINY_TRANSLATOR).generate(["a b c"]) == ["C B A"]


def test_a_transformer_learns_from_spellings_samples_and_its_own_outputs():
    swapped = {"model.embedding": "char-cnn", "softmax": {"kind": "sampled", "candidates": 8}, "teacher_forcing": 0.7}
    model = train.fit("transformer", reversal_pairs(1500), steps=300, eval_every=300, **TINY_TRANSLATOR, **swapped)
    assert train.evaluate(model, reversal_pairs(50, seed=1))["bleu"] > 80
    assert model.align("a b", "B A").source == ["a", "b", "</s>"]
