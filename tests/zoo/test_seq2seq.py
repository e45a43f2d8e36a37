"""T5, BART and Marian against transformers, on small random models with the tokenizer files that real ones have."""

import io
import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest
import sentencepiece
import tokenizers
from toys import reversal_pairs, topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.tasks.translation import translation_loss
from lexax.zoo.abilities import Output
from lexax.zoo.formats.huggingface.family import FAMILIES

SOURCES = [">>fra<< A dog runs , doesn't it ?", "Größere  Häuser: ﬁne café, 東京 🙂 <extra_id_1>" + " a1 b2" * 3, "A"]
TARGETS = ["Ein Hund rennt.", "c3", "naïve a1 a2 <mask> a3 b1 b2 b3 c1"]
SEARCHES = {"greedy": {"num_beams": 1, "max_new_tokens": 12}, "beam": {"num_beams": 3, "max_new_tokens": 12}}
T5 = {"d_model": 16, "d_kv": 4, "num_heads": 3, "d_ff": 24, "num_layers": 2, "decoder_start_token_id": 0}
T5 |= {"vocab_size": 80, "num_decoder_layers": 1, "relative_attention_num_buckets": 8}
T5 |= {"relative_attention_max_distance": 12, "model_type": "t5"}
GATED = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_layers": 1}
BART = {"d_model": 16, "max_position_embeddings": 128, "encoder_layers": 1, "decoder_layers": 2}
BART |= {
    f"{stack}_{size}": n for stack in ("encoder", "decoder") for size, n in [("attention_heads", 2), ("ffn_dim", 24)]
}
MARIAN = BART | {"model_type": "marian", "activation_function": "swish", "scale_embedding": True, "decoder_layers": 1}
NAMES = "t5", "t5 v1.1", "mt5", "bart", "marian"
TINY = {"model": {"dim": 16, "heads": 2, "hidden": 16, "encoder_layers": 1, "decoder_layers": 1}}
QUICK = {"steps": 3, "devices": 1, "precision": "float32", "optimizer": {"kind": "adamw"}}
PAIRS = reversal_pairs(40)


