"""lexax's default rnnsearch or rnn-lm in PyTorch."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_steps import OPERANDS, SETTINGS, START, compiled, greedy, train_and_score

model = SETTINGS["model"]
DIM, HIDDEN, DROPOUT = (model["config"][name] for name in ("dim", "hidden", "dropout"))
# Compiling whole loops over time takes hours with changing lengths, so what is inside and around them is compiled.
fast = partial(compiled, dynamic=True)


@fast
def output_loss(features: Tensor, table: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(features @ table.T, labels, label_smoothing=smoothing)


class Text(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(model["attributes"]["vocab_size"], DIM) * DIM**-0.5)
        self.drop = nn.Dropout(DROPOUT)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.drop(functional.embedding(tokens, self.table) * DIM**0.5)


class LanguageModel(Text):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.readout = nn.LSTM(DIM, HIDDEN, batch_first=True), nn.Linear(HIDDEN, DIM)

    def forward(self, inputs: Tensor, target: Tensor) -> Tensor:
        features = self.readout(self.drop(self.lstm(self.embed(inputs))[0]))
        return output_loss(features.flatten(0, 1), self.table, target.flatten(), 0.0)


@fast
def attend_and_step(state: Tensor, word: Tensor, keys: Tensor, values: Tensor, bias: Tensor, *weights: Tensor) -> tuple:
    query, vector, from_context, from_state = weights
    scores = (torch.tanh(keys + (state @ query)[:, None]) * vector).sum(-1) + bias
    context = (scores.softmax(-1)[..., None] * values).sum(1)
    reset, update, new = (word + context @ from_context).chunk(3, -1)
    old_reset, old_update, old = (state @ from_state).chunk(3, -1)
    candidate = torch.tanh(new + torch.sigmoid(reset + old_reset) * old)
    return (candidate + torch.sigmoid(update + old_update) * (state - candidate)).float(), context


class RNNSearch(Text):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.GRU(DIM, HIDDEN // 2, batch_first=True, bidirectional=True)
        self.bridge, self.key = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, HIDDEN // 2)
        self.input, self.readout = nn.Linear(DIM, 3 * HIDDEN), nn.Linear(2 * HIDDEN + DIM, 2 * DIM)
        shapes = (HIDDEN, HIDDEN // 2), (HIDDEN // 2,), (HIDDEN, 3 * HIDDEN), (HIDDEN, 3 * HIDDEN)
        self.weights = nn.ParameterList(torch.randn(shape) * HIDDEN**-0.5 for shape in shapes)

    def encode(self, source: Tensor) -> tuple[Tensor, tuple]:
        """The decoder's first state, and what stays the same at each of its steps."""
        lengths = source.count_nonzero(1).cpu()
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(source), lengths, batch_first=True, enforce_sorted=False)
        outputs, last = self.encoder(packed)
        values = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)[0]
        fixed = self.key(values), values, torch.where(source == 0, -torch.inf, 0)
        weights = [weight.to(OPERANDS) for weight in self.weights]
        state = torch.tanh(self.bridge(torch.cat(tuple(last), -1))).float()
        return state, (*fixed, *weights)

    def decode(self, state: Tensor, fixed: tuple, inputs: Tensor) -> Tensor:
        words, steps = self.embed(inputs), []
        for word in self.input(words.transpose(0, 1)):
            state, context = attend_and_step(state, word, *fixed)
            steps.append(torch.cat([state, context], -1))
        return torch.cat([torch.stack(steps, 1), words], -1)

    def features(self, decoded: Tensor) -> Tensor:
        return torch.maximum(*self.readout(self.drop(decoded)).chunk(2, -1))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        decoded = self.decode(*self.encode(source), functional.pad(target[:, :-1], (1, 0), value=START))
        return output_loss(self.features(decoded[target != 0]), self.table, target[target != 0], 0.1)

    def translate(self, source: Tensor) -> list[list[int]]:
        state, fixed = self.encode(source)

        def next_logits(written: Tensor) -> Tensor:
            nonlocal state
            decoded = self.decode(state, fixed, written[:, -1:])[:, 0]
            state = decoded[:, :HIDDEN]
            return self.features(decoded) @ self.table.T

        return greedy(next_logits, source)


network = RNNSearch() if model["architecture"] == "rnnsearch" else LanguageModel()
train_and_score(network, network, lambda valid: {"written": [ids for (s,) in valid for ids in network.translate(s)]})
