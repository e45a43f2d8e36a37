"""Using trained models, from text to result with the model loaded; and starting the command line."""

import gzip
import json
import math
from itertools import product
from pathlib import Path

import jax
import numpy as np
import optax
import sacrebleu
from checkpoints import GPT2, MINILM
from flax.traverse_util import flatten_dict
from harness import Bench, Row, read_metrics
from llama import SMOL
from peers.timing import best_of
from seq2seq import FLAN
from translation import sets, split

from lexax import data, zoo
from lexax.train.engine import heap
from lexax.zoo.layers.positions import sinusoids

NEW_TOKENS, PROMPT_TOKENS, STEPS = 64, 10, 450
WRITERS = FLAN, "facebook/bart-base", SMOL


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def generation(bench: Bench) -> list[Row]:
    """Greedy, as the best of three calls."""
    heap.keep_freed_memory()
    tokenizer, rows = zoo.load(GPT2).tokenizer, []
    captions = tokenizer.ids(list(data.read_corpus(bench.data / "multi30k/val.en.gz")))
    prompts = tokenizer.decode([ids[:PROMPT_TOKENS] for ids in captions if len(ids) > PROMPT_TOKENS + 2][:16])
    path = write_lines(bench.scratch / "prompts.txt", prompts)
    for precision, peers in ("float32", ["transformers", "CTranslate2"]), ("int8", ["CTranslate2"]):
        model = zoo.load(GPT2, precision=precision)
        ours = [best_of(3, model.generate, batch, max_new_tokens=NEW_TOKENS) for batch in (prompts[:1], prompts)]
        for peer in peers:
            theirs = json.loads(bench.peer("writing.py", peer, precision, GPT2, path, NEW_TOKENS).output)
            for one, other in zip(ours, theirs, strict=True):
                tokens = NEW_TOKENS * len(one["result"])
                row = {
                    "": f"{precision}, {len(one['result'])} prompts, {peer}",
                    "lexax tokens a second": tokens / one["seconds"],
                }
                row |= {"peer": tokens / other["seconds"], "ratio": other["seconds"] / one["seconds"]}
                rows.append(
                    row | {"lexax's first call, seconds": one["first"], "same text": one["result"] == other["result"]}
                )
    return rows


def writers(bench: Bench) -> list[Row]:
    """Greedy in float32, as the best of three calls, from two captions a prompt. No output may end early.

    Each figure has a process of its own, so the peak memory includes imports, loading and compiling.
    """
    captions, rows = list(data.read_corpus(bench.data / "multi30k/val.en.gz")), []
    for name, count in product(WRITERS, (1, 16)):
        path = write_lines(bench.scratch / "prompts.txt", [" ".join(captions[2 * i : 2 * i + 2]) for i in range(count)])
        job = name, path, NEW_TOKENS
        sides = bench.python(Path(__file__).with_name("time_writer.py"), *job), bench.peer("hf_writers.py", *job)
        ours, theirs = (json.loads(side.output) for side in sides)
        pairs = zip(ours["result"], theirs["result"], strict=True)
        rows.append(
            {
                "": f"{name}, {count} prompts",
                "lexax tokens a second": NEW_TOKENS * count / ours["seconds"],
                "transformers": NEW_TOKENS * count / theirs["seconds"],
                "ratio": theirs["seconds"] / ours["seconds"],
                "lexax peak GB": sides[0].gigabytes,
                "transformers peak GB": sides[1].gigabytes,
                "lexax's first call, seconds": ours["first"],
                "same text": f"{sum(one.strip() == other.strip() for one, other in pairs)} of {count}",
            }
        )
    return rows


def int8(bench: Bench) -> list[Row]:
    """Perplexity on the first 16 windows of 512 tokens of WikiText-2's raw test set."""
    text, rows = (
        gzip.decompress((bench.data / "wikitext-2/wiki.test.raw.gz").read_bytes()).decode().replace("\r", ""),
        [],
    )
    for precision in "float32", "int8":
        model = zoo.load(GPT2, precision=precision)
        windows, apply = (
            np.reshape(model.tokenizer.ids([text[:50_000]])[0][: 16 * 512], (16, 1, 512)),
            jax.jit(model.module.apply),
        )
        logits = ((apply({"params": model.params}, ids)[:, :-1], ids[:, 1:]) for ids in windows)
        loss = np.mean([optax.softmax_cross_entropy_with_integer_labels(*pair).mean() for pair in logits])
        rows.append({"": precision, "perplexity": math.exp(loss)})
    return rows


def embeddings(bench: Bench) -> list[Row]:
    """The 3,000 sentences of STS-B dev."""
    heap.keep_freed_memory()
    lines = [line for part in data.read_labelled(bench.data / "glue/STS-B/dev.tsv").parts for line in part]
    path, out, rows = write_lines(bench.scratch / "lines.txt", lines), bench.scratch / "theirs.npy", []
    for precision, peers in ("float32", ["PyTorch", "ONNX Runtime"]), ("bfloat16", ["PyTorch"]):
        ours = best_of(3, zoo.load(MINILM, precision=precision).embed, lines)
        for peer in peers:
            theirs = json.loads(bench.peer("embedding.py", peer, precision, MINILM, path, out).output)
            row = {"": f"{precision}, {peer}", "lexax sentences a second": len(lines) / ours["seconds"]}
            row |= {"peer": len(lines) / theirs["seconds"], "ratio": theirs["seconds"] / ours["seconds"]}
            cosine = float((ours["result"] * np.load(out)).sum(1).min())
            rows.append(row | {"lexax's first call, seconds": ours["first"], "least cosine": cosine})
    return rows


def translating(bench: Bench) -> list[Row]:
    """A short Multi30k run, its beam search over the test set, and cold starts with a warm compilation cache."""
    run, sources, references = bench.scratch / "run", *map(list, data.read_pairs(split(bench, "test_2016_flickr")))
    trained = bench.lexax("train", "transformer", *sets(bench), "--out", run, "--steps", STEPS, "--eval-every", STEPS)
    rows = [{"": f"training, {STEPS} steps"} | trained.cost | {"BLEU": read_metrics(run)[-1]["valid_bleu"]}]

    heap.keep_freed_memory()
    model, path = zoo.load(run), write_lines(bench.scratch / "sources.txt", sources)
    weights, config = flatten_dict(jax.device_get(model.params), sep="/"), model.module.config
    positions = dict.fromkeys(["encoder_positions", "decoder_positions"], sinusoids(config.max_length, config.dim))
    np.savez(bench.scratch / "weights.npz", **weights, **positions)
    ours = best_of(2, model.generate, sources, beam=5)
    theirs = json.loads(bench.peer("beam_search.py", run, bench.scratch / "weights.npz", path).output)
    for name, timed in ("lexax", ours), ("transformers", theirs):
        bleu = sacrebleu.corpus_bleu(timed["result"], [references]).score
        rows.append({"": f"beam 5, {name}", "seconds": timed["seconds"], "first call": timed["first"], "BLEU": bleu})

    words, one = bench.scratch / "words", write_lines(bench.scratch / "one.txt", sources[:1])
    bench.lexax("train", "skipgram", "--data", bench.data / "enwiki/enwiki-17m.txt.xz", "--out", words, "--steps", 1)
    for command in ["--help"], ["list"], ["similar", words, "Paris"], ["generate", run, "--input", one]:
        runs = [bench.python("-m", "lexax.train", *command, cache=bench.scratch / "cache") for _ in range(4)]
        rows.append({"": f"lexax {command[0]}"} | sorted(runs[1:], key=lambda each: each.seconds)[1].cost)
    return rows
