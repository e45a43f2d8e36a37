"""Checkpoints in and out, against transformers itself, which runs in an environment of its own."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from lexax import zoo
from lexax.data import UserError
from lexax.zoo.formats.huggingface import family as hub
from lexax.zoo.formats.huggingface.files import read_weights

TEXTS = ["A dog runs.", "Größere Häuser: naïve café, 東京の天気, привет 🙂 and", "A"]
PAIRS = list(zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True))
BERT = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "num_hidden_layers": 2}
MODERN = {"model_type": "modernbert", "num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 6}
MODERN |= {"pad_token_id": 1, "classifier_pooling": "mean"}
FAMILIES = {
    "bert": ("google-bert/bert-base-uncased", BERT),
    "roberta": ("FacebookAI/roberta-base", BERT),
    "distilbert": ("distilbert/distilbert-base-uncased", {"dim": 16, "n_heads": 2, "hidden_dim": 24, "n_layers": 2}),
    "xlm-roberta": ("FacebookAI/xlm-roberta-base", BERT),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", BERT),
    "modernbert": ("FacebookAI/roberta-base", BERT | MODERN),
    "gpt2": ("distilbert/distilgpt2", {"n_embd": 16, "n_head": 2, "n_layer": 2}),
}
TINY = [
    *(
        f"{family} {head}"
        for family in ("bert", "roberta", "distilbert")
        for head in ("MaskedLM", "SequenceClassification")
    ),
    "bert QuestionAnswering",
    "xlm-roberta TokenClassification",
    "mpnet SequenceClassification",
    *(f"modernbert {head}" for head in ("MaskedLM", "SequenceClassification", "TokenClassification")),
    "gpt2 CausalLM",
]
MINILM, LINES = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, "", "many words " * 300]
RESNETS, PIXELS = ("basic", "bottleneck"), np.random.default_rng(0).integers(256, size=(2, 75, 64, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, transformers):
    """For each checkpoint, its job and what transformers made of it."""
    folder, jobs = tmp_path_factory.mktemp("hub"), {}
    for name in TINY:
        family, head = name.split()
        like, make = FAMILIES[family]
        texts = TEXTS if family == "gpt2" else PAIRS
        jobs[name] = {
            "model": str(folder / name),
            "auto": f"AutoModelFor{head}",
            "like": like,
            "make": make,
            "texts": texts,
        }
    jobs["gpt2 CausalLM"]["generate"] = 12
    jobs[MINILM] = {"model": MINILM, "auto": "AutoModel", "texts": PAIRS, "embed": LINES}
    make = BERT | {"model_type": "electra", "embedding_size": 16}
    jobs["electra"] = jobs["bert MaskedLM"] | {"model": str(folder / "electra"), "auto": "AutoModel", "make": make}
    np.save(folder / "pixels.npy", PIXELS)
    for kind in RESNETS:
        make = {"layer_type": kind, "embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [2, 1, 2, 1]}
        jobs[kind] = {"model": str(folder / kind), "make": make, "pixels": str(folder / "pixels.npy")}
    return dict(zip(jobs, zip(jobs.values(), transformers(list(jobs.values())), strict=True), strict=True))


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())


def inputs_of(arrays):
    return [arrays[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in arrays]


@pytest.mark.parametrize("name", [*TINY, MINILM])
def test_tokens_outputs_layers_and_gradients_match(name, theirs):
    job, arrays = theirs[name]
    model, inputs, real = zoo.load(job["model"]), inputs_of(arrays), arrays["attention_mask"] == 1
    ids = np.concatenate(model.tokenizer.ids(TEXTS)) if "gpt2" in name else model.tokenize(PAIRS).tokens.values
    np.testing.assert_array_equal(ids, arrays["input_ids"][real])

    def real_outputs(params):
        output = model.module.apply({"params": params}, *inputs)
        output = output if output.ndim == 2 else output[real]
        return jnp.sin(output).mean(), output

    (_, output), gradients = jax.jit(jax.value_and_grad(real_outputs, has_aux=True))(model.params)
    assert_close(output, arrays["output"] if arrays["output"].ndim == 2 else arrays["output"][real])
    layers = zoo.all_layers(model.module, model.params, *inputs)
    assert_close(layers.states[:, real], arrays["states"][:, real])
    assert_close(layers.weights.swapaxes(2, 3)[:, real], arrays["weights"].swapaxes(2, 3)[:, real])
    if "make" in job:
        expected = {key.removeprefix("gradient "): arrays[key] for key in arrays if key.startswith("gradient ")}
        ours = hub.FAMILIES[name.split()[0]].write_weights(gradients, model.module)
        largest = max(np.abs(each).max() for each in expected.values())
        assert ours.keys() == expected.keys()
        for key, gradient in expected.items():
            np.testing.assert_allclose(ours[key], gradient, atol=1e-4 * largest, err_msg=key)
    if "SequenceClassification" in name:
        assert_close(model.logits(PAIRS), arrays["output"])
    if "gpt2" in name:
        assert model.generate(TEXTS, max_new_tokens=12) == arrays["greedy"].tolist()


def test_the_manuals_new_family_matches(theirs, monkeypatch):
    job, arrays = theirs["electra"]
    monkeypatch.setitem(hub.FAMILIES, "electra", None)
    with pytest.raises(UserError, match="model_type is 'electra'"):
        zoo.load(job["model"])
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text().split("## A new checkpoint family")[1]
    exec(manual.split("```")[1].removeprefix("python"), {})
    model, real = zoo.load(job["model"]), arrays["attention_mask"] == 1
    assert_close(model.module.apply({"params": model.params}, *inputs_of(arrays))[real], arrays["output"][real])


def test_sentence_vectors_match_with_their_length_limit(theirs, messages):
    vectors = theirs[MINILM][1]["vectors"]
    assert_close(zoo.load(MINILM).embed(LINES), vectors)
    assert "1 of 5 inputs were truncated to the model's 256 tokens" in messages.text
    narrow = zoo.load(MINILM, precision="bfloat16").embed(LINES[:2])
    assert 1e-5 < np.abs(narrow - vectors[:2]).max() < 5e-3


def test_exports_open_in_transformers_unchanged(theirs, transformers, tmp_path):
    jobs, theirs = [], {name: found for name, found in theirs.items() if name not in (*RESNETS, "electra")}
    for index, (job, _) in enumerate(theirs.values()):
        zoo.load(job["model"]).save(tmp_path / str(index))
        jobs.append({key: value for key, value in job.items() if key != "make"} | {"model": str(tmp_path / str(index))})
    for (_, before), after in zip(theirs.values(), transformers(jobs), strict=True):
        np.testing.assert_array_equal(after["input_ids"], before["input_ids"])
        real = before["attention_mask"] == 1 if before["output"].ndim == 3 else slice(None)
        assert_close(after["output"][real], before["output"][real])
    assert_close(after["vectors"], before["vectors"])
    assert zoo.load(jobs[-1]["model"]).pooling == zoo.load(MINILM).pooling


@pytest.fixture
def copy(theirs, tmp_path):
    """A tiny BERT's folder, with its weights to change and save as one file."""
    folder = shutil.copytree(theirs["bert MaskedLM"][0]["model"], tmp_path / "copy")
    assert len(list(folder.glob("model-*.safetensors"))) > 1
    return folder, read_weights(folder)


