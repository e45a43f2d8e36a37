"""The nine GLUE tasks (Wang et al. 2018), as their folders are laid out."""

import re
from typing import Any

from ..io.paths import reading
from .sources import as_paths

_METRICS = {"cola": "matthews", "mrpc": "f1", "qqp": "f1", "stsb": "spearman"}


def task_files(data: Any, split: str) -> Any:
    """`data`, with a task's folder replaced by its `train` or `dev` file. MNLI's is the matched one."""

    def file_of(path: str) -> str:
        with reading(path) as folder:
            files = (folder / f"{name}.tsv" for name in (split, f"{split}_matched"))
            return next((str(file) for file in files if file.is_file()), path)

    return list(map(file_of, as_paths(data))) or data


def task_metric(name: str) -> str | None:
    """The metric of the task that a path or a TFDS name belongs to, if that is not accuracy."""
    unsliced = re.sub(r"\[.*?\]", "", name)  # A split may be train[:10%].
    parts = re.split(r"[/\\:]", unsliced.lower().replace("-", ""))
    return next((_METRICS[part] for part in parts[-2:] if part in _METRICS), None)
