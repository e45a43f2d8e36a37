"""The controls of generation and the beam rule of transformers, against its `generate` on a tiny random model."""

import json
import shutil
from contextlib import contextmanager

import jax
import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from lexax import train, zoo
from lexax.data import UserError
from lexax.zoo.configs.search import Search
from lexax.zoo.decoding.sampling import top_k_top_p
from lexax.zoo.formats.huggingface.generation_config import GenerationConfig
from lexax.zoo.pipelines.generation.language_model import GPT2Model
from lexax.zoo.pipelines.generation.partial_text import PartialText

LETTERS = "abcdefghijk"
END = len(LETTERS)
PROMPTS = ["a", "abcabca", "kkd", "jihgfedcbajih"]
ALL = {"repetition_penalty": 1.6, "no_repeat_ngram_size": 2, "min_new_tokens": 4, "forced_eos_token_id": END}
BEAM = {"num_beams": 3, "num_return_sequences": 3}
SETTINGS = [
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.6},
    {"no_repeat_ngram_size": 3},
    ALL,
    ALL | {"no_repeat_ngram_size": 4, "min_new_tokens": 20},
    {"min_length": 15, "max_length": 18, "max_new_tokens": None, "forced_eos_token_id": END},
    *(BEAM | {"length_penalty": each, "early_stopping": when} for when in (False, True, "never") for each in (0, 1, 2)),
    BEAM | ALL,
    BEAM | ALL | {"no_repeat_ngram_size": 3, "repetition_penalty": 0.8},
    BEAM | {"eos_token_id": [END, 2], "bad_words_ids": [[3]], "suppress_tokens": [5]},
    BEAM | {"no_repeat_ngram_size": 2, "renormalize_logits": True},
]
SETTINGS = [{"eos_token_id": END, "max_new_tokens": 14} | each for each in SETTINGS]
FILTERS = {"temperature": 1.5, "top_k": 6, "top_p": 0.9, "min_p": 0.3, "repetition_penalty": 1.3}


def make_and_generate(folder, prompts, all_settings, filters):
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_head": 2, "n_layer": 1, "n_positions": 64, "bos_token_id": 11, "eos_token_id": 11}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=12, **sizes)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)

    def generate(prompt, **settings):
        ids = torch.tensor([prompt])
        details = {"return_dict_in_generate": True, "output_scores": True}
        return model.generate(ids, attention_mask=torch.ones_like(ids), pad_token_id=11, **details, **settings)

    def outputs(prompt, settings):
        found = generate(prompt, **settings)
        return {"tokens": found.sequences[:, len(prompt) :], "scores": found.get("sequences_scores")}

    first = generate(prompts[1], do_sample=True, max_new_tokens=1, **filters).scores[0][0].softmax(0)
    return [[outputs(prompt, settings) for prompt in prompts] for settings in all_settings], first


class AsTransformers(GPT2Model):
    beam_rule = "transformers"


