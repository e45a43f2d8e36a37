"""What transformers computes for T5, BART and Marian checkpoints. The tests use it too.

Its argument is a JSON list of jobs. Each has a `model`, `sources`, `targets`, and an .npz file as `out`. `searches` has
keywords for `generate`, by name. With `make`, a random checkpoint of that config is first saved at `model`, which
already holds its tokenizer's files, and the gradients are recorded too.
"""

import json
import sys

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def make(job: dict) -> None:
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(transformers.AutoConfig.for_model(**job["make"]))
    if job["make"].get("tie_word_embeddings") is False:  # transformers ties a new T5's tables even so.
        model.lm_head.weight = torch.nn.Parameter(0.5 * torch.randn_like(model.lm_head.weight))
    with torch.no_grad():
        for array in [*filter(lambda each: each.requires_grad, model.parameters()), *model.buffers()]:
            array += 0.3 * torch.randn_like(array)
    model.generation_config.update(**job.get("generation", {}))
    model.save_pretrained(job["model"], max_shard_size="20KB")


def outputs(job: dict) -> dict:
    model, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"], output_loading_info=True)
    assert not loading["missing_keys"] and not loading["mismatched_keys"], loading
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    inputs = tokenizer(job["sources"], padding=True, return_tensors="pt")
    inputs = {name: inputs[name] for name in ("input_ids", "attention_mask")}
    targets = tokenizer(text_target=job["targets"], padding=True, return_tensors="pt")
    labels = targets["input_ids"].masked_fill(targets["attention_mask"] == 0, -100)
    with torch.set_grad_enabled("make" in job):
        found = model(**inputs, labels=labels)
    shifted = model.prepare_decoder_input_ids_from_labels(labels)
    arrays = inputs | {"labels": labels, "decoder_input_ids": shifted, "logits": found.logits, "loss": found.loss}
    if "make" in job:
        found.loss.backward()
        arrays |= {f"gradient {name}": each.grad for name, each in model.named_parameters() if each.grad is not None}
    arrays = {name: array.detach().numpy() for name, array in arrays.items()}
    for name, search in job["searches"].items():
        arrays[name] = tokenizer.batch_decode(model.generate(**inputs, **search), skip_special_tokens=True)
    return arrays


for job in json.loads(sys.argv[1]):
    if "make" in job:
        make(job)
    np.savez(job["out"], **outputs(job))
