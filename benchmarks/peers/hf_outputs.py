"""What transformers computes for some checkpoints, for lexax to be checked against. The tests use it too.

Its argument is a JSON list of jobs. Each has a `model`, an `auto` class, `texts` or pairs, and an .npz file as `out`.
With `make`, a random checkpoint of those settings is first saved at `model`, with the tokenizer of `like`.
"""

import json
import sys

import numpy as np
import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def make(job: dict) -> None:
    auto, settings = transformers.AutoConfig, job["make"]
    config = auto.for_model(**settings) if "model_type" in settings else auto.from_pretrained(job["like"], **settings)
    torch.manual_seed(0)
    model = getattr(transformers, job["auto"]).from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(job["model"], max_shard_size="1MB")
    transformers.AutoTokenizer.from_pretrained(job["like"]).save_pretrained(job["model"])


def outputs(job: dict) -> dict:
    auto = getattr(transformers, job["auto"])
    options = {"attn_implementation": "eager", "dtype": torch.float32, "output_loading_info": True}
    model, loading = auto.from_pretrained(job["model"], **options)
    assert not loading["missing_keys"] and not loading["mismatched_keys"], loading
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    sides = [job["texts"]] if isinstance(job["texts"][0], str) else map(list, zip(*job["texts"], strict=True))
    inputs = dict(tokenizer(*sides, padding=True, return_tensors="pt"))
    if model.config.model_type != "bert":
        inputs.pop("token_type_ids", None)
    with torch.set_grad_enabled("make" in job):
        found = model(**inputs, output_hidden_states=True, output_attentions=True)
    output = torch.stack([found.start_logits, found.end_logits], -1) if "start_logits" in found else found[0]
    arrays = inputs | {
        "output": output,
        "states": torch.stack(found.hidden_states),
        "weights": torch.stack(found.attentions),
    }
    if "make" in job:
        (output if output.ndim == 2 else output[inputs["attention_mask"] == 1]).sin().mean().backward()
        arrays |= {f"gradient {name}": each.grad for name, each in model.named_parameters() if each.grad is not None}
    arrays = {name: array.detach().numpy() for name, array in arrays.items()}
    if new := job.get("generate"):
        prompts = tokenizer(job["texts"], padding=True, padding_side="left", return_tensors="pt")
        search = {"max_new_tokens": new, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
        for name, beams in job.get("beams", {"greedy": 1}).items():
            written = model.generate(**prompts, num_beams=beams, **search)[:, prompts["input_ids"].shape[1] :]
            arrays[name] = tokenizer.batch_decode(written, skip_special_tokens=True)
    if job.get("embed"):
        from sentence_transformers import SentenceTransformer

        arrays["vectors"] = SentenceTransformer(job["model"]).encode(job["embed"])
    return arrays


def resnet_outputs(job: dict) -> dict:
    """`pixels` is an .npy file of images, from 0 to 255."""
    if "make" in job:
        torch.manual_seed(0)
        made = transformers.ResNetModel(transformers.ResNetConfig(**job["make"]))
        for name, tensor in made.state_dict().items():
            if "normalization" in name and tensor.ndim:
                tensor.copy_(torch.rand_like(tensor) + (-0.5 if name.endswith(("bias", "mean")) else 0.5))
        made.save_pretrained(job["model"])
    pixels = (np.load(job["pixels"]) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    found = transformers.ResNetModel.from_pretrained(job["model"])(torch.tensor(pixels).float().permute(0, 3, 1, 2))
    return {"output": found.last_hidden_state.permute(0, 2, 3, 1).detach().numpy()}


for job in json.loads(sys.argv[1]):
    if "pixels" in job:
        np.savez(job["out"], **resnet_outputs(job))
        continue
    if "make" in job:
        make(job)
    np.savez(job["out"], **outputs(job))
