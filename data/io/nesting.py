"""JSON parsing, with a limit on nesting so that no later function overflows the stack."""

import json

from ..errors import UserError
from ..types import Json

MAX_NESTING = 100  # lists and objects inside one another


def parse_json(text: str, where: object, numbers_as_text: bool = False) -> Json:
    """With `numbers_as_text`, numbers stay as they were written, and NaN and Infinity become None."""
    number, constant = (str, lambda _: None) if numbers_as_text else (None, None)
    try:
        value = json.loads(text, parse_int=number, parse_float=number, parse_constant=constant)
    except RecursionError:
        raise _too_deep(where) from None
    level = [value] if text.count("[") + text.count("{") > MAX_NESTING else []
    for _ in range(MAX_NESTING + 1):
        if not (containers := [each for each in level if isinstance(each, list | dict)]):
            return value
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
    raise _too_deep(where)


def _too_deep(where: object) -> UserError:
    return UserError(f"{where}: the JSON is nested past the limit of {MAX_NESTING} levels")
