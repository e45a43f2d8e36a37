"""PyTorch's side of the GPU trial: `torch_large.py SETTINGS CHECK ARGUMENT`. Figures are printed as JSON lines."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from sizes import GENERATION, NEW_TOKENS, STEPS, TINY_MODEL
from timing import best_of
from torch.nn import functional

SETTINGS = json.loads(sys.argv[1])
SCRATCH, TINY = Path(SETTINGS["scratch"]), SETTINGS["tiny"]
DEVICE = "cuda" if torch.cuda.is_available() or not TINY else "cpu"
SMALL = (
    {"hidden_size": TINY_MODEL["dim"], "num_attention_heads": TINY_MODEL["heads"], "num_hidden_layers": 1}
    if TINY
    else {}
)


def report(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def gpt2(rows: int, length: int) -> tuple[torch.nn.Module, Any]:
    """Its vocabulary is rounded up to a multiple of 64, which PyTorch multiplies much faster."""
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    size = 512 if TINY else 50_304
    config = transformers.GPT2Config(vocab_size=size, activation_function="gelu_pytorch_tanh", **drops, **SMALL)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(size, (rows, length + 1), device=DEVICE)

    def loss() -> torch.Tensor:
        logits = model(tokens[:, :-1], use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    return model, loss


def bert(rows: int, length: int) -> tuple[torch.nn.Module, Any]:
    """As in lexax, only the masked positions get logits, and attention has no dropout."""
    size, masked = 512 if TINY else 30_528, round(0.15 * length)
    model = transformers.BertForPreTraining(
        transformers.BertConfig(vocab_size=size, attention_probs_dropout_prob=0.0, **SMALL)
    )
    tokens, unrelated = torch.randint(size, (rows, length), device=DEVICE), torch.randint(2, (rows,), device=DEVICE)
    places = torch.rand(rows, length, device=DEVICE).argsort(1)[:, :masked]

    def loss() -> torch.Tensor:
        states, pooled = model.bert(tokens, return_dict=False)[:2]
        words, pairs = model.cls(torch.take_along_dim(states, places[..., None], 1), pooled)
        truth = tokens.gather(1, places).flatten()
        return functional.cross_entropy(words.flatten(0, 1), truth) + functional.cross_entropy(pairs, unrelated)

    return model, loss


def steps(name: str) -> None:
    rows, length = (2, 32) if TINY else STEPS[name]
    model, loss_of = (gpt2 if name.startswith("gpt2") else bert)(rows, length)
    weights = list(model.to(DEVICE).train().parameters())
    optimizer, started = torch.optim.AdamW(weights, 1e-4, fused=True), time.monotonic()
    loss_of, paces = torch.compile(loss_of, backend="eager" if TINY else "inductor"), []
    for stretch in range(6):
        before = time.monotonic()
        for _ in range(10):
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = loss_of()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
        paces.append((time.monotonic() - before) / 10)
        if stretch:
            report(tokens_per_second=round(rows * length / statistics.median(paces[1:])))
        else:
            report(seconds_to_tenth_step=round(time.monotonic() - started, 1))
    report(peak_gb=torch.cuda.max_memory_allocated() / 1e9 if DEVICE == "cuda" else 0)


def generation(cache: str) -> None:
    """With a static cache, transformers compiles its decoding step on a GPU."""
    prompts, folder = json.loads((SCRATCH / "prompts.json").read_text()), SCRATCH / "gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(DEVICE)

    def write(batch: list[str]) -> list[str]:
        inputs = tokenizer(batch, padding=True, padding_side="left", return_tensors="pt").to(DEVICE)
        written = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False, cache_implementation=cache)
        return tokenizer.batch_decode(written[:, inputs.input_ids.shape[1] :])

    for count in GENERATION[: 1 if TINY else None]:
        timed = best_of(3, write, prompts[:count])
        figures = {"tokens_per_second": round(count * NEW_TOKENS / timed["seconds"]), "first_call": timed["first"]}
        report(**{f"{count} prompts": figures})


report(device=DEVICE, torch=torch.__version__, transformers=transformers.__version__)
{"steps": steps, "generation": generation}[sys.argv[2]](sys.argv[3])
