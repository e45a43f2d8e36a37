"""Settings of decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypedDict

from .checks import SettingError, require_not_negative, require_positive

type BeamRule = Literal["gnmt", "transformers"]
"""How beams are scored and when they stop: as in Wu et al. 2016, or as in the transformers library."""
EarlyStopping = bool | Literal["never"]


@dataclass(frozen=True)
class Search:
    """How to decode. Beam search, unless a temperature, top-k, top-p or min-p asks for sampling.

    A setting that is None comes from the checkpoint's generation_config.json, or else from the model.
    """

    beam: int | None = None
    """The beam's width, or 1 for greedy decoding. By default 5 to translate, 3 to caption, 1 for a language model."""
    length_penalty: float | None = None
    """Beams rank by log p / ((5 + length) / 6) ** this, or log p / length ** this for T5, BART and Llama."""
    temperature: float | None = None
    """Sample at this temperature. 0 is greedy decoding."""
    top_k: int | None = None
    """Sample from this many of the likeliest tokens."""
    top_p: float | None = None
    """Nucleus sampling: sample from the likeliest tokens whose probabilities sum to this."""
    max_new_tokens: int | None = None
    """The maximum output length in tokens. By default 100 for a language model, else set by the input's length."""
    seed: int = 0
    coverage_penalty: float = 0.0
    """Beam search adds this times log(min(attention received, 1)) for each source token."""
    stop: tuple[str, ...] | None = None
    """End an output before the first of these strings."""
    min_p: float | None = None
    """Sample from the tokens that have at least this share of the likeliest token's probability."""
    repetition_penalty: float | None = None
    """Above 1, tokens that are already in the output, or in a language model's prompt, become less likely."""
    no_repeat_ngram_size: int | None = None
    """Never repeat a sequence of this many tokens, counting a language model's prompt. 0 allows any."""
    min_new_tokens: int | None = None
    """Write this many tokens before an end token."""
    first_tokens: tuple[int, ...] | None = None
    """Start each output with these token ids."""
    prefix: str = ""
    """Start each output with this text, after any first tokens."""
    force_end: bool | None = None
    """Make the end token the last token of an output that reaches its limit."""
    early_stopping: EarlyStopping | None = None
    """When the beams of T5, BART and Llama stop, once a full beam has ended: at once (True), when no live output is
    ahead (False), or when none can win (never)."""

    @property
    def samples(self) -> bool:
        return (self.temperature, self.top_k, self.top_p, self.min_p) != (None, None, None, None)

    @property
    def width(self) -> int:
        return self.beam or (1 if self.samples else 5)

    def __post_init__(self) -> None:
        if self.temperature == 0:
            for name in "temperature", "top_k", "top_p", "min_p":
                object.__setattr__(self, name, None)
            object.__setattr__(self, "beam", self.beam or 1)
        require_positive(self, "beam", "temperature", "top_k", "top_p", "max_new_tokens", "repetition_penalty")
        if self.stop is not None:
            object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))
            if not all(stop and isinstance(stop, str) for stop in self.stop):
                raise SettingError("each stop must be a string that is not empty")
        if self.first_tokens is not None:
            object.__setattr__(self, "first_tokens", tuple(self.first_tokens))
            if not all(isinstance(token, Integral) and token >= 0 for token in self.first_tokens):
                raise SettingError(f"first_tokens must be token ids, not {self.first_tokens}. For text, use prefix")
        if not isinstance(self.prefix, str):
            raise SettingError(f"prefix must be text, not {self.prefix!r}. For token ids, use first_tokens")
        for name in "top_k", "no_repeat_ngram_size", "min_new_tokens":
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Integral) and 0 <= int(value) < 2**31
            ):
                raise SettingError(f"{name} must be a whole number from 0 to {2**31 - 1}, not {value}")
        given = [name for name in ("length_penalty", "min_p") if getattr(self, name) is not None]
        require_not_negative(self, "coverage_penalty", *given)
        require_not_negative(self, "seed", below=2**32)
        for name in "top_p", "min_p":
            if (getattr(self, name) or 0) > 1:
                raise SettingError(f"{name} must be at most 1, not {getattr(self, name)}")
        if self.early_stopping not in (None, False, True, "never"):
            raise SettingError(f"early_stopping must be True, False or 'never', not {self.early_stopping!r}")
        if self.samples and self.width > 1:
            raise SettingError("ask for a beam or for sampling (temperature, top_k, top_p, min_p), not both")


class SearchOptions(TypedDict, total=False):
    """The fields of `Search`, as keywords."""

    beam: int | None
    length_penalty: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    max_new_tokens: int | None
    seed: int
    coverage_penalty: float
    stop: str | Sequence[str] | None
    min_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    min_new_tokens: int | None
    first_tokens: Sequence[int] | None
    prefix: str
    force_end: bool | None
    early_stopping: EarlyStopping | None
