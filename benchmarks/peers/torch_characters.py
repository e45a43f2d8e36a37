"""nanoGPT's CPU recipe for tiny Shakespeare, in float32. Prints the loss on the held-out file.

4 layers, 4 heads, width 128, context 64, batch 12, no dropout, no biases; AdamW at 1e-3, cosine decay, 2,000 steps.
"""

import math
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

DIM, HEADS, LAYERS, CONTEXT, BATCH, STEPS, WARM_UP = 128, 4, 4, 64, 12, 2000, 100


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gather = nn.Sequential(nn.LayerNorm(DIM, bias=False), nn.Linear(DIM, 3 * DIM, False))
        self.expand = nn.Sequential(nn.LayerNorm(DIM, bias=False), nn.Linear(DIM, 4 * DIM, False), nn.GELU())
        self.mix, self.contract = nn.Linear(DIM, DIM, False), nn.Linear(4 * DIM, DIM, False)

    def forward(self, states: Tensor) -> Tensor:
        parts = self.gather(states).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        states = states + self.mix(
            functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2)
        )
        return states + self.contract(self.expand(states))


texts = [Path(path).read_text() for path in sys.argv[1:3]]
number = {character: index for index, character in enumerate(sorted(set("".join(texts))))}
known, held_out = (torch.tensor([number[character] for character in text]) for text in texts)
torch.manual_seed(0)
table, positions = nn.Embedding(len(number), DIM), nn.Embedding(CONTEXT, DIM)
layers = nn.Sequential(*(Layer() for _ in range(LAYERS)), nn.LayerNorm(DIM, bias=False))
named = list(nn.ModuleList([table, positions, layers]).named_parameters())
for name, matrix in named:
    if matrix.ndim == 2:
        nn.init.normal_(matrix, std=0.02 / math.sqrt(2 * LAYERS) if "mix" in name or "contract" in name else 0.02)
groups = [
    {"params": [p for _, p in named if p.ndim == axes], "weight_decay": decay} for axes, decay in ((2, 0.1), (1, 0))
]
optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def loss_of(windows: Tensor) -> Tensor:
    logits = layers(table(windows[:, :-1]) + positions.weight) @ table.weight.T
    return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


for step in range(STEPS):
    cosine = (1 + math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP))) / 2
    for group in optimizer.param_groups:
        group["lr"] = 1e-3 * (step + 1) / WARM_UP if step < WARM_UP else 1e-4 + 9e-4 * cosine
    loss_of(known[torch.randint(len(known) - CONTEXT, (BATCH, 1)) + torch.arange(CONTEXT + 1)]).backward()
    nn.utils.clip_grad_norm_([parameter for _, parameter in named], 1.0)
    optimizer.step()
    optimizer.zero_grad()
with torch.no_grad():
    windows = held_out.unfold(0, CONTEXT + 1, CONTEXT)
    print(sum(loss_of(batch).item() * len(batch) for batch in windows.split(32)) / len(windows))
