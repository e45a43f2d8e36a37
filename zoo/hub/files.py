"""Finding a checkpoint's files, and reading its weights and its tokenizer. Nothing here unpickles."""

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from safetensors import SafetensorError, safe_open
from tokenizers import normalizers

from ...data.errors import UserError
from ...data.tokenizer import Vocabulary
from ..run_folder import read_json

WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
SETTINGS = [
    "config.json",
    "modules.json",
    "*sentence_*.json",
    "*_Pooling/config.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
]
CONTENTS = [WEIGHTS, _INDEX, "model-*.safetensors", "tokenizer.json", "vocab.txt", "vocab.json", "merges.txt"]


def download(name: str, patterns: list[str]) -> Path:
    """The folder in Hugging Face's own cache."""
    import huggingface_hub
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False, "delay": 1})

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns, tqdm_class=Bar))
    except Exception as error:  # Its own, its HTTP client's and the system's.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} does not exist here, and Hugging Face did not give it: {cause}") from error


def read_settings(path: Path) -> Any:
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


def read_tokenizer(folder: Path, model_type: str) -> tokenizers.Tokenizer:
    settings = read_settings(folder / "tokenizer_config.json")
    if (folder / "tokenizer.json").exists():
        backend = Vocabulary.load(folder / "tokenizer.json").backend
    elif (folder / "vocab.txt").exists():
        backend = _rebuilt(tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt")))
    elif (folder / "vocab.json").exists() and (folder / "merges.txt").exists():
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        backend = _rebuilt(tokenizers.ByteLevelBPETokenizer(*files, settings.get("add_prefix_space", False)))
        if model_type == "roberta":
            mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
            backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", mask])
            ends: Any = [(name, backend.token_to_id(name)) for name in ("</s>", "<s>")]
            backend.post_processor = tokenizers.processors.RobertaProcessing(ends[0], ends[1], add_prefix_space=False)
        else:
            backend.add_special_tokens(["<|endoftext|>"])
    else:
        raise UserError("it has no tokenizer.json, no vocab.txt, and no vocab.json with merges.txt")
    if isinstance(normalizer := backend.normalizer, normalizers.BertNormalizer):
        # As in transformers, these settings overrule the tokenizer's own file.
        normalizer.lowercase = settings.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = settings.get("strip_accents", normalizer.strip_accents)
        normalizer.handle_chinese_chars = settings.get("tokenize_chinese_chars", normalizer.handle_chinese_chars)
    backend.no_padding()
    backend.no_truncation()
    return backend


def _rebuilt(tokenizer: Any) -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_str(tokenizer.to_str())
