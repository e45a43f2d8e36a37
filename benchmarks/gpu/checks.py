"""lexax's side of the GPU trial: `checks.py SETTINGS CHECK [ARGUMENT]`. Figures are printed as JSON lines."""

import json
import os
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
import jax.numpy as jnp
import kernels
import numpy as np
import synthetic
from peers.sizes import GENERATION, NEW_TOKENS, PROMPT_TOKENS, STEPS, TINY_MODEL
from peers.timing import best_of
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from word_vectors import lower_cased_lines

from lexax import data, train, zoo
from lexax.data.tokenizers.gpt2 import GPT2Tokenizer
from lexax.zoo import architectures

SETTINGS = json.loads(sys.argv[1])
DATA, SCRATCH, TINY = Path(SETTINGS["data"]), Path(SETTINGS["scratch"]), SETTINGS["tiny"]
_MAIN = "transformer or gpt2 or bert or skipgram"
_SUITES = {
    "kernels": ["tests/zoo/test_attention.py", "tests/zoo/test_kernels.py", "tests/test_narrow_activations.py"],
    "main": ["tests/test_conformance.py", "-k", _MAIN],
    "others": ["tests/test_conformance.py", "-k", f"not ({_MAIN})"],
}
_REHEARSED = {"kernels": "cudnn-causal", "main": "full_size and gpt2", "others": "full_size and cbow"}


