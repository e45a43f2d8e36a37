"""Folders, archives and `datasets` dictionaries that hold a set's splits."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

from ..errors import UserError
from ..io.folders import inside, is_collection, names_in
from ..io.paths import as_path, is_folder
from .sources import as_paths
from .tabular.records import has_records
from .tokenized import is_tokenized

log = logging.getLogger("lexax")

type Split = Literal["train", "dev", "test"]

_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_NAMES |= dict.fromkeys(("dev", "val", "valid", "validation"), "dev")
_GLUE_METRICS = {"cola": "matthews", "mrpc": "f1", "qqp": "f1", "stsb": "spearman"}


class Unordered(list[str]):
    """Files that were found in a folder, so that their order says nothing."""


def take_split(data: Any, split: Split) -> Any:
    """`data`, with each set of splits replaced by its `split`. Where `dev` or `test` is missing, the other serves."""
    if isinstance(data, Mapping):
        parts = _named_splits(data)
        return parts[_present(parts, split, "the data")] if parts else data

    def paths_of(path: str) -> list[str]:
        if not (parts := _splits_in(path)):
            return _lone_split(path, split) or [path]
        # GLUE hides its test labels, and its dev sets are the ones that people report.
        hidden = split == "test" and any(re.search(r"/dev(_matched)?\.tsv$", each) for each in parts.get("dev", ()))
        chosen = parts[_present(parts, "dev" if hidden else split, path)]
        log.info(f"{path} holds the splits {', '.join(sorted(parts))}. Reading {', '.join(chosen[:3])}")
        return chosen

    paths = [each for path in as_paths(data) for each in paths_of(path)]
    return data if paths == as_paths(data) else Unordered(paths) if len(paths) > len(as_paths(data)) else paths


def validation_split(data: Any) -> Any:
    """The `dev` split of `data`, if another is left to test on; or None."""
    paths = [] if isinstance(data, Mapping) else as_paths(data)
    parts = _named_splits(data) if isinstance(data, Mapping) else _splits_in(paths[0]) if len(paths) == 1 else {}
    if not parts.keys() >= {"dev", "test"} or (paths and any(path.endswith(".tsv") for path in parts["dev"])):
        return None
    return take_split(data, "dev")


def task_metric(name: str) -> str | None:
    """The metric of the GLUE task (Wang et al. 2018) that a path or a TFDS name belongs to, if that is not accuracy."""
    unsliced = re.sub(r"\[.*?\]|:\d+\.[\d*]+\.[\d*]+", "", name)  # A split may be train[:10%], and follow a version.
    parts = re.split(r"[/\\:]", unsliced.lower().replace("-", ""))
    return next((_GLUE_METRICS[part] for part in parts[-2:] if part in _GLUE_METRICS), None)


def _lone_split(path: str, split: str) -> list[str]:
    """A GLUE task's folder may have been left with one table."""
    if has_records(path) or not is_folder(path):
        return []
    files = (
        inside(path, f"{name}.tsv") for name in (split, f"{split}_matched", *["dev", "dev_matched"] * (split == "test"))
    )
    return [file for file in files if as_path(file).is_file()][:1]


def _named_splits(data: Mapping[Any, Any]) -> dict[str, Any]:
    named = {_NAMES[key]: part for key, part in data.items() if key in _NAMES and not isinstance(part, str)}
    return named if "train" in named else {}


def _present(parts: Mapping[str, Any], split: str, name: str) -> str:
    for choice in {"train": ["train"], "dev": ["dev", "test"], "test": ["test", "dev"]}[split]:
        if choice in parts:
            return choice
    raise UserError(f"{name} has only the split {', '.join(parts)}; name the files to use")


def _splits_in(path: str) -> dict[str, list[str]]:
    """The files or folders of each split. There are none unless `train` and another are named alike, at the top."""
    if has_records(path) or not is_collection(path) or is_tokenized(path):
        return {}
    names, found = names_in(path), defaultdict[str, dict[str, None]](dict)
    for name in names:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            if tags := [_NAMES[word] for word in re.split(r"[-_. ]", part.lower()) if word in _NAMES]:
                found[tags[0]]["/".join(parts[: depth + 1]) + "/" * (depth < len(parts) - 1)] = None
                break
    # A few documents may happen to have such names, or a class may be called `train`.
    tagged = sum(name.startswith(tuple(entry for entries in found.values() for entry in entries)) for name in names)
    if "train" not in found or len(found) < 2 or tagged < len(names) - max(8, len(names) // 100):
        return {}
    if len(homes := {entry.rstrip("/").rpartition("/")[0] for entry in found["train"]}) > 1:
        top = min(homes, key=len)
        if not all(home.startswith(top) for home in homes):
            raise UserError(f"{path} has splits under both {' and '.join(sorted(homes)[:2])}; name one of them")
    home = min(homes, key=len)
    beside = {
        split: [e for e in entries if e.rstrip("/").rpartition("/")[0] == home] for split, entries in found.items()
    }
    # MNLI has two of each.
    return {
        split: [inside(path, entry) for entry in entries if "mismatched" not in entry]
        for split, entries in beside.items()
        if entries
    }
