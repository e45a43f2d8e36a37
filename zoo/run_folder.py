"""The saved form of a model: a folder with `config.json`, a vocabulary and Orbax checkpoints. Nothing is pickled."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Literal

from ..data.errors import UserError
from ..data.paths import is_remote

FORMAT_VERSION = 1
CONFIG, CHECKPOINTS, TOKENIZER, WORDS = "config.json", "checkpoints", "tokenizer.json", "words.json"
DOCUMENTS, SAMPLES, METRICS, SCORES = "documents.json", "samples.json", "metrics.jsonl", "scores.jsonl"

Checkpoint = Literal["best", "latest"]


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        version = int(config["lexax_format"])
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(f"{folder} is not a lexax run: it has no readable {CONFIG} that lexax wrote") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {version}; this lexax reads up to {FORMAT_VERSION}. Upgrade lexax"
        )
    return config


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """A last line with no end was cut by a kill, and is left out."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def write_whole(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, never a part."""
    if is_remote(path):
        path.write_bytes(text.encode())
        return
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    os.replace(partial, path)


def write_json_lines(path: Path, lines: list[dict[str, Any]]) -> None:
    write_whole(path, "".join(f"{json.dumps(line)}\n" for line in lines))


def write_config(folder: Path, config: dict[str, Any]) -> None:
    write_whole(folder / CONFIG, json.dumps({"lexax_format": FORMAT_VERSION} | config, indent=2) + "\n")


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and b'"lexax_format"' in (folder / CONFIG).read_bytes()


def saved_steps(folder: Path) -> list[int]:
    """Those of the whole checkpoints, in order. In a bucket, one is not renamed when it is whole, but marked."""
    found = (path for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal())
    return sorted(int(path.name) for path in found if not is_remote(path) or (path / "commit_success.txt").exists())


def record_scores(folder: Path, data: str, scores: dict[str, Any]) -> None:
    """For the report, which shows the scores taken since the run last trained. A read-only run goes without."""
    with contextlib.suppress(OSError, IndexError):
        step = read_json_lines(folder / METRICS)[-1]["step"]
        lines = [*read_json_lines(folder / SCORES), {"step": step, "data": data, "scores": scores}]
        write_json_lines(folder / SCORES, lines)
