"""The saved form of a model: a folder with `config.json`, a vocabulary and Orbax checkpoints. Nothing is pickled."""

import atexit
import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Literal

from ...data.errors import UserError
from ...data.io.nesting import parse_json
from ...data.io.paths import is_remote, replacing
from ...data.types import Json

FORMAT_VERSION = 1
ADAPTER_FORMAT = 2
"""Of a LoRA run that holds no base model, or scales its adapters. A reader of version 1 would misread it."""
CONFIG, CHECKPOINTS, TOKENIZER, WORDS = "config.json", "checkpoints", "tokenizer.json", "words.json"
DOCUMENTS, SAMPLES, METRICS, SCORES = "documents.json", "samples.json", "metrics.jsonl", "scores.jsonl"
# In each checkpoint: lexax's own JSON record, which Orbax saves as `metrics`, and the mark of a complete save.
RECORD, COMMIT = "metrics/metrics", "commit_success.txt"

Checkpoint = Literal["best", "latest"] | int


def read_config(folder: Path) -> dict[str, Json]:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    try:
        config = read_json(folder / CONFIG)
        version = int(config["lexax_format"])
    except (UserError, ValueError, LookupError, TypeError, OverflowError):
        raise UserError(f"{folder} is not a lexax run: it has no readable {CONFIG} that lexax wrote") from None
    if version > ADAPTER_FORMAT:
        raise UserError(
            f"{folder} has format version {version}; this lexax reads up to {ADAPTER_FORMAT}. Upgrade lexax"
        )
    return config


def read_json(path: Path) -> Json:
    try:
        return parse_json(path.read_bytes().decode("utf-8-sig"), path)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def read_json_lines(path: Path) -> list[dict[str, Json]]:
    """Skips a line that a kill or a full disk left incomplete."""
    lines = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with contextlib.suppress(ValueError):
            lines.append(parse_json(line.decode(), path))
    return lines


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as place:
        place.write_bytes(text.encode())


def write_json_lines(path: Path, lines: list[dict[str, Json]]) -> None:
    write_whole(path, "".join(f"{json.dumps(line)}\n" for line in lines))


def write_config(folder: Path, config: dict[str, Json]) -> None:
    write_whole(folder / CONFIG, json.dumps({"lexax_format": FORMAT_VERSION} | config, indent=2) + "\n")


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and b'"lexax_format"' in (folder / CONFIG).read_bytes()


def saved_steps(folder: Path) -> list[int]:
    """The steps of the complete checkpoints, in order. A bucket cannot rename, so there a file marks them."""
    found = (path for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal())
    return sorted(int(path.name) for path in found if not is_remote(path) or (path / COMMIT).exists())


def orbax_path(folder: Path) -> Path:
    """An absolute path. Orbax treats paths as glob patterns, so one like `a[1]` is reached through a link."""
    folder = folder if is_remote(folder) else folder.resolve()
    if not re.search(r"[\[*?]", str(folder)):
        return folder
    if is_remote(folder):
        raise UserError(f"{folder}: a path in a bucket cannot hold [, * or ?")
    place = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, place, ignore_errors=True)
    (link := Path(place, "run")).symlink_to(folder)
    return link


def record_scores(folder: Path, data: str, scores: dict[str, Json]) -> None:
    """Keep scores for the report, which shows those of the latest step. A read-only run is skipped."""
    with contextlib.suppress(OSError, IndexError):
        step = read_json_lines(folder / METRICS)[-1]["step"]
        lines = [*read_json_lines(folder / SCORES), {"step": step, "data": data, "scores": scores}]
        write_json_lines(folder / SCORES, lines)
