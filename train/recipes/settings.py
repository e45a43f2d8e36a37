"""Frozen configs by dotted names: changing them from Python keywords, and comparing them."""

import dataclasses
import difflib
import numbers
import os
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

from ...data.errors import UserError
from ...data.types import Json
from .base import Settings


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [other for other in known if other.endswith(f".{name}")] or difflib.get_close_matches(name, known)
    return f"; did you mean {close[0]}?" if close else ""


def flatten(settings: Mapping[str, object], prefix: str = "") -> dict[str, Json]:
    flat: dict[str, object] = {}
    for key, value in settings.items():
        name = prefix + key.replace("-", "_")
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def override[Config: Settings](config: Config, settings: Mapping[str, object], prefix: str = "") -> Config:
    """A copy with `settings` changed. `{"model.dim": 8}` and `{"model": {"dim": 8}}` mean the same."""
    types, changes = get_type_hints(type(config)), {}
    names = {field.name for field in dataclasses.fields(config)}
    nested: dict[str, dict[str, object]] = {}
    for name, value in flatten(settings).items():
        head, _, rest = name.partition(".")
        if head not in names or (rest and not dataclasses.is_dataclass(getattr(config, head))):
            known = flatten(dataclasses.asdict(config), prefix)
            raise UserError(f"there is no setting {prefix}{name}{suggestion(prefix + name, known)}")
        if rest:
            nested.setdefault(head, {})[rest] = value
        else:
            changes[name] = _checked(prefix + name, value, types[name])
    for head, inner in nested.items():
        changes[head] = override(changes.get(head, getattr(config, head)), inner, f"{prefix}{head}.")
    try:
        return dataclasses.replace(config, **changes)
    except ValueError as error:
        raise UserError(f"{prefix}{error}") from None


def _checked(name: str, value: object, expected: type | UnionType) -> Json:
    for option in get_args(expected) if get_origin(expected) in (Union, UnionType) else [expected]:
        if get_origin(option) is Literal:
            if value in get_args(option):
                return value
        elif get_origin(option) is tuple:
            if isinstance(value, str | list | tuple):
                return (value,) if isinstance(value, str) else tuple(value)
        elif isinstance(value, bool) and option is not bool:
            continue
        elif option is int and isinstance(value, numbers.Integral):
            return int(value)
        elif option is float and isinstance(value, numbers.Real):
            return float(value)
        elif option is str and isinstance(value, os.PathLike):
            return os.fspath(value)
        elif isinstance(value, option):
            return value
    wanted = expected.__name__ if isinstance(expected, type) else str(expected).replace("typing.", "")
    raise UserError(f"{name} must be {wanted}, not {value!r}")


def differences(saved: Mapping[str, object], given: Mapping[str, object]) -> list[str]:
    """Each setting that differs, by name."""
    before, after = flatten(saved), flatten(given)
    return [
        f"{name} was {before[name]!r}, not {after.get(name)!r}" for name in before if before[name] != after.get(name)
    ]


def format_value(value: object) -> str:
    """Format a setting or a score for display."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {format_value(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return (", " if any(isinstance(each, list | tuple) for each in value) else " ").join(map(format_value, value))
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
