"""lexax's default Transformer in PyTorch, trained on the batches in a file. Prints real target tokens a second."""

import json
import sys

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_steps import tokens_a_second

arrays, model, mode = np.load(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
DIM, HEADS, HIDDEN, DROPOUT = (model["config"][name] for name in ("dim", "heads", "hidden", "dropout"))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(DIM), nn.Linear(DIM, DIM)
        self.key_value, self.output = nn.Linear(DIM, 2 * DIM), nn.Linear(DIM, DIM)

    def forward(self, states: Tensor, mask: Tensor, memory: Tensor | None = None) -> Tensor:
        normed = self.norm(states)
        parts = self.query(normed), *self.key_value(normed if memory is None else memory).chunk(2, -1)
        heads = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2)
        return states + functional.dropout(self.output(attended), DROPOUT)


class Layer(nn.Module):
    def __init__(self, decoder: bool) -> None:
        super().__init__()
        self.to_self, self.to_source = Attention(), Attention() if decoder else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(DIM), nn.Linear(DIM, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, DIM), nn.Dropout(DROPOUT)
        )

    def forward(self, states: Tensor, mask: Tensor, *source: Tensor) -> Tensor:
        states = self.to_self(states, mask)
        if self.to_source:
            states = self.to_source(states, *source)
        return states + self.feed_forward(states)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(model["attributes"]["vocab_size"], DIM) * DIM**-0.5)
        angles = torch.arange(256)[:, None] / 10000 ** (torch.arange(0, DIM, 2) / DIM)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))
        self.encoder = nn.ModuleList(Layer(False) for _ in range(model["config"]["encoder_layers"]))
        self.decoder = nn.ModuleList(Layer(True) for _ in range(model["config"]["decoder_layers"]))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(DIM), nn.LayerNorm(DIM)

    def embed(self, tokens: Tensor, earlier: Tensor) -> Tensor:
        positions = self.positions[earlier[:, 0].sum(-1) - 1]
        return functional.dropout(functional.embedding(tokens, self.table) * DIM**0.5 + positions, DROPOUT)

    def forward(self, source: Tensor, source_segments: Tensor, target: Tensor, target_segments: Tensor) -> Tensor:
        def same(queries: Tensor, keys: Tensor) -> Tensor:
            return queries[:, None, :, None] == keys[:, None, None]

        within_source, causal = same(source_segments, source_segments), same(target_segments, target_segments).tril()
        memory = self.embed(source, within_source.tril())
        for layer in self.encoder:
            memory = layer(memory, within_source)
        memory, across = self.encoder_norm(memory), same(target_segments, source_segments)
        states = self.embed(torch.where(causal[:, 0].sum(-1) == 1, 1, target.roll(1, 1)), causal)
        for layer in self.decoder:
            states = layer(states, causal, across, memory)
        logits = self.decoder_norm(states) @ self.table.T
        return functional.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=0, label_smoothing=0.1)


network = Transformer()
batches = [tuple(arrays[f"arr_{index + field}"] for field in range(4)) for index in range(0, len(arrays), 4)]
print(tokens_a_second(network, torch.compile(network) if mode == "compiled" else network, batches, target=2))