@pytest.fixture(scope="module")
def made(tmp_path_factory, in_peers):
    folder = tmp_path_factory.mktemp("letters")
    prompts = [[LETTERS.index(letter) for letter in prompt] for prompt in PROMPTS]
    found = in_peers(make_and_generate, folder, prompts, SETTINGS, FILTERS)
    backend = tokenizers.Tokenizer(models.BPE({token: i for i, token in enumerate([*LETTERS, "<|endoftext|>"])}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.save(str(folder / "tokenizer.json"))
    return folder, *found


@pytest.fixture(scope="module")
def compiled_once(made):
    gpt2 = zoo.load(made[0])
    return AsTransformers(gpt2.module, gpt2.params, gpt2.tokenizer)


@pytest.fixture
def model(compiled_once):
    compiled_once.generation_config = GenerationConfig()
    return compiled_once


@pytest.mark.parametrize("case", range(len(SETTINGS)))
def test_a_padded_batch_gives_what_transformers_gives_for_each_prompt(made, model, case):
    ends = np.ravel(SETTINGS[case]["eos_token_id"])
    if len(ends) > 1:  # End tokens are compiled in.
        model = AsTransformers(model.module, model.params, model.tokenizer)
    model.generation_config = GenerationConfig.of(SETTINGS[case], END + 1)
    for ours, theirs in zip(model.n_best(PROMPTS), made[1][case], strict=True):
        tokens = [row[: min([i for i, id in enumerate(row) if id in ends], default=99) + 1] for row in theirs["tokens"]]
        assert [output.text for output in ours] == model.tokenizer.decode(tokens)
        if theirs["scores"]:
            np.testing.assert_allclose([output.score for output in ours], theirs["scores"], rtol=1e-4)


def test_the_cases_tell_the_settings_apart(made):
    assert len({json.dumps([found["tokens"] for found in case]) for case in made[1]}) >= len(SETTINGS) - 4


def test_samples_follow_the_distribution_of_transformers(made, model):
    (drawn,) = model.n_best(PROMPTS[1:2], 2000, max_new_tokens=1, **FILTERS)
    shares = np.bincount([LETTERS.index(each.text) if each.text else END for each in drawn], minlength=END + 1) / 2000
    np.testing.assert_array_equal(shares > 0, np.array(made[2]) > 0)
    np.testing.assert_allclose(shares, made[2], atol=0.04)
    assert 1 < np.count_nonzero(shares) < 6


def test_several_samples_differ_and_the_first_is_the_only_one(model):
    search = {"temperature": 2.0, "min_new_tokens": 12, "max_new_tokens": 12}
    found = [[output.text for output in outputs] for outputs in model.n_best(["ab", "ab"], 2, **search)]
    assert len({*found[0], *found[1]}) == 4
    assert [texts[0] for texts in found] == model.generate(["ab", "ab"], **search)
    assert [output.text for output in model.n_best(["ab"], 3, first_line=1, **search)[0]][:2] == found[1]


@contextmanager
def compilations():
    events = []

    def listen(event, seconds, **_):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    events = []  # Older versions of jax cannot remove a listener.


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"temperature": 1.0, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "seed": 0},
            {"temperature": 2, "top_k": 500, "top_p": 1, "min_p": 0.01, "seed": 7},
        ),
        ({"beam": 2}, {"beam": 2, "length_penalty": 0.5}),
    ],
)
def test_changing_a_number_compiles_nothing(model, before, after):
    names = "repetition_penalty", "no_repeat_ngram_size", "min_new_tokens", "max_new_tokens", "prefix"
    with compilations() as first:
        one = model.generate(PROMPTS, **before, **dict(zip(names, (1.2, 2, 3, 9, "b"), strict=True)))
    with compilations() as second:
        other = model.generate(PROMPTS, **after, **dict(zip(names, (2, 5, 8, 20, "kid"), strict=True)))
    assert first and not second
    assert all(text.startswith("b") for text in one) and all(text.startswith("kid") for text in other)


def test_controls_that_do_nothing_run_the_plain_program(model):
    plain = model.n_best(PROMPTS, max_new_tokens=9)
    with compilations() as events:
        off = model.n_best(PROMPTS, max_new_tokens=9, repetition_penalty=1, no_repeat_ngram_size=0, min_new_tokens=0)
    assert off == plain and not events


def test_forced_tokens_and_the_minimum_count_across_a_full_context(made, lexax):
    flags = "--first-tokens 10 10 --prefix abcdefgh --min-new-tokens 40 --max-new-tokens 40 --force-end"
    (text,) = lexax("generate", made[0], *flags.split(), stdin=b"ab" * 30)
    assert text.startswith("kkabcdefgh") and len(text) == 39


@pytest.mark.parametrize("top_k", [5, 128, 129, 900])
def test_top_k_is_exact_on_a_large_vocabulary(top_k):
    logits = np.random.default_rng(0).permutation(300)[None].astype(np.float32)
    assert np.array_equal(np.isfinite(jax.jit(top_k_top_p)(logits, top_k, None)), logits >= 300 - top_k)


def test_what_the_user_gives_wins_over_the_checkpoint_even_at_the_usual_value():
    theirs = ALL | {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "stop_strings": ["x"]}
    theirs |= {"min_new_tokens": None, "min_length": 56, "max_length": 142, "forced_bos_token_id": 0}
    config = GenerationConfig.of(theirs, 99)
    lengths = {"min_new_tokens": 55, "max_new_tokens": 141, "first_tokens": [0], "force_end": True, "stop": "x"}
    repeats = {"repetition_penalty": 1.6, "no_repeat_ngram_size": 2}
    expected = Search(beam=4, length_penalty=2.0, early_stopping=True, **lengths, **repeats)
    assert config.applied_to(Search(), False, "transformers") == expected
    lengths = {"min_new_tokens": 0, "max_new_tokens": 9, "first_tokens": (), "force_end": False, "stop": ()}
    off = Search(
        beam=1, length_penalty=1, early_stopping=False, repetition_penalty=1, no_repeat_ngram_size=0, **lengths
    )
    assert config.applied_to(off, False, "transformers") == off