def sentencepiece_model(lines, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=70,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def write_tokenizer(name, folder):
    """Gives the config of a model for it, and its generation settings."""
    lines = [*SOURCES[:1], *TARGETS[:1], "Größere Häuser fine café . ! 's 'm", *topic_lines(50)]
    if name == "bart":  # As in bart-large-cnn, the model has no row for <mask>.
        learned = tokenizers.ByteLevelBPETokenizer()
        learned.train_from_iterator(lines, 280, show_progress=False, special_tokens=["<s>", "<pad>", "</s>", "<unk>"])
        learned.save_model(str(folder))
        vocabulary = json.loads((folder / "vocab.json").read_text())
        (folder / "vocab.json").write_text(json.dumps(vocabulary | {"<mask>": len(vocabulary)}))
        generation = {"forced_bos_token_id": 0, "no_repeat_ngram_size": 2, "min_length": 5, "length_penalty": 2.0}
        return BART | {"model_type": "bart", "vocab_size": len(vocabulary)}, generation | {"num_beams": 2}
    if name == "marian":
        models = sentencepiece_model(lines), sentencepiece_model([*TARGETS, *lines[::3]])
        pieces = ["</s>", "<unk>", ">>fra<<"]
        for side, model in zip(("source", "target"), models, strict=True):
            (folder / f"{side}.spm").write_bytes(model)
            loaded = sentencepiece.SentencePieceProcessor(model_proto=model)
            pieces += loaded.id_to_piece(list(range(4, len(loaded))))
        vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        pad = vocabulary["<pad>"]
        ids = {"vocab_size": pad + 1, "pad_token_id": pad, "decoder_start_token_id": pad}
        return MARIAN | ids, {"bad_words_ids": [[pad]], "renormalize_logits": True}
    (folder / "spiece.model").write_bytes(sentencepiece_model(lines, pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    settings = {"extra_ids": 0 if name == "mt5" else 3, "clean_up_tokenization_spaces": name == "t5"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return {"t5": T5, "t5 v1.1": GATED, "mt5": GATED | {"model_type": "mt5"}}[name], {}


def job_for(folder, name=""):
    targets = [target.replace("<mask>", "") for target in TARGETS] if name == "bart" else TARGETS
    return {"model": str(folder), "sources": SOURCES, "targets": targets, "searches": SEARCHES}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, transformers):
    """For each checkpoint, its job and what transformers made of it."""
    jobs = []
    for name in NAMES:
        config, generation = write_tokenizer(name, folder := tmp_path_factory.mktemp(name))
        jobs.append(job_for(folder, name) | {"make": config, "generation": generation})
    return dict(zip(NAMES, zip(jobs, transformers(jobs, "hf_seq2seq.py"), strict=True), strict=True))


def logits_of(model, arrays):
    """At the real tokens of the targets."""
    logits = jax.jit(model.module.apply)({"params": model.params}, arrays["input_ids"], arrays["decoder_input_ids"])
    return logits[arrays["labels"] >= 0], arrays["logits"][arrays["labels"] >= 0]


@pytest.mark.parametrize("name", NAMES)
def test_tokens_logits_gradients_and_text_match(name, theirs):
    job, arrays = theirs[name]
    model, real, scored = zoo.load(job["model"]), arrays["attention_mask"], arrays["labels"] >= 0
    assert model.tokenizer.encode_sources(SOURCES) == [
        ids[:n].tolist() for ids, n in zip(arrays["input_ids"], real.sum(1), strict=True)
    ]
    assert model.tokenizer.encode(job["targets"]) == [ids[ids >= 0].tolist() for ids in arrays["labels"]]
    np.testing.assert_allclose(*logits_of(model, arrays), atol=1e-4)
    for search, options in SEARCHES.items():
        np.testing.assert_array_equal(
            model.generate(SOURCES, beam=options["num_beams"], max_new_tokens=12), arrays[search]
        )

    # All the examples in one packed row, through the loss that training uses.
    numbers = np.arange(1, len(SOURCES) + 1)[:, None]
    row = {"source": arrays["input_ids"][real == 1], "source_segments": (numbers * real)[real == 1]}
    row |= {"target": arrays["labels"][scored], "target_segments": (numbers * scored)[scored]}
    batch, loss = (
        jax.tree.map(lambda array: np.pad(array, (0, 3))[None], row),
        partial(translation_loss, special=model.tokenizer.special),
    )

    def mean_loss(params):
        return jax.numpy.divide(*model.module.apply({"params": params}, batch, False, method=loss))

    value, gradients = jax.jit(jax.value_and_grad(mean_loss))(model.params)
    assert value == pytest.approx(arrays["loss"], abs=1e-4)
    ours = FAMILIES[name.split()[0]].write_weights(gradients, model.module)
    expected = {key.removeprefix("gradient "): arrays[key] for key in arrays if key.startswith("gradient ")}
    if name == "marian":  # transformers trains the sinusoids, but not padding's row, which is also the start token's.
        expected = {key: gradient for key, gradient in expected.items() if "embed_positions" not in key}
        ours["model.shared.weight"][-1] = expected["model.shared.weight"][-1]
    assert ours.keys() - {"final_logits_bias"} == expected.keys()
    for key, gradient in expected.items():
        np.testing.assert_allclose(ours[key], gradient, atol=1e-4, err_msg=key)


@pytest.fixture(scope="module")
def runs(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    train.fit("t5", PAIRS, folder / "t5", init=theirs["t5 v1.1"][0]["model"], prefix="a1: ", lora=2, **QUICK)
    train.fit("bart", PAIRS, folder / "marian", init=theirs["marian"][0]["model"], **QUICK)
    train.fit("bart", PAIRS, folder / "new", **TINY, **QUICK)
    return folder


def test_exports_give_the_same_in_transformers_and_open_again(theirs, runs, transformers, tmp_path):
    models = {name: zoo.load(job["model"]) for name, (job, _) in theirs.items()}
    models |= {f"run {run.name}": zoo.load(run) for run in runs.iterdir()}
    jobs = []
    for name, model in models.items():
        model.save(tmp_path / name)
        job, prefix = job_for(tmp_path / name, name), model.tokenizer.prefix
        own = {"searches": {"default": {}}, "sources": [prefix + source for source in SOURCES]}
        jobs.append(job if name in theirs else job | own)
    for (name, model), after in zip(models.items(), transformers(jobs, "hf_seq2seq.py"), strict=True):
        again = zoo.load(tmp_path / name)
        assert again.tokenizer.encode_sources(SOURCES) == model.tokenizer.encode_sources(SOURCES)
        assert again.special == model.special and again.module.padding == model.module.padding
        jax.tree.map(np.testing.assert_array_equal, again.params, model.params)
        if name not in theirs:
            np.testing.assert_array_equal(model.generate(SOURCES), after["default"], err_msg=name)
            continue
        for key in "input_ids", "labels", *SEARCHES:
            np.testing.assert_array_equal(after[key], theirs[name][1][key], err_msg=name)
        np.testing.assert_allclose(after["logits"], theirs[name][1]["logits"], atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "precision"),
    [("t5", "int8"), ("t5 v1.1", "bfloat16"), ("t5 v1.1", "int8"), ("marian", "int8"), ("bart", "bfloat16")],
)
def test_narrow_weights(name, precision, theirs):
    job, arrays = theirs[name]
    ours, expected = logits_of(zoo.load(job["model"], precision=precision), arrays)
    assert 1e-4 < np.abs(ours - expected).max() < 0.1 * np.abs(expected).max()


def test_alignment_blank_lines_and_long_inputs(theirs, messages):
    model = zoo.load(theirs["bart"][0]["model"])
    source, target, weights = model.align("A dog <mask>", "Ein")
    assert "".join(source) == "<s>A dog <mask></s>" and weights.shape == (2, 2, len(target), len(source))
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    assert model.generate([" ", "word " * 200], beam=1, max_new_tokens=4)[0] == ""
    assert "1 of 2 inputs were truncated to the model's 128 tokens" in messages.text


def test_a_prefix_follows_the_token_that_begins_a_text(theirs):
    model = zoo.load(theirs["bart"][0]["model"])
    model.generation_config = type(model.generation_config)()
    assert list(model._first_tokens(zoo.Search(prefix="A dog"))) == model.tokenizer.encode(["A dog"])[0][:-1]


def test_spaces_are_cleaned_up_as_the_checkpoint_asks(theirs):
    for name, text in ("t5", "A dog's café."), ("t5 v1.1", "A dog 's café ."):
        tokenizer = zoo.load(theirs[name][0]["model"]).tokenizer
        assert tokenizer.decode(tokenizer.encode(["A dog 's café ."])) == [text]


def test_streaming_never_shows_a_space_that_is_removed_later(theirs, monkeypatch):
    model, text = zoo.load(theirs["t5"][0]["model"]), "A dog 's café . It does n't ' run"
    (ids,) = model.tokenizer.ids([text])
    growing = [(0, [Output(part, 0.0)]) for part in model.tokenizer.decode(ids[:n] for n in range(1, len(ids) + 1))]
    monkeypatch.setattr(model, "_partial_outputs", lambda *_, **__: growing)
    assert "".join(model.stream("A")) == growing[-1][1][0].text


def test_fine_tuning_truncates_and_takes_its_defaults_from_the_data(theirs, tmp_path, messages):
    pairs = [(" ".join(topic_lines(3, seed=seed)), f"a{seed % 5} b1") for seed in range(20)] + [("a", "b2 " * 40)]
    train.fit("bart", pairs, tmp_path, init=theirs["bart"][0]["model"], length=32, **QUICK)
    assert "20 of 21 sources were truncated to 32 tokens" in messages.text
    assert "1 of 21 targets were truncated to 32 tokens" in messages.text
    defaults = zoo.load(tmp_path).generation_config.theirs
    assert defaults.pop("max_new_tokens") in range(32, 64)
    assert defaults == {"num_beams": 4, "forced_bos_token_id": 0, "no_repeat_ngram_size": 3, "suppress_tokens": [1]}


def test_a_run_keeps_its_prefix_and_resumes(theirs, runs, tmp_path, messages):
    folder, settings = (
        shutil.copytree(runs / "t5", tmp_path / "run"),
        {"init": theirs["t5 v1.1"][0]["model"], "lora": 2},
    )
    model = train.fit("t5", PAIRS, folder, prefix="a1: ", **settings, **QUICK | {"steps": 4})
    assert "from step 3" in messages.text
    assert model.tokenizer.encode_sources(["b2", ""]) == model.tokenizer.encode(["a1: b2", ""])
    with pytest.raises(UserError, match="prefix was 'a1: '"):
        train.fit("t5", PAIRS, folder, **settings, **QUICK)
    with pytest.raises(UserError, match="this recipe's architecture"):
        train.fit("bart", PAIRS, init=folder)


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("t5", "config.json", {"architectures": ["T5EncoderModel"]}, "architecture is T5EncoderModel"),
        ("t5", "config.json", {"dense_act_fn": "tanh"}, "activation is 'tanh'"),
        ("t5 v1.1", "config.json", {"scale_decoder_outputs": True}, "ties tables of embeddings that differ"),
        ("bart", "config.json", {"decoder_attention_heads": 4}, "decoder_attention_heads"),
        ("marian", "config.json", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder_embeddings"),
        ("t5", "spiece.model", {}, "spiece.model is damaged"),
        ("marian", "source.spm", {}, "source.spm or target.spm is damaged"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(name, file, change, message, theirs, tmp_path):
    path = shutil.copytree(theirs[name][0]["model"], tmp_path / "copy") / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "not a model")
    with pytest.raises(UserError, match=message):
        zoo.load(path.parent)
