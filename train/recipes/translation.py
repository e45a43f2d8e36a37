"""What every recipe from a source text to a target text has."""

from dataclasses import dataclass
from typing import Literal

from ...zoo.configs.checks import SettingError, require_not_negative
from .text import TextRecipe


@dataclass(frozen=True, kw_only=True)
class TranslationRecipe(TextRecipe):
    expects = "SOURCE TARGET, aligned line by line; or a table or JSON lines"
    task = "translation"
    default_epochs = 12

    batching: Literal["packed", "bucketed", "shuffled"] = "packed"
    """Several pairs in a row; one pair a row among others of its length; or one a row at a single width."""
    label_smoothing: float = 0.1
    teacher_forcing: float = 1.0
    """How often the decoder reads the true previous token. Otherwise it reads its own likeliest."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "label_smoothing", below=1)
        if not 0 <= self.teacher_forcing <= 1:
            raise SettingError(f"teacher_forcing must be from 0 to 1, not {self.teacher_forcing}")
