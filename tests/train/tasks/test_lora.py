"""LoRA on a Hugging Face checkpoint: narrow bases, runs that hold only adapters, and PEFT's format."""

import json
import shutil

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file, save_file
from toys import Interruption, interrupt_at, labelled_lines, read_metrics, topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.zoo.kernels.int8 import Int8Matrix
from lexax.zoo.kernels.matmul import FrozenMatrix, matmul

LINES, TOKENS = topic_lines(40), np.arange(4, 12)[None]
SETTINGS = {"steps": 4, "log_every": 1, "batch_tokens": 128, "length": 16, "precision": "float32", "model.dropout": 0.0}
SETTINGS |= {"lora": 2, "lora_alpha": 6, "optimizer.learning_rate": 0.02, "devices": 1}
TUNING = {
    "gpt2": (LINES, SETTINGS | {"lora_targets": ["query", "value", "feed-forward-output"]}),
    "bert-classify": (labelled_lines(40), SETTINGS),
}


def make_with_peft(folder, tokens):
    """Tiny models, each with a random adapter. Gives their logits."""
    import peft
    import torch
    import transformers as t

    torch.manual_seed(0)
    bert = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "num_hidden_layers": 1}
    found = {}
    for name, like, sizes in [
        ("gpt2", "distilbert/distilgpt2", {"n_embd": 16, "n_head": 2, "n_layer": 1}),
        ("bert-classify", "google-bert/bert-base-uncased", bert),
    ]:
        base, config = f"{folder}/{name}", t.AutoConfig.from_pretrained(like, initializer_range=0.3, **sizes)
        (t.GPT2LMHeadModel if name == "gpt2" else t.BertForPreTraining)(config).save_pretrained(base)
        t.AutoTokenizer.from_pretrained(like).save_pretrained(base)
        if name == "gpt2":
            model = t.AutoModelForCausalLM.from_pretrained(base)
            options = {"task_type": "CAUSAL_LM", "target_modules": "all-linear", "use_rslora": True}
        else:
            model = t.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
            options = {"task_type": "SEQ_CLS", "rank_pattern": {"value": 2}}
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=3, init_lora_weights=False, **options))
        model.save_pretrained(f"{base}-adapter")
        found[name] = model.eval()(torch.tensor(tokens)).logits[..., :50].detach()
    return found


def run_with_peft(folder, tokens):
    import peft
    import torch

    models = {
        "gpt2": peft.AutoPeftModelForCausalLM.from_pretrained(f"{folder}/gpt2"),
        "bert-classify": peft.AutoPeftModelForSequenceClassification.from_pretrained(
            f"{folder}/bert-classify", num_labels=3
        ),
    }
    return {name: model(torch.tensor(tokens)).logits[..., :50].detach() for name, model in models.items()}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, in_peers):
    folder = tmp_path_factory.mktemp("peft")
    return folder, in_peers(make_with_peft, folder, TOKENS.tolist())


