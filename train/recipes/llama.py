"""Llama and its kin, from scratch or fine-tuned from --init."""

from dataclasses import dataclass, field
from typing import Literal

from ...zoo.configs.llama import LlamaConfig
from .pretrained import GPT2Recipe, GPT2Tokens, TunableOptimizer

DEFAULT_LENGTH = 2048
"""Tokens in a training sequence of a pretrained model, whose whole context would rarely fit in memory."""


@dataclass(frozen=True, kw_only=True)
class LlamaRecipe(GPT2Recipe):
    """Llama, SmolLM2, Qwen2 or Qwen3. Trains for 3 epochs, and from scratch for at least 400 steps."""

    paper = "Touvron et al. 2023"
    expects = "conversations, instructions with their responses, or running text"

    model: LlamaConfig = field(default_factory=LlamaConfig)  # type: ignore[assignment]
    learn: Literal["text", "pairs", "conversations"] | None = None  # type: ignore[assignment]
    """text: predict every token. pairs, conversations: predict only the replies. By default told from the data."""
    length: int | None = None
    """The longest sequence in training. By default the model's context, and with --init at most 2,048 tokens."""

    def training_length(self, max_length: int, default: int | None = None) -> int:
        return super().training_length(max_length, default or (DEFAULT_LENGTH if self.init else None))


LLAMA_8B = LlamaRecipe(
    model=LlamaConfig(
        dim=4096, heads=32, key_value_heads=8, hidden=14_336, layers=32, context=8192, rope_base=500_000.0
    ),
    vocab=GPT2Tokens(size=128_256),
    optimizer=TunableOptimizer("adamw", 3e-4, warmup=2000),
    batch_tokens=4_194_304,
)
