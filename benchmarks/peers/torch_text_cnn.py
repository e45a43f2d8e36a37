"""lexax's text-cnn in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_steps import DEVICE, OPERANDS, SETTINGS, accuracy, compiled, train_and_score

config, UNKNOWN = SETTINGS["model"]["config"], 3
DIM = config["dim"]


class TextCNN(nn.Module):
    """A linear layer over windows is faster here than Conv1d."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * DIM**-0.5 * torch.randn(SETTINGS["model"]["attributes"]["vocab_size"], DIM))
        self.filters = nn.ModuleList(nn.Linear(height * DIM, config["filters"]) for height in config["heights"])
        self.classifier = nn.Linear(len(self.filters) * config["filters"], 2)

    def forward(self, tokens: Tensor) -> Tensor:
        real, length = tokens[..., None] != 0, tokens.shape[1]
        if self.training:
            tokens = torch.where(
                (torch.rand(tokens.shape, device=DEVICE) < SETTINGS["word_dropout"]) & (tokens > 2), UNKNOWN, tokens
            )
        words = functional.dropout(
            functional.embedding(tokens, self.table) * DIM**0.5, config["input_dropout"], self.training
        )
        words = functional.pad((words * real).to(OPERANDS), (0, 0, 0, max(config["heights"]) - 1))
        shifted = [words[:, shift : shift + length] for shift in range(max(config["heights"]))]
        responses = [
            layer(torch.cat(shifted[:height], -1))
            for height, layer in zip(config["heights"], self.filters, strict=True)
        ]
        found = (torch.cat(responses, -1) * real).max(1).values.relu()
        return self.classifier(functional.dropout(found, config["dropout"], self.training))


network = TextCNN()
forward = compiled(network, dynamic=True)
train_and_score(network, lambda tokens, labels: functional.cross_entropy(forward(tokens), labels), accuracy(network))
