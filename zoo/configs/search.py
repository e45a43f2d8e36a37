"""Settings of decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from .checks import SettingError, require_not_negative, require_positive


@dataclass(frozen=True)
class Search:
    """How to decode. Beam search, unless a temperature, top-k or top-p asks for sampling."""

    beam: int | None = None
    """The beam's width, or 1 for greedy decoding. By default 5 to translate, 3 to caption, 1 for a language model."""
    length_penalty: float = 1.0
    """Beam search ranks by log p / ((5 + length) / 6) ** this."""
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
    stop: tuple[str, ...] = ()
    """End an output before the first of these strings."""

    @property
    def samples(self) -> bool:
        return (self.temperature, self.top_k, self.top_p) != (None, None, None)

    @property
    def width(self) -> int:
        return self.beam or (1 if self.samples else 5)

    def __post_init__(self) -> None:
        if self.temperature == 0:
            for name, value in {"temperature": None, "top_k": None, "top_p": None, "beam": self.beam or 1}.items():
                object.__setattr__(self, name, value)
        require_positive(self, "beam", "temperature", "top_k", "top_p", "max_new_tokens")
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))
        if not all(stop and isinstance(stop, str) for stop in self.stop):
            raise SettingError("each stop must be a string that is not empty")
        require_not_negative(self, "length_penalty", "coverage_penalty")
        require_not_negative(self, "seed", below=2**32)
        if self.top_p is not None and self.top_p > 1:
            raise SettingError(f"top_p must be at most 1, not {self.top_p}")
        if self.samples and self.width > 1:
            raise SettingError("ask for a beam or for sampling (temperature, top_k, top_p), not both")


class SearchOptions(TypedDict, total=False):
    """The fields of `Search`, as keywords."""

    beam: int | None
    length_penalty: float
    temperature: float | None
    top_k: int | None
    top_p: float | None
    max_new_tokens: int | None
    seed: int
    coverage_penalty: float
    stop: str | Sequence[str]
