"""SmolLM2: its outputs beside transformers', and fine-tuning on Topical-Chat."""

import gzip
import json
import sys
from itertools import islice
from pathlib import Path

import jax
import numpy as np
from checkpoints import TEXTS
from harness import Bench, Row

from lexax import zoo
from lexax.data.readers.conversations import read_conversations

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, BEAMS = 24, {"greedy": 1, "beam": 4}
TRAINING, TEST, REPLIES = 100, 20, 20  # conversations


def parity(bench: Bench) -> list[Row]:
    """The largest difference in the logits of a padded batch, and whether the text is the same, also once exported."""
    (model := zoo.load(SMOL)).save(bench.scratch / "export")
    shared = {"auto": "AutoModelForCausalLM", "texts": TEXTS, "generate": NEW_TOKENS, "beams": BEAMS}
    names = SMOL, str(bench.scratch / "export")
    jobs = [shared | {"model": name, "out": f"{bench.scratch}/{index}.npz"} for index, name in enumerate(names)]
    bench.peer("hf_outputs.py", json.dumps(jobs))
    theirs, exported = (np.load(job["out"]) for job in jobs)
    real = theirs["attention_mask"] == 1
    ours = jax.jit(model.module.apply)({"params": model.params}, theirs["input_ids"], real)
    ids = np.concatenate(model.tokenizer.encode(TEXTS))
    row = {"": SMOL, "same tokens": np.array_equal(ids, theirs["input_ids"][real])}
    row["difference"] = float(np.abs(ours - theirs["output"])[real].max())
    row["largest logit"] = float(np.abs(theirs["output"][real]).max())
    for name, beam in BEAMS.items():
        written = model.generate(TEXTS, beam=beam, max_new_tokens=NEW_TOKENS)
        row[f"same {name} text"] = written == theirs[name].tolist() == exported[name].tolist()
    return [row]


def chat(bench: Bench) -> list[Row]:
    """One epoch. Each reply follows the first five turns of a test conversation, and goes to standard error."""
    train, test = _first(bench, "valid_freq", TRAINING), _first(bench, "test_freq", TEST)
    run, rows = bench.scratch / "run", []
    cost = bench.lexax("train", "llama", "--init", SMOL, "--data", train, "--epochs", 1, "--out", run).cost
    prompts = [json.loads(line)[:5] for line in islice(read_conversations(test, "conversations"), REPLIES)]
    for name, model in ("before", SMOL), ("after", run):
        replies = [best for (best,) in zoo.load(model).n_best(prompts, 1, max_new_tokens=128)]
        for prompt, reply in zip(prompts, replies, strict=True):
            print(f"{name}: {prompt[-1]['content']!r} -> {reply.text!r}", file=sys.stderr)
        row = {"": name, "perplexity": bench.scores(model, "--data", test)["perplexity"]}
        row["replies that end within 128 tokens"] = sum(not reply.truncated for reply in replies)
        rows.append(row | {"words a reply": np.mean([len(reply.text.split()) for reply in replies])})
    return [rows[0], rows[1] | cost]


def _first(bench: Bench, name: str, count: int) -> Path:
    talks = json.loads(gzip.decompress((bench.data / f"topical-chat/{name}.json.gz").read_bytes()))
    (path := bench.scratch / f"{name}.json").write_text(json.dumps(dict(islice(talks.items(), count))))
    return path
