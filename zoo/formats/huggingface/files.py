"""Finding a checkpoint's files, and reading its weights. Nothing here unpickles."""

import json
import mmap
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import xxhash
from jax.typing import DTypeLike
from safetensors import SafetensorError, safe_open

from ....data.errors import UserError
from ....data.types import Arrays, Json
from ...adapters import MergedMatrix
from ..run_folder import read_json

WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
ADAPTER_MODEL = "lexax_config.json"
"""Beside an adapter that lexax wrote: what it changes in its base's config.json, such as the labels."""
SETTINGS = [
    ADAPTER_CONFIG,
    ADAPTER_MODEL,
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
    ADAPTER_WEIGHTS,
    "model-*.safetensors",
    "tokenizer.json",
    "spiece.model",
    "*.spm",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "tokenizer.model",
]
_FLOATS: dict[str, DTypeLike] = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}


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


def read_weights(folder: Path) -> Arrays:
    """Arrays that are mapped from the files. Each is read when it is used, and `release` frees its memory again."""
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
        weights |= map_tensors(folder / name)
    return weights


def weights_digest(folder: Path) -> str:
    """It does not depend on how they are divided among files."""
    digest = xxhash.xxh3_128()
    for name, array in sorted(read_weights(folder).items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.ravel().view(np.uint8).data)
        release(array)
    return digest.hexdigest()


def map_tensors(path: Path) -> Arrays:
    """safetensors checks the file, but would give copies. A tensor that is not of floats is given as its bytes."""
    try:
        with safe_open(path, "np"), path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except SafetensorError as error:
        raise UserError(f"{path.name} is damaged: {error}") from error
    start = 8 + int.from_bytes(mapped[:8], "little")

    def tensor(entry: Json) -> np.ndarray:
        (first, last), dtype = entry["data_offsets"], _FLOATS.get(entry["dtype"])
        return np.ndarray(entry["shape"] if dtype else last - first, dtype or np.uint8, mapped, start + first)

    return {name: tensor(entry) for name, entry in json.loads(mapped[8:start]).items() if name != "__metadata__"}


def release(array: object) -> None:
    """If it is mapped from a file, free the memory of all that has been read from that file. It stays valid."""
    while isinstance(array, np.ndarray | MergedMatrix):
        array = array.base
    if isinstance(array, mmap.mmap) and sys.platform != "win32" and memoryview(array).readonly:
        array.madvise(mmap.MADV_DONTNEED)
