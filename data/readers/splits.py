"""Folders, archives and `datasets` dictionaries that hold a set's splits."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from ..errors import UserError
from ..io.folders import inside, is_collection, names_in
from ..io.paths import as_path, is_folder
from ..types import Source
from .retrieval.beir import is_beir
from .sources import as_paths
from .tabular.records import has_records
from .tokenized import is_tokenized

log = logging.getLogger("lexax")

type Split = Literal["train", "dev", "test"]

_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_NAMES |= dict.fromkeys(("dev", "val", "valid", "validation"), "dev")
_GLUE_METRICS = {"cola": "matthews", "mrpc": "f1", "qqp": "f1", "stsb": "spearman"}


class Unordered(list[str]):
    """Files that were found in a folder, so their order has no meaning."""


def take_split(data: Source, split: Split) -> Source:
    """Choose `split` wherever `data` holds splits. If `dev` or `test` is missing, the other one is used."""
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

    given = as_paths(data)
    paths = [each for path in given for each in paths_of(path)]
    return data if paths == given else Unordered(paths) if len(paths) > len(given) else paths


def validation_split(data: Source) -> Source | None:
    """The `dev` split of `data`, if another is left to test on; or None."""
    if isinstance(data, Mapping):
        named = _named_splits(data)
        return named.get("dev") if "test" in named else None
    parts = _splits_in(paths[0]) if len(paths := as_paths(data)) == 1 else {}
    if not parts.keys() >= {"dev", "test"} or any(path.endswith(".tsv") for path in parts["dev"]):
        return None
    log.info(f"{paths[0]} holds the splits {', '.join(sorted(parts))}. Reading {', '.join(parts['dev'][:3])}")
    return Unordered(parts["dev"]) if len(parts["dev"]) > 1 else parts["dev"]


def task_metric(name: str) -> str | None:
    """The metric of the GLUE task (Wang et al. 2018) that a path or a TFDS name belongs to, if that is not accuracy."""
    unsliced = re.sub(r"\[.*?\]|:\d+\.[\d*]+\.[\d*]+", "", name)  # A split may be train[:10%], and follow a version.
    parts = re.split(r"[/\\:]", unsliced.lower().replace("-", ""))
    return next((_GLUE_METRICS[part] for part in parts[-2:] if part in _GLUE_METRICS), None)


def _lone_split(path: str, split: str) -> list[str]:
    """The split's table in a GLUE task's folder, which may hold no other split."""
    if has_records(path) or not is_folder(path):
        return []
    files = (
        inside(path, f"{name}.tsv") for name in (split, f"{split}_matched", *["dev", "dev_matched"] * (split == "test"))
    )
    return [file for file in files if as_path(file).is_file()][:1]


def _named_splits(data: Mapping[str, Source]) -> dict[str, Source]:
    named = {_NAMES[key]: part for key, part in data.items() if key in _NAMES and not isinstance(part, str)}
    return named if "train" in named else {}


def _present(parts: Mapping[str, object], split: str, name: str) -> str:
    for choice in {"train": ["train"], "dev": ["dev", "test"], "test": ["test", "dev"]}[split]:
        if choice in parts:
            return choice
    raise UserError(f"{name} has only the split {', '.join(parts)}; name the files to use")


def _splits_in(path: str) -> dict[str, list[str]]:
    """The files or folders of each split. Empty unless `train` and another split are side by side."""
    if has_records(path) or not is_collection(path) or is_tokenized(path) or is_beir(path):
        return {}
    names, found, tagged = names_in(path), defaultdict[str, dict[str, None]](dict), 0
    for name in names:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            if tags := [_NAMES[word] for word in re.split(r"[-_. ]", part.lower()) if word in _NAMES]:
                found[tags[0]]["/".join(parts[: depth + 1]) + "/" * (depth < len(parts) - 1)] = None
                tagged += 1
                break
    # A few documents may happen to have such names, or a class may be called `train`.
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
    # MNLI also has "mismatched" dev and test sets.
    return {
        split: [inside(path, entry) for entry in entries if "mismatched" not in entry]
        for split, entries in beside.items()
        if entries
    }
