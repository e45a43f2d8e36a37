"""The saved form of a model: a folder with `config.json`, a vocabulary and Orbax checkpoints. Nothing is pickled."""

import contextlib
import json
from pathlib import Path
from typing import Any, Literal

from ...data.errors import UserError
from ...data.io.nesting import parse_json
from ...data.io.paths import is_remote, replacing

FORMAT_VERSION = 1
CONFIG, CHECKPOINTS, TOKENIZER, WORDS = "config.json", "checkpoints", "tokenizer.json", "words.json"
DOCUMENTS, SAMPLES, METRICS, SCORES = "documents.json", "samples.json", "metrics.jsonl", "scores.jsonl"
PROGRESS, COMMIT = "metrics/metrics", "commit_success.txt"  # in a checkpoint

Checkpoint = Literal["best", "latest"] | int


def read_config(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    try:
        config = read_json(folder / CONFIG)
        version = int(config["lexax_format"])
    except (UserError, ValueError, LookupError, TypeError, OverflowError):
        raise UserError(f"{folder} is not a lexax run: it has no readable {CONFIG} that lexax wrote") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {version}; this lexax reads up to {FORMAT_VERSION}. Upgrade lexax"
        )
    return config


def read_json(path: Path) -> Any:
    try:
        return parse_json(path.read_bytes().decode("utf-8-sig"), path)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """A line that a kill or a full disk cut short is left out."""
    lines = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with contextlib.suppress(ValueError):
            lines.append(parse_json(line.decode(), path))
    return lines


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as place:
        place.write_bytes(text.encode())


def write_json_lines(path: Path, lines: list[dict[str, Any]]) -> None:
    write_whole(path, "".join(f"{json.dumps(line)}\n" for line in lines))


def write_config(folder: Path, config: dict[str, Any]) -> None:
    write_whole(folder / CONFIG, json.dumps({"lexax_format": FORMAT_VERSION} | config, indent=2) + "\n")


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and b'"lexax_format"' in (folder / CONFIG).read_bytes()


def saved_steps(folder: Path) -> list[int]:
    """Those of the whole checkpoints, in order. In a bucket, one is not renamed when it is whole, but marked."""
    found = (path for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal())
    return sorted(int(path.name) for path in found if not is_remote(path) or (path / COMMIT).exists())


def record_scores(folder: Path, data: str, scores: dict[str, Any]) -> None:
    """For the report, which shows the scores taken since the run last trained. A read-only run goes without."""
    with contextlib.suppress(OSError, IndexError):
        step = read_json_lines(folder / METRICS)[-1]["step"]
        lines = [*read_json_lines(folder / SCORES), {"step": step, "data": data, "scores": scores}]
        write_json_lines(folder / SCORES, lines)
