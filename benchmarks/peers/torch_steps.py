"""Timing PyTorch's training steps, with bfloat16 operands and fused AdamW."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

DEVICE, WARM_UP = "cuda" if torch.cuda.is_available() else "cpu", 20


def tokens_a_second(network: torch.nn.Module, loss_of: Callable, batches: Sequence[tuple], target: int) -> int:
    """Each batch holds the arguments of `loss_of`. Those at `target` are counted, padding aside."""
    optimizer = torch.optim.AdamW(network.to(DEVICE).parameters(), 1e-3, fused=True)
    for step, batch in enumerate(batches):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = loss_of(*(torch.tensor(field).long().to(DEVICE) for field in batch))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step == WARM_UP - 1:
            loss.item()  # Waits for the device.
            start = time.perf_counter()
    assert loss.isfinite()
    return round(sum(np.count_nonzero(batch[target]) for batch in batches[WARM_UP:]) / (time.perf_counter() - start))
