"""Finding a checkpoint's files, and reading its weights. Nothing here unpickles."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ....data.errors import UserError
from ....data.types import Json
from ..run_folder import read_json

WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
SETTINGS = [
    "config.json",
    "generation_config.json",
    "modules.json",
    "*sentence_*.json",
    "*_Pooling/config.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
]
CONTENTS = [
    WEIGHTS,
    _INDEX,
    "model-*.safetensors",
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
]


def download(name: str, patterns: list[str]) -> Path:
    """The folder of `NAME[@REVISION]` in Hugging Face's own cache. It is named for its commit."""
    import huggingface_hub
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: object, **options: object) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False, "delay": 1})

    try:
        repository, _, revision = name.partition("@")
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=patterns, tqdm_class=Bar
            )
        )
    except Exception as error:  # Its own, its HTTP client's and the system's.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} does not exist here, and Hugging Face did not give it: {cause}") from error


def read_settings(path: Path) -> Json:
    """An optional JSON file."""
    return read_json(path) if path.exists() else {}


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    if (folder / WEIGHTS).exists():
        names = [WEIGHTS]
    elif (folder / _INDEX).exists():
        names = sorted(set(read_json(folder / _INDEX)["weight_map"].values()))
    else:
        raise UserError(f"it has no {WEIGHTS}. lexax never opens pickled weights, such as pytorch_model.bin")
    weights: dict[str, np.ndarray] = {}
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise UserError(f"{_INDEX} names {name}, which is not a file of the checkpoint")
        try:
            with safe_open(folder / name, "np") as file:
                weights |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (SafetensorError, TypeError) as error:
            raise UserError(f"{name} is damaged: {error}") from error
    return weights
