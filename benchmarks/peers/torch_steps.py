"""PyTorch's training loop, with fused AdamW, and with bfloat16 operands where the hardware has them.

A script that uses it takes a file of arrays and its settings as JSON, and prints its figures as JSON.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

DEVICE, STRETCH, START, END = "cuda" if torch.cuda.is_available() else "cpu", 5, 1, 2
ARRAYS, SETTINGS = np.load(sys.argv[1]), json.loads(sys.argv[2])
NARROW = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
OPERANDS = torch.bfloat16 if NARROW else torch.float32
torch.manual_seed(0)


def compiled(function: Callable, dynamic: bool | None = None) -> Callable:
    return torch.compile(function, dynamic=dynamic) if SETTINGS["mode"] == "compiled" else function


def batches_named(name: str) -> list[list[Tensor]]:
    """Arrays are named SET/BATCH/FIELD, in order."""
    found: dict[str, list[Tensor]] = {}
    for key in ARRAYS:
        if key.startswith(f"{name}/"):
            found.setdefault(key.rpartition("/")[0], []).append(torch.tensor(ARRAYS[key]).long().to(DEVICE))
    return list(found.values())


def train_and_score(network: nn.Module, loss_of: Callable, score: Callable[[Sequence], dict]) -> None:
    """A batch holds the arguments of `loss_of`."""
    batches, weights = batches_named("train"), list(network.to(DEVICE).train().parameters())
    steps, warm_up = len(batches), max(len(batches) // 10, 1)
    groups = [
        {"params": [w for w in weights if (w.ndim > 1) == decays], "weight_decay": 0.1 * decays} for decays in (1, 0)
    ]
    optimizer = torch.optim.AdamW(groups, SETTINGS["rate"], betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))
    )
    paces = []
    for first in range(0, steps, STRETCH):
        start, stretch = time.perf_counter(), batches[first : first + STRETCH]
        for batch in stretch:
            with torch.autocast(DEVICE, torch.bfloat16, NARROW):
                loss = loss_of(*batch)
            loss.backward()
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
        paces.append((time.perf_counter() - start) / len(stretch))

    start, valid = time.perf_counter(), batches_named("valid")
    network.eval()
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, NARROW), torch.compiler.set_stance("force_eager"):
        scores = score(valid) if valid else {}
    print(json.dumps(scores | {"pace": np.median(paces[1:]), "scoring": time.perf_counter() - start}))


def greedy(next_logits: Callable[[Tensor], Tensor], source: Tensor) -> list[list[int]]:
    written = torch.full_like(source[:, :1], START)
    while written.shape[1] < 1.5 * source.shape[1] + 10 and not (written == END).any(1).all():
        written = torch.cat([written, next_logits(written)[:, END:].argmax(-1, keepdim=True) + END], 1)
    return [row[1 : [*row, END].index(END)] for row in written.tolist()]


def accuracy(logits_of: Callable[..., Tensor]) -> Callable[[Sequence], dict]:
    """A batch ends with its labels."""

    def score(valid: Sequence) -> dict:
        right = torch.cat([logits_of(*inputs).argmax(1) == labels for *inputs, labels in valid])
        return {"score": 100 * right.float().mean().item()}

    return score
