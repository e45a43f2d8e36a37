"""Scores in transformers, in float32. Prints one JSON object."""

import csv
import json
import math
import sys
from pathlib import Path

import torch
import transformers

transformers.logging.set_verbosity_error()
torch.set_grad_enabled(False)
task, name, path = sys.argv[1], sys.argv[2], Path(sys.argv[3])
tokenizer = transformers.AutoTokenizer.from_pretrained(name)


def classify() -> dict:
    """Lines of one text, or of two with a tab between them."""
    model, logits = transformers.AutoModelForSequenceClassification.from_pretrained(name), []
    rows = list(csv.reader(path.open(encoding="utf-8"), delimiter="\t", quoting=csv.QUOTE_NONE))
    for top in range(0, len(rows), 16):
        sides = map(list, zip(*rows[top : top + 16], strict=True))
        logits += model(**tokenizer(*sides, padding=True, truncation=True, return_tensors="pt")).logits.tolist()
    return {"logits": logits}


def answer() -> dict:
    """As in its question-answering example: windows of 384 that overlap by 128, and answers of up to 30 tokens."""
    model, answers = transformers.AutoModelForQuestionAnswering.from_pretrained(name), []
    for record in map(json.loads, path.open(encoding="utf-8")):
        options = {"max_length": 384, "stride": 128, "return_overflowing_tokens": True, "return_offsets_mapping": True}
        windows = tokenizer(record["question"].strip(), record["context"], truncation="only_second", **options)
        spans = []
        for index, ids in enumerate(windows["input_ids"]):
            found, offsets = model(torch.tensor([ids])), windows["offset_mapping"][index]
            inside = torch.tensor([side == 1 for side in windows.sequence_ids(index)])
            allowed = (inside[:, None] & inside).triu().tril(29)
            scores = (found.start_logits.T + found.end_logits).masked_fill(~allowed, -math.inf)
            first, last = divmod(scores.argmax().item(), len(ids))
            spans.append((scores.max().item(), record["context"][offsets[first][0] : offsets[last][1]]))
        answers.append(max(spans)[1])
    return {"answers": answers}


def perplexity() -> dict:
    model, stride = transformers.AutoModelForCausalLM.from_pretrained(name), int(sys.argv[4])
    ids, total, done = tokenizer(path.read_text(encoding="utf-8"), return_tensors="pt").input_ids[0], 0.0, 0
    for start in range(0, len(ids), stride):
        window = ids[start : start + model.config.n_positions + 1]
        logits = model(window[None, :-1], logits_to_keep=len(window) - 1 - (done - start)).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1 + done - start :], reduction="sum").item()
        if (done := start + len(window) - 1) == len(ids) - 1:
            break
    return {"perplexity": math.exp(total / done), "tokens": done}


print(json.dumps({function.__name__: function for function in (classify, answer, perplexity)}[task]()))
