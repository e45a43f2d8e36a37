"""`load`: from a run folder, a Hugging Face checkpoint or a vector file to a pipeline."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..data.errors import UserError
from ..data.io.paths import as_path
from .architectures import _architecture_of, _resolve, described, is_network
from .formats import run_folder

# OWNER/NAME, or one of the old names that have no owner; and perhaps @REVISION.
_HUB_NAME = r"(\w[\w.-]*/\w[\w.-]*|(distil)?(gpt2|(bert|roberta)-(base|large))[\w.-]*)(@\w[\w./-]*)?"
_PATH_LIKE = r"^runs/|\.(txt|vec|bin|gz|xz|bz2|zst|json)$"


def load(
    model: str | os.PathLike,
    checkpoint: run_folder.Checkpoint = "best",
    *,
    encoding: str = "utf-8",
    precision: Literal["float32", "bfloat16", "int8"] = "float32",
) -> Any:
    """Open a run folder, a Hugging Face name or folder, or a word-vector file whose words are in `encoding`.

    `precision` is that of a network's matrix products.
    """
    if precision not in ("float32", "bfloat16", "int8"):
        raise UserError(f"precision must be float32, bfloat16 or int8, not {precision!r}")
    if (path := as_path(model)).is_file():
        loaded = _resolve("formats.vector_files.files.read_vectors")(path, encoding)
    elif is_hub_model(model):
        loaded = _resolve("formats.huggingface.checkpoint.open_checkpoint")(os.fspath(model))
    else:
        try:
            loaded = _open_run(path, checkpoint)
            loaded.fields = run_folder.read_config(path).get("fields", ())
        except UserError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{path} is damaged: its files are not as lexax writes them ({error!r:.200})") from error
    if precision == "int8":
        if not hasattr(loaded, "quantize"):
            raise UserError(f"int8 is for GPT-2, and {model} holds a {type(loaded).__name__} model")
        loaded.quantize()
    elif precision != "float32" and is_network(loaded):
        loaded.module = loaded.module.clone(dtype=precision)
        loaded.params = _resolve("layers.basic.cast_matrices")(loaded.params, precision)
    return loaded


def is_hub_model(model: str | os.PathLike) -> bool:
    """A folder as transformers saves it, or a name. What may be a mistyped path is never looked up."""
    if (path := as_path(model)).exists():
        config = path / run_folder.CONFIG
        return config.is_file() and b'"model_type"' in config.read_bytes() and not run_folder.is_run(path)
    named = isinstance(model, str) and re.fullmatch(_HUB_NAME, model, re.ASCII)
    return bool(named) and not Path(path.parts[0]).exists() and not re.search(_PATH_LIKE, os.fspath(model))


def _open_run(path: Path, checkpoint: run_folder.Checkpoint) -> Any:
    variables = _resolve("formats.checkpoints.load_variables")(path, checkpoint)
    if (saved := run_folder.read_config(path).get("model")) is None:
        raise UserError(f"{path} holds a module of your own; open its variables with zoo.load_variables")
    params = _resolve("adapters.merged")(variables) if "frozen" in variables else variables["params"]
    wrapper = _resolve(_architecture_of(saved).wrapper)
    if not getattr(wrapper, "is_table", False):
        return wrapper.from_run(path, saved, described(saved), params)
    # Word vectors are used without their module, and so without waiting for jax.
    loaded = wrapper.from_run(path, saved, None, params)
    loaded.params, loaded.build_module = params, partial(described, saved)
    return loaded