def test_old_names_narrow_weights_and_a_bare_vocabulary(copy):
    (folder, weights), before = copy, zoo.load(copy[0])
    renamed = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weights[key] for key in weights
    }
    save_file({key: array.astype(ml_dtypes.bfloat16) for key, array in renamed.items()}, folder / "model.safetensors")
    (folder / "tokenizer.json").unlink()
    before.tokenizer.backend.model.save(str(folder))
    np.testing.assert_allclose(zoo.load(folder).embed(TEXTS), before.embed(TEXTS), atol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "xlnet"}, "model_type is 'xlnet'"),
        ({"architectures": ["BertForMultipleChoice"]}, "architecture is BertForMultipleChoice"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type is 'relative_key'"),
        ({"hidden_act": "swish"}, "activation is 'swish'"),
        ({"is_decoder": True}, "is_decoder"),
        ({"num_hidden_layers": 3}, r"lacks 15 weights that it needs: encoder\.layer\.2"),
        ({"intermediate_size": 8}, "has the shape"),
        ({"architectures": ["BertForQuestionAnswering"]}, "qa_outputs"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(copy, change, message):
    path = copy[0] / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        zoo.load(copy[0])


def test_pickles_and_paths_outside_the_folder_are_never_opened(copy):
    index = copy[0] / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "../outside.safetensors"}}))
    with pytest.raises(UserError, match="not a file of the checkpoint"):
        zoo.load(copy[0])
    index.rename(copy[0] / "pytorch_model.bin")
    with pytest.raises(UserError, match="never opens pickled"):
        zoo.load(copy[0])