def report(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def report_device() -> None:
    if not TINY and jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU")
    report(device=f"{jax.device_count()} x {jax.devices()[0].device_kind}", jax=jax.__version__, cores=os.cpu_count())


def tests(suite: str) -> None:
    """XLA otherwise adds in no fixed order on a GPU, and the suite compares bits."""
    variables = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    os.environ.update(variables)
    report_device()
    how = ["-k", _REHEARSED[suite]] if TINY else ["-n", str(min(os.cpu_count() or 1, 12))]
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", *_SUITES[suite], *how]
    passed, failed = 0, []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as pytest:
        for line in pytest.stdout:
            print(line, end="", file=sys.stderr)
            if "%]" in line and "::" in line:
                passed += "PASSED" in line
                failed += [line[line.index("tests/") :].strip()] * ("FAILED" in line or "ERROR" in line)
                if "PASSED" not in line or passed % 20 == 0:
                    report(passed=passed, failed=failed)
    report(passed=passed, failed=failed)
    sys.exit(pytest.returncode)


def steps(name: str) -> None:
    """The whole loop, from random weights on random words, with the preset's full vocabulary."""
    report_device()
    (rows, length), recipe, build = STEPS[name], train.RECIPES[name], architectures.build
    settings: dict[str, Any] = {"steps": 60, "log_every": 10, "batch_tokens": rows * length}
    if TINY:
        settings = {"steps": 9, "log_every": 1, "batch_tokens": 2 * length, "model": TINY_MODEL}
    else:
        architectures.build = lambda config, vocab_size, **more: build(config, recipe.vocab.size, **more)
    lines, started = synthetic.lines(400 if TINY else 200_000), time.monotonic()
    paces: list[float] = []

    def on_metrics(figures: dict[str, Any]) -> None:
        if figures["step"] == 1:
            report(seconds_to_first_step=round(time.monotonic() - started, 1), first_loss=figures["loss"])
        elif "valid_loss" not in figures:
            # BERT's unit is a masked token, so the pace is taken from the clock.
            paces.append(time.monotonic())
        if len(paces) > 1:
            seconds = statistics.median(np.diff(paces)) / settings["log_every"]
            report(tokens_per_second=round(settings["batch_tokens"] / seconds), loss=figures["loss"])

    train.fit(recipe, lines, SCRATCH / name, valid=lines[:100], on_metrics=on_metrics, profile=True, **settings)
    report(**kernels.busiest(SCRATCH / name, steps=5))
    report(peak_gb=(jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e9)


def words(dim: str) -> None:
    """Skip-gram with its defaults on 17M words of Wikipedia."""
    report_device()
    if not (corpus := SCRATCH / "enwiki.txt").exists():
        lines = islice(lower_cased_lines(DATA), 2000 if TINY else None)
        corpus.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    started, metrics = time.monotonic(), []
    budget = {"steps": 3} if TINY else {}
    vectors = train.fit(
        "skipgram", corpus, model={"dim": int(dim)}, log_every=1 if TINY else 10, on_metrics=metrics.append, **budget
    )
    rate = statistics.median(line["words_per_second"] for line in metrics[1:])
    report(words_per_second=round(rate), file_to_vectors_seconds=round(time.monotonic() - started, 1))
    report(analogies=100 * train.evaluate(vectors, DATA / "word-eval/questions-words.txt")["accuracy"])


def translation() -> None:
    """English to German, lower-cased and tokenized. The goal is BLEU 41 on the 2016 test set."""
    report_device()
    tokenize, started = Tokenizer13a(), time.monotonic()

    def pairs(split: str) -> list[tuple[str, str]]:
        sides = data.read_pairs([DATA / f"multi30k/{split}.{language}.gz" for language in ("en", "de")])
        lines = islice(zip(*sides, strict=True), 16 if TINY else None)
        return [(tokenize(source.lower()), tokenize(target.lower())) for source, target in lines]

    def on_metrics(figures: dict[str, Any]) -> None:
        if "valid_bleu" in figures:
            report(
                **{
                    f"validation BLEU at step {figures['step']}": [
                        figures["valid_bleu"],
                        round(time.monotonic() - started),
                    ]
                }
            )

    # The sizes and the dropout are those of Wu et al. 2021's Transformer-Tiny.
    settings: dict[str, Any] = {"steps": 10_000, "batch_tokens": 8192, "model.dropout": 0.3, "vocab.size": 10_000}
    if TINY:
        settings = {"steps": 2, "model": {"dim": 16, "hidden": 16, "encoder_layers": 1, "decoder_layers": 1}}
    model = train.fit("transformer-tiny", pairs("train"), valid=pairs("val"), on_metrics=on_metrics, **settings)
    report(training_seconds=round(time.monotonic() - started))
    test = pairs("test_2016_flickr")
    report(test_bleu=train.evaluate(model, test, beam=1 if TINY else 5, bleu_tokenizer="none")["bleu"])


def generation() -> None:
    """Greedy, from text to text, in bfloat16. The peer is left the same weights and prompts."""
    report_device()
    captions = list(data.read_corpus(DATA / "multi30k/val.en.gz"))
    tokenizer = GPT2Tokenizer.learn(captions)
    config = train.RECIPES["gpt2-small"].model
    module = zoo.build(type(config)(**TINY_MODEL) if TINY else config, len(tokenizer) if TINY else 50_257)
    params = jax.jit(module.init)(jax.random.key(0), jnp.ones((1, 1), jnp.int32))["params"]
    params["embedding"] = params["embedding"].at[tokenizer.end].set(0)  # So that no text ends early.
    zoo.GPT2Model(module, params, tokenizer).save(SCRATCH / "gpt2")
    prompts = tokenizer.decode([ids[:PROMPT_TOKENS] for ids in tokenizer.ids(captions) if len(ids) > PROMPT_TOKENS + 2])
    (SCRATCH / "prompts.json").write_text(json.dumps(prompts))

    model = zoo.load(SCRATCH / "gpt2", precision="bfloat16")
    for count in GENERATION[: 1 if TINY else None]:
        timed = best_of(3, model.generate, prompts[:count], max_new_tokens=NEW_TOKENS)
        figures = {"tokens_per_second": round(count * NEW_TOKENS / timed["seconds"]), "first_call": timed["first"]}
        report(**{f"{count} prompts": figures})


if __name__ == "__main__":
    {check.__name__: check for check in (tests, steps, words, translation, generation)}[sys.argv[2]](*sys.argv[3:])
