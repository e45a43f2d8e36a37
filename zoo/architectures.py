"""The list of architectures, and `load`. A run names an entry here; loading it runs no other code.

Models are imported when they are needed, so that opening a word-vector file does not wait for jax.
"""

import os
from dataclasses import asdict, dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any

from ..data.errors import UserError
from . import configs, run_folder


@dataclass(frozen=True)
class Architecture:
    config: type
    module: str
    """`file.Class` under `models`."""
    wrapper: str
    """What `load` returns."""


_TRANSLATOR = "translator.Translator"
ARCHITECTURES = {
    "skipgram": Architecture(configs.SkipGramConfig, "skipgram.SkipGram", "vectors.words.WordVectors"),
    "cbow": Architecture(configs.CBOWConfig, "cbow.CBOW", "vectors.words.WordVectors"),
    "fasttext": Architecture(configs.FastTextConfig, "fasttext.FastText", "vectors.subwords.SubwordVectors"),
    "doc2vec": Architecture(configs.Doc2VecConfig, "doc2vec.Doc2Vec", "vectors.documents.DocumentVectors"),
    "sif": Architecture(configs.SIFConfig, "sif.SIF", "vectors.sentences.SentenceVectors"),
    "transformer": Architecture(configs.TransformerConfig, "transformer.Transformer", _TRANSLATOR),
    "sutskever": Architecture(configs.SutskeverConfig, "sutskever.Sutskever", _TRANSLATOR),
    "encoder-decoder": Architecture(configs.EncoderDecoderConfig, "encoder_decoder.EncoderDecoder", _TRANSLATOR),
    "rnnsearch": Architecture(configs.RNNSearchConfig, "rnnsearch.RNNSearch", _TRANSLATOR),
    "gnmt": Architecture(configs.GNMTConfig, "gnmt.GNMT", _TRANSLATOR),
    "rnn-lm": Architecture(configs.RecurrentLMConfig, "rnn_lm.RecurrentLM", "language_model.LanguageModel"),
    "skip-thought": Architecture(
        configs.SkipThoughtConfig, "skip_thought.SkipThought", "vectors.thoughts.ThoughtVectors"
    ),
}


def build(config: Any, vocab_size: int, **attributes: Any) -> Any:
    """The module that a config describes. `attributes` are its other fields, such as `dtype`."""
    return _resolve(f"models.{ARCHITECTURES[_name_of(config)].module}")(config, vocab_size, **attributes)


def describe(module: Any) -> dict[str, Any]:
    """The `model` entry of config.json, from which `load` builds the module again."""
    names = [field.name for field in fields(module) if field.name not in ("config", "dtype", "parent", "name")]
    return {
        "architecture": _name_of(module.config),
        "config": asdict(module.config),
        "attributes": {name: getattr(module, name) for name in names},
    }


def described(saved: dict[str, Any]) -> Any:
    """The module of a `model` entry, in float32."""
    if saved["architecture"] not in ARCHITECTURES:
        raise UserError(f"this lexax does not have the architecture {saved['architecture']!r}")
    return build(ARCHITECTURES[saved["architecture"]].config(**saved["config"]), **saved["attributes"])


def load(model: str | os.PathLike, checkpoint: run_folder.Checkpoint = "best", *, encoding: str = "utf-8") -> Any:
    """Open a run folder, or a word-vector file whose words are in `encoding`."""
    path = Path(model)
    if path.is_file():
        return _resolve("vectors.files.read_vectors")(path, encoding)
    params = _resolve("checkpoints.load_variables")(path, checkpoint)["params"]
    saved = run_folder.read_config(path).get("model")
    if saved is None:
        raise UserError(f"{path} holds a module of your own; open its variables with zoo.load_variables")
    module = described(saved)
    loaded = _resolve(ARCHITECTURES[saved["architecture"]].wrapper).from_run(path, saved, module, params)
    if loaded.module is None:
        loaded.module, loaded.params = module, params
    return loaded


def _name_of(config: Any) -> str:
    return next(name for name, architecture in ARCHITECTURES.items() if type(config) is architecture.config)


def _resolve(name: str) -> Any:
    file, _, attribute = name.rpartition(".")
    return getattr(import_module(f".{file}", __package__), attribute)
