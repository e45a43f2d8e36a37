"""Fast forms of the models' operations: plain functions, each tested against its textbook formula."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def submodule(package: str, name: str) -> ModuleType:
    """As a package's `__getattr__`, it imports each file on first use."""
    if name.startswith("_") or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"{package} has no {name}")
    return import_module(f"{package}.{name}")


__getattr__ = partial(submodule, __name__)
