"""T5 and BART beside transformers: the outputs of published checkpoints, and fine-tuning on SciTLDR."""

import json
from pathlib import Path

import jax
import numpy as np
from harness import Bench, Row

from lexax import zoo
from lexax.data.readers.pairs import read_examples
from lexax.train.metrics.text_scores import rouge_scores

FLAN = "google/flan-t5-small"
CHECKPOINTS = "google-t5/t5-small", FLAN, "facebook/bart-base", "facebook/bart-large-cnn"
SOURCES = [
    "translate English to German: The house is wonderful, isn't it?",
    "summarize: The tower is 324 metres tall, about the same height as an 81-storey building. It was finished in 1889.",
    "Größere  Häuser: naïve café",
]
TARGETS = ["Das Haus ist wunderbar.", "The tower is 324 metres tall and was finished in 1889.", "Café"]
NEW_TOKENS = 24


def parity(bench: Bench) -> list[Row]:
    """The largest difference in the logits of a padded batch, and whether the text is the same, also once exported."""
    beams = {"greedy": 1, "beam": 4}
    limits = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": 2}
    searches = {name: {"num_beams": beam} | limits for name, beam in beams.items()}
    texts = {"sources": SOURCES, "targets": TARGETS, "searches": searches}
    rows = []
    for checkpoint in CHECKPOINTS:
        (model := zoo.load(checkpoint)).save(export := bench.scratch / checkpoint.replace("/", "-"))
        names = checkpoint, str(export)
        jobs = [texts | {"model": name, "out": f"{bench.scratch}/{index}.npz"} for index, name in enumerate(names)]
        bench.peer("hf_seq2seq.py", json.dumps(jobs))
        theirs, exported = (np.load(job["out"]) for job in jobs)
        ours = jax.jit(model.module.apply)({"params": model.params}, theirs["input_ids"], theirs["decoder_input_ids"])
        ids, scored = np.concatenate(model.tokenizer.encode_sources(SOURCES)), theirs["labels"] >= 0
        row = {"": checkpoint, "same tokens": np.array_equal(ids, theirs["input_ids"][theirs["attention_mask"] == 1])}
        row["difference"] = float(np.abs(ours - theirs["logits"])[scored].max())
        row["largest logit"] = float(np.abs(theirs["logits"][scored]).max())
        for name, beam in beams.items():
            written = model.generate(SOURCES, beam=beam, **limits)
            row[f"same {name} text"] = written == theirs[name].tolist() == exported[name].tolist()
        rows.append(row)
    return rows


def summaries(bench: Bench, checkpoint: str = FLAN) -> list[Row]:
    """Each side trains for 3 epochs at 3e-4 and decodes with 4 beams. The same code scores both, on the test set."""
    train, test = (bench.data / f"scitldr/{name}.jsonl.gz" for name in ("train", "test"))
    run = bench.scratch / "run"
    cost = bench.lexax("train", "t5", "--init", checkpoint, "--data", train, "--out", run).cost
    ours = bench.scores(run, "--data", test)
    search = zoo.load(run).generation_config.theirs
    peer = bench.peer(
        "hf_summaries.py", checkpoint, *(_as_json(path, bench) for path in (train, test)), json.dumps(search)
    )
    found = json.loads(peer.output.splitlines()[-1])
    theirs = rouge_scores(found["outputs"], [references for _, references in read_examples(test).items])
    return [
        {"": "lexax"} | {name: ours[name] for name in theirs} | cost,
        {"": "Seq2SeqTrainer"} | theirs | peer.cost | {"seconds": found["seconds"]},
        {"": "the first sentence"} | {name: ours[f"{name}_first_sentence"] for name in theirs},
    ]


def _as_json(path: Path, bench: Bench) -> Path:
    (copy := bench.scratch / f"{path.stem}.json").write_text(json.dumps(list(read_examples(path).items)))
    return copy