@pytest.mark.parametrize(
    ("theirs", "search", "message"),
    [
        ({"bad_words_ids": [[1, 2]]}, {}, "bad_words_ids"),
        ({"do_sample": True, "num_beams": 2}, {}, "num_beams is 2.*do_sample"),
        ({"forced_bos_token_id": 0}, {}, "forced_bos_token_id"),
        ({"length_penalty": 2.0}, {"beam": 2}, "length_penalty"),
        ({"repetition_penalty": -1}, {}, "checkpoint.*repetition_penalty"),
        ({"max_length": 2}, {}, "max_length"),
        ({}, {"early_stopping": True}, "until no beam can win"),
        ({}, {"first_tokens": [12]}, "has 12 tokens"),
        ({}, {"first_tokens": "ab"}, "use prefix"),
        ({}, {"min_new_tokens": 9, "max_new_tokens": 3}, "more than"),
        ({}, {"no_repeat_ngram_size": 1.5}, "whole number"),
        ({}, {"min_p": 2}, "at most 1"),
    ],
)
def test_refusals(model, theirs, search, message):
    gpt2 = GPT2Model(model.module, model.params, model.tokenizer)
    gpt2.generation_config = GenerationConfig.of(theirs, END + 1)
    with pytest.raises(UserError, match=message):
        gpt2.generate(["abc"], **search)


def test_a_fine_tuned_run_keeps_the_defaults_through_a_resume_and_an_export(made, tmp_path, messages):
    start, kept = shutil.copytree(made[0], tmp_path / "start"), {"eos_token_id": END, "no_repeat_ngram_size": 2}
    (start / "generation_config.json").write_text(json.dumps(kept | {"typical_p": 0.5}))
    for steps in 1, 2:
        train.fit("gpt2", iter([LETTERS] * 40), tmp_path / "run", init=start, steps=steps, batch_tokens=64)
    assert "leaves out the checkpoint's typical_p" in messages.text
    zoo.load(tmp_path / "run").save(tmp_path / "exported")
    for folder in "run", "exported":
        assert zoo.load(tmp_path / folder).generation_config.theirs == kept


def byte_tokenizers():
    """GPT-2's kind, and SentencePiece's, which gives up on a whole run of bytes if its last character is unfinished."""
    level = tokenizers.Tokenizer(models.BPE({c: i for i, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
    level.pre_tokenizer, level.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", *LETTERS]
    fallback = tokenizers.Tokenizer(models.BPE({c: i for i, c in enumerate(pieces)}, [], byte_fallback=True))
    fallback.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)
    fallback.decoder = decoders.Sequence(list(steps))
    return level, fallback


@pytest.mark.parametrize("backend", byte_tokenizers())
def test_a_growing_output_is_decoded_exactly_from_its_last_tokens(backend):
    text, read = ("a bad é" + "東京" * 20 + " hi  " + "🙂" * 20 + " ") * 5, []

    def decode(ids):
        read.append(len(ids))
        return backend.decode(ids)

    ids, so_far = backend.encode(text).ids, PartialText(decode, decode)
    texts = [so_far(ids[: length + 1]) for length in range(len(ids))]
    assert all(text.startswith(each.rstrip("\ufffd")) for each in texts) and texts[-1] == text
    assert max(read) < 64 < len(ids) / 10


def test_streaming_waits_for_the_end_of_a_character(model):
    backend, text = byte_tokenizers()[0], "é 東京🙂" * 5
    backend.add_special_tokens(["<|endoftext|>"])
    module = model.module.clone(vocab_size=257)
    params = model.params | {"embedding": np.zeros((257, 16), np.float32)}
    speller = GPT2Model(module, params, type(model.tokenizer)(backend))
    pieces = list(speller.stream("a", prefix=text, max_new_tokens=len(text.encode())))
    assert pieces == list(text)
