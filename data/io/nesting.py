"""JSON that is nested no deeper than Python's own functions can follow."""

import json
from typing import Any

from ..errors import UserError

MAX_NESTING = 100  # lists and objects inside one another


def parse_json(text: str, where: object, **options: Any) -> Any:
    try:
        value = json.loads(text, **options)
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
