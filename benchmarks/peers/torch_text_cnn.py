"""lexax's text-cnn in PyTorch, on tokens from a file, in batches of equal length. Prints its rate and its accuracy."""

import json
import statistics
import sys
import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_steps import DEVICE

arrays, run, mode = np.load(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
config, settings, steps = run["model"]["config"], run["settings"], run["budget"]["steps"]
EPOCHS, UNKNOWN, DIM = 4, 3, config["dim"]


class TextCNN(nn.Module):
    """A linear layer over windows is faster here than Conv1d."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * DIM**-0.5 * torch.randn(run["model"]["attributes"]["vocab_size"], DIM))
        self.filters = nn.ModuleList(nn.Linear(height * DIM, config["filters"]) for height in config["heights"])
        self.classifier = nn.Linear(len(self.filters) * config["filters"], 2)

    def forward(self, tokens: Tensor) -> Tensor:
        real, length = tokens[..., None] != 0, tokens.shape[1]
        if self.training:
            tokens = torch.where(
                (torch.rand(tokens.shape, device=DEVICE) < settings["word_dropout"]) & (tokens > 2), UNKNOWN, tokens
            )
        words = functional.dropout(
            functional.embedding(tokens, self.table) * DIM**0.5, config["input_dropout"], self.training
        )
        words = functional.pad((words * real).bfloat16(), (0, 0, 0, max(config["heights"]) - 1))
        shifted = [words[:, shift : shift + length] for shift in range(max(config["heights"]))]
        responses = [
            layer(torch.cat(shifted[:height], -1))
            for height, layer in zip(config["heights"], self.filters, strict=True)
        ]
        found = (torch.cat(responses, -1) * real).max(1).values.relu()
        return self.classifier(functional.dropout(found, config["dropout"], self.training))


def batches(name: str, count: int) -> list[tuple[Tensor, Tensor]]:
    """`count` batches with about as many tokens each."""
    lengths, labels = arrays[f"{name}_lengths"], torch.tensor(arrays[f"{name}_labels"])
    texts = torch.tensor(arrays[name]).long().split(lengths.tolist())
    order = np.lexsort([np.random.permutation(len(lengths)), lengths])
    groups = np.split(order, np.searchsorted(lengths[order].cumsum(), np.arange(1, count) * lengths.sum() / count))
    return [
        (nn.utils.rnn.pad_sequence([texts[i] for i in group], True).to(DEVICE), labels[group].to(DEVICE))
        for group in groups
    ]


network, training, dev = TextCNN().to(DEVICE), batches("train", steps // EPOCHS), batches("dev", 8)
optimizer = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0.1, fused=True)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 100, 1 - step / steps))
forward, rates, best = torch.compile(network, dynamic=True) if mode == "compiled" else network, [], 0.0
for _ in range(EPOCHS):
    network.train()
    for group in np.array_split(np.random.permutation(len(training)), len(training) // 20):
        start = time.perf_counter()
        for tokens, labels in map(training.__getitem__, group):
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = functional.cross_entropy(forward(tokens), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        loss.item()
        rates.append(len(group) / (time.perf_counter() - start))
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16):
        right = torch.cat([network.eval()(tokens).argmax(1) == labels for tokens, labels in dev])
    best = max(best, right.float().mean().item())
rate = statistics.median(rates) * len(arrays["train_lengths"]) / len(training)
print(json.dumps({"examples a second": round(rate), "dev accuracy": best}))
