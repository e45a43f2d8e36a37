"""Writing a folder that transformers opens."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import flax.linen as nn
from jaxtyping import PyTree
from safetensors.numpy import save_file

from ....data.errors import UserError
from ....data.tokenizers.base import BaseTokenizer
from ....data.types import Json, PathLike
from ...adapters import Adapter
from ...layers.embeddings import OUTPUT_KERNEL
from ..run_folder import is_run
from .family import FAMILIES
from .files import ADAPTER_CONFIG, ADAPTER_MODEL, ADAPTER_WEIGHTS, WEIGHTS
from .peft import write_adapter

_OPTIONAL = (
    *("modules.json", "generation_config.json", "config_sentence_transformers.json"),
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
)


def export(
    path: PathLike,
    format: str,
    module: nn.Module,
    params: PyTree,
    tokenizer: BaseTokenizer | None,
    files: dict[str, Json],
    adapter: Adapter | None = None,
) -> None:
    """`files` are JSON or bytes, by name; the module's settings are added to config.json.

    Files of the same names in `path` are replaced, once all the new ones are written.
    """
    folder = Path(path)
    if format not in ("hf", "peft"):
        raise UserError(f"this model is exported with --format hf or peft, not {format}")
    if OUTPUT_KERNEL in params:
        raise UserError("a model with 8-bit weights cannot be saved; load it in float32")
    if not (family := next((family for family in FAMILIES.values() if family.writes(module)), None)):
        raise UserError(
            f"transformers has no {type(module).__name__}, and would run these weights as another model; "
            "use --format stablehlo"
        )
    if is_run(folder):
        raise UserError(f"{folder} is a run folder, and an export would replace its config.json; choose another --out")
    if (other := folder / (ADAPTER_CONFIG if format == "hf" else "config.json")).exists():
        raise UserError(f"{other} exists, and a folder cannot hold both a model and an adapter; choose another --out")
    files, settings = dict(files), files.get("config.json", {})
    if format == "hf":
        config_file, weights_file, weights = "config.json", WEIGHTS, family.write_weights(params, module)
        files[config_file] = family.write_config(module) | settings
    elif adapter:
        # With a config.json, transformers would take the folder for a whole model.
        config_file, weights_file, files[ADAPTER_MODEL] = ADAPTER_CONFIG, ADAPTER_WEIGHTS, files.pop("config.json", {})
        files[config_file], weights = write_adapter(adapter, family, module, params)
    else:
        raise UserError("--format peft is for a run with --lora whose --init is a Hugging Face checkpoint; use hf")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, suffix=".partial") as partial:
        save_file(weights, Path(partial, weights_file), metadata={"format": "pt"})
        if tokenizer is not None:
            Path(partial, "tokenizer.json").write_text(tokenizer.to_json(), encoding="utf-8")
        for name, content in files.items():
            Path(partial, name).parent.mkdir(exist_ok=True)
            raw = content if isinstance(content, bytes) else f"{json.dumps(content, indent=2)}\n".encode()
            Path(partial, name).write_bytes(raw)
        shutil.copymode(Path(partial, config_file), Path(partial, weights_file))
        # Those of an earlier export would be read as part of this one.
        for name in _OPTIONAL:
            (folder / name).unlink(missing_ok=True)
        for file in [file for file in Path(partial).rglob("*") if file.is_file()]:
            (folder / file.relative_to(partial)).parent.mkdir(exist_ok=True)
            os.replace(file, folder / file.relative_to(partial))
