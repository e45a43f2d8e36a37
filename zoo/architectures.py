"""The list of architectures, and `load`. A run names an entry here; loading it runs no other code."""

import os
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import jax.numpy as jnp
from jax.typing import DTypeLike

from ..data.errors import UserError
from . import configs, run_folder


@dataclass(frozen=True)
class Architecture:
    config: type
    module: str
    """`file.Class` under `models`, imported when needed."""
    wrapper: Literal["translator.Translator", "word_vectors.WordVectors"]
    """What `load` returns."""


ARCHITECTURES = {
    "skipgram": Architecture(configs.SkipGramConfig, "skipgram.SkipGram", "word_vectors.WordVectors"),
    "transformer": Architecture(configs.TransformerConfig, "transformer.Transformer", "translator.Translator"),
}


def build(config: Any, vocab_size: int, dtype: DTypeLike = jnp.float32) -> Any:
    """The module that a config describes."""
    return _resolve(f"models.{ARCHITECTURES[_name_of(config)].module}")(config, vocab_size, dtype)


def describe(module: Any) -> dict[str, Any]:
    """The `model` entry of config.json, from which `load` builds the module again."""
    return {"architecture": _name_of(module.config), "config": asdict(module.config), "vocab_size": module.vocab_size}


def _name_of(config: Any) -> str:
    return next(name for name, architecture in ARCHITECTURES.items() if type(config) is architecture.config)


def load(model: str | os.PathLike, checkpoint: run_folder.Checkpoint = "best") -> Any:
    """Open a run folder as a `Translator` or as `WordVectors`, in float32."""
    folder = Path(model)
    params = run_folder.load_variables(folder, checkpoint)["params"]
    saved = run_folder.read_config(folder).get("model")
    if saved is None:
        raise UserError(f"{folder} holds a module of your own; open its variables with zoo.load_variables")
    if saved["architecture"] not in ARCHITECTURES:
        raise UserError(f"{folder} holds an architecture that this lexax does not have: {saved['architecture']}")
    architecture = ARCHITECTURES[saved["architecture"]]
    module = build(architecture.config(**saved["config"]), saved["vocab_size"])
    return _resolve(architecture.wrapper).from_run(folder, saved, module, params)


def _resolve(name: str) -> Any:
    file, _, attribute = name.rpartition(".")
    return getattr(import_module(f".{file}", __package__), attribute)
