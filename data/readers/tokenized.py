"""A corpus that was tokenized ahead of time: a folder with its text and its cache entries."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ..errors import UserError
from ..io.cache import MANIFEST, TOKENS, copy_entry
from ..io.paths import is_remote, reading
from ..io.text import Text
from ..types import PathLike, Source
from .sources import as_paths
from .tabular.tfds import TFDS_PREFIX

_VERSION = 1

type Form = Literal["lines", "documents", "pairs"]


def save_tokenized(folder: Path, form: Form, texts: Sequence[Text]) -> None:
    """The manifest is written last, so a folder that has one is complete."""
    if not is_remote(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # It holds the user's text.
    described = [text.save(folder / f"text-{number}") for number, text in enumerate(texts)]
    for entry in {entry for text in texts for entry in text.derived}:
        (folder / TOKENS / entry.name).mkdir(parents=True, exist_ok=True)
        copy_entry(entry, folder / TOKENS / entry.name)
    (folder / MANIFEST).write_text(json.dumps({"version": _VERSION, "form": form, "texts": described}))


def open_tokenized(data: Source, *forms: Form) -> tuple[Form, list[Text]] | None:
    """The texts of a tokenized corpus, which must have one of `forms`. None if `data` is anything else."""
    if not (folders := list(filter(is_tokenized, paths := as_paths(data)))):
        return None
    if len(paths) > 1:
        raise UserError(f"{folders[0]} was written by `lexax tokenize`, and cannot be joined with other data")
    with reading(folders[0]) as folder:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] > _VERSION:
            raise UserError(f"{folder} was tokenized by a newer lexax; upgrade, or tokenize it again")
        if manifest["form"] not in forms:
            raise UserError(f"{folder} holds tokenized {manifest['form']}, and this takes {' or '.join(forms)}")
        return manifest["form"], [Text.open(folder / f"text-{n}", each) for n, each in enumerate(manifest["texts"])]


def is_tokenized(path: PathLike) -> bool:
    if os.fspath(path).startswith(TFDS_PREFIX):
        return False
    with reading(path) as folder:
        return (folder / MANIFEST).is_file()
