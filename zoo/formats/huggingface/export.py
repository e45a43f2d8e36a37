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
from ...layers.embeddings import OUTPUT_KERNEL
from ..run_folder import is_run
from .family import FAMILIES
from .files import WEIGHTS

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
) -> None:
    """`files` are JSON or bytes, by name; the module's settings are added to config.json.

    Files of the same names in `path` are replaced, once all the new ones are written.
    """
    folder = Path(path)
    if format != "hf":
        raise UserError(f"this model is exported with --format hf, not {format}")
    if OUTPUT_KERNEL in params:
        raise UserError("a model with 8-bit weights cannot be saved; load it in float32")
    if not (family := next((family for family in FAMILIES.values() if family.writes(module)), None)):
        raise UserError(
            f"transformers has no {type(module).__name__}, and would run these weights as another model; "
            "use --format stablehlo"
        )
    if is_run(folder):
        raise UserError(f"{folder} is a run folder, and an export would replace its config.json; choose another --out")
    files = files | {"config.json": family.write_config(module) | files.get("config.json", {})}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, suffix=".partial") as partial:
        save_file(family.write_weights(params, module), Path(partial, WEIGHTS), metadata={"format": "pt"})
        if tokenizer is not None:
            Path(partial, "tokenizer.json").write_text(tokenizer.to_json(), encoding="utf-8")
        for name, content in files.items():
            Path(partial, name).parent.mkdir(exist_ok=True)
            raw = content if isinstance(content, bytes) else f"{json.dumps(content, indent=2)}\n".encode()
            Path(partial, name).write_bytes(raw)
        shutil.copymode(Path(partial, "config.json"), Path(partial, WEIGHTS))
        # Those of an earlier export would be read as part of this one.
        for name in _OPTIONAL:
            (folder / name).unlink(missing_ok=True)
        for file in [file for file in Path(partial).rglob("*") if file.is_file()]:
            (folder / file.relative_to(partial)).parent.mkdir(exist_ok=True)
            os.replace(file, folder / file.relative_to(partial))