@pytest.fixture(scope="module")
def runs(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    for name, (data, settings) in TUNING.items():
        train.fit(name, data, folder / name, init=theirs[0] / name, **settings)
    return folder


def logits(source):
    model = zoo.load(source)
    return jax.jit(model.module.apply)({"params": model.params}, TOKENS)[..., :50]


def losses(run):
    return [line["loss"] for line in read_metrics(run)]


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_frozen_matrix_passes_the_gradients_of_the_merged_one(precision):
    shapes = (5, 8), (8, 6), (8, 2), (2, 6)
    rows, matrix, down, up = (np.random.default_rng(0).normal(size=shape).astype("f") for shape in shapes)
    if precision == "int8":
        base = Int8Matrix.of(matrix)
        plain = base.values.T * base.input_scale[:, None] * base.output_scale + base.means[:, None]
    else:
        plain = (base := matrix.astype(jax.numpy.bfloat16)).astype("f")

    def results(function):
        return jax.jit(jax.value_and_grad(lambda *given: jax.numpy.sin(function(*given)).sum(), (0, 1, 2)))(
            rows, down, up
        )

    ours = results(lambda rows, down, up: matmul(rows, FrozenMatrix(base, down, up, 0.5)))
    chex.assert_trees_all_close(ours, results(lambda rows, down, up: rows @ (plain + down @ up * 0.5)), atol=1e-4)


@pytest.mark.parametrize("name", TUNING)
def test_an_adapter_from_peft_gives_its_logits(name, theirs):
    np.testing.assert_allclose(logits(theirs[0] / f"{name}-adapter"), theirs[1][name], atol=1e-4)


def test_exports_give_the_logits_of_the_run(theirs, runs, tmp_path, lexax, in_peers):
    for name in TUNING:
        lexax("export", runs / name, "--format", "peft", "--out", tmp_path / name)
    for name, found in in_peers(run_with_peft, tmp_path, TOKENS.tolist()).items():
        np.testing.assert_allclose(logits(runs / name), found, atol=1e-4)
        np.testing.assert_allclose(logits(tmp_path / name), found, atol=1e-4)
    assert zoo.load(tmp_path / "bert-classify").labels == ["a", "b", "c"]
    lexax("export", runs / "gpt2", "--format", "hf", "--out", tmp_path / "merged")
    np.testing.assert_array_equal(logits(tmp_path / "merged"), logits(runs / "gpt2"))
    assert np.abs(logits(runs / "gpt2") - logits(theirs[0] / "gpt2")).max() > 0.1
    with pytest.raises(UserError, match="peft is for a run with --lora"):
        zoo.load(tmp_path / "merged").save(tmp_path / "none", "peft")


def test_an_adapter_can_be_trained_on(theirs, runs, tmp_path):
    data, settings = TUNING["gpt2"]
    zoo.load(runs / "gpt2").save(tmp_path / "adapter", "peft")
    tuned = train.fit(
        "gpt2", data, init=tmp_path / "adapter", **settings | {"steps": 1, "optimizer.learning_rate": 1e-9}
    )
    chex.assert_trees_all_close(tuned.params, zoo.load(runs / "gpt2").params, atol=1e-6)
    with pytest.raises(UserError, match="--lora-precision needs a Hugging Face checkpoint"):
        train.fit("gpt2", data, init=runs / "gpt2", lora_precision="int8", **settings)


def test_a_run_holds_only_adapters_and_checks_its_base(theirs, runs, tmp_path):
    (data, settings), run = TUNING["gpt2"], tmp_path / "run"
    base = shutil.copytree(theirs[0] / "gpt2", tmp_path / "base")
    with pytest.raises(Interruption):
        train.fit("gpt2", data, run, init=base, save_every=2, on_metrics=interrupt_at(3), **settings)
    train.fit("gpt2", data, run, init=base, **settings)
    chex.assert_trees_all_equal(saved := zoo.load_variables(run), zoo.load_variables(runs / "gpt2"))
    assert {path[-2:] for path in flatten_dict(saved)} == {
        (matrix, factor) for matrix in ("query", "value", "contract") for factor in ("down", "up")
    }
    assert json.loads((run / "config.json").read_text())["lexax_format"] == 2

    weights = load_file(base / "model.safetensors")
    weights["transformer.ln_f.bias"][0] += 1
    save_file(weights, base / "model.safetensors")
    for message in "now has other weights", "needs its base model: the folder .* does not exist. If it has moved":
        with pytest.raises(UserError, match=message):
            zoo.load(run)
        with pytest.raises(UserError, match=message):
            train.fit("gpt2", data, run, init=base, **settings | {"steps": 6})
        shutil.rmtree(base, ignore_errors=True)


def test_an_int8_base_on_a_mesh_trains_like_float32(theirs, runs, tmp_path):
    data, settings = TUNING["gpt2"]
    settings = settings | {"devices": 4, "mesh": "fsdp=2,tensor=2", "remat": True, "accumulate": 2, "valid": LINES[:3]}
    model = train.fit("gpt2", data, tmp_path, init=theirs[0] / "gpt2", lora_precision="int8", **settings)
    np.testing.assert_allclose(losses(tmp_path), losses(runs / "gpt2"), rtol=0.01)
    assert losses(tmp_path) != losses(runs / "gpt2")
    assert read_metrics(tmp_path)[-1]["valid_loss"] == pytest.approx(train.evaluate(model, LINES[:3])["loss"], rel=0.05)


@pytest.mark.parametrize(
    "change",
    [
        {"use_dora": True},
        {"peft_type": "IA3"},
        {"bias": "all"},
        {"init_lora_weights": "pissa"},
        {"task_type": "SEQ_CLS"},
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(change, theirs, tmp_path):
    config = shutil.copytree(theirs[0] / "gpt2-adapter", tmp_path / "copy") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=next(iter(change))):
        zoo.load(config.parent)


def test_no_weight_of_an_adapter_is_ignored(theirs, tmp_path):
    file = shutil.copytree(theirs[0] / "gpt2-adapter", tmp_path / "copy") / "adapter_model.safetensors"
    save_file(load_file(file) | {"base_model.model.lm_head.lora_A.weight": np.ones((4, 16), "f")}, file)
    with pytest.raises(UserError, match=r"cannot apply: lm_head\.lora_A"):
        zoo.load(file.parent)