@pytest.mark.parametrize("name", ["typo", "runs/typo", "here/typo", "./typo", "vectors.txt", "a/b/c", "two words"])
def test_a_mistyped_path_is_not_looked_up(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("it was looked up"))
    (tmp_path / "here").mkdir()
    with pytest.raises(UserError, match=r"does not exist$"):
        zoo.load(name)


@pytest.mark.parametrize("kind", RESNETS)
def test_resnet_features(kind, theirs):
    job, expected = theirs[kind]
    model = zoo.load(job["model"])
    assert_close(jax.jit(model.module.apply)({"params": model.params}, PIXELS), expected["output"])


def test_gpt2_with_8_bit_weights(theirs, tmp_path):
    job, expected = theirs["gpt2 CausalLM"]
    model, real = zoo.load(job["model"], precision="int8"), expected["attention_mask"] == 1
    logits = jax.jit(model.module.apply)({"params": model.params}, expected["input_ids"], real)
    np.testing.assert_allclose(logits[real], expected["output"][real], atol=0.03 * np.abs(expected["output"]).max())
    assert model.generate(TEXTS, max_new_tokens=5)[0] == model.generate(TEXTS[:1], max_new_tokens=5)[0]
    with pytest.raises(UserError, match="cannot be saved"):
        model.save(tmp_path)
    with pytest.raises(UserError, match="int8 is for Transformers that generate text"):
        zoo.load(MINILM, precision="int8")


def with_settings(folder, **files):
    for name, changes in files.items():
        path = folder / f"{name}.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
    return folder


@pytest.fixture
def gpt2_copy(theirs, tmp_path):
    return shutil.copytree(theirs["gpt2 CausalLM"][0]["model"], tmp_path / "copy")


def test_generation_settings_are_followed_and_exported(gpt2_copy, tmp_path):
    plain = zoo.load(gpt2_copy)
    (first,) = plain.tokenizer.ids(plain.generate(TEXTS[:1], max_new_tokens=1))[0]
    settings = {"generation_config": {"eos_token_id": [50256, first]}, "tokenizer_config": {"add_prefix_space": False}}
    zoo.load(with_settings(gpt2_copy, **settings)).save(tmp_path / "exported")
    assert zoo.load(tmp_path / "exported").generate(TEXTS[:1]) == plain.tokenizer.decode([[first]])

    spaced = zoo.load(with_settings(gpt2_copy, tokenizer_config={"add_prefix_space": True}))
    assert spaced.tokenizer.ids(["dog"]) == plain.tokenizer.ids([" dog"])


@pytest.mark.parametrize(
    "file, name, value",
    [
        ("generation_config", "typical_p", 0.9),
        ("tokenizer_config", "add_bos_token", True),
        ("tokenizer_config", "tokenizer_class", "BertJapaneseTokenizer"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(gpt2_copy, file, name, value):
    with pytest.raises(UserError, match=name):
        zoo.load(with_settings(gpt2_copy, **{file: {name: value}})).generate(TEXTS[:1])


def test_a_revision_is_recorded_and_can_be_pinned():
    revision = zoo.load(MINILM).revision
    assert revision.startswith(f"{MINILM}@") and zoo.load(revision).revision == revision
