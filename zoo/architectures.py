"""The list of architectures, and `load`. A run names an entry here; loading it runs no other code.

Models are imported when they are needed, so that opening a word-vector file does not wait for jax.
"""

import os
import re
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ..data.errors import UserError
from ..data.io.paths import as_path
from . import configs, run_folder


@dataclass(frozen=True)
class Architecture:
    config: type
    module: str | type
    """`file.Class` under `models`, or a class of the user's."""
    wrapper: str
    """A class or a file, whose `from_run` gives what `load` returns."""


# OWNER/NAME, or one of the old names that have no owner; and perhaps @REVISION.
_HUB_NAME = r"(\w[\w.-]*/\w[\w.-]*|(distil)?(gpt2|(bert|roberta)-(base|large))[\w.-]*)(@\w[\w./-]*)?"
_PATH_LIKE = r"^runs/|\.(txt|vec|bin|gz|xz|bz2|zst|json)$"
_WIDEST = 2**20
_TRANSLATOR, _CAPTIONER = "translator.Translator", "captioner.Captioner"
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
    "text-cnn": Architecture(configs.TextCNNConfig, "text_cnn.TextCNN", "phrase_classifier.PhraseClassifier"),
    "show-tell": Architecture(configs.ShowTellConfig, "show_tell.ShowTell", _CAPTIONER),
    "show-attend-tell": Architecture(configs.ShowAttendTellConfig, "show_attend_tell.ShowAttendTell", _CAPTIONER),
    "bert": Architecture(configs.BertConfig, "bert.Bert", "encoders.heads."),
    "gpt2": Architecture(configs.GPT2Config, "gpt2.GPT2", "language_model.GPT2Model"),
    "rnn-lm": Architecture(configs.RecurrentLMConfig, "rnn_lm.RecurrentLM", "language_model.LanguageModel"),
    "skip-thought": Architecture(
        configs.SkipThoughtConfig, "skip_thought.SkipThought", "vectors.thoughts.ThoughtVectors"
    ),
}


def register(name: str, config: type, module: type, *, like: str) -> None:
    """Add an architecture, which is used as the one named `like` is. Its runs open wherever this has been called."""
    if like not in ARCHITECTURES:
        raise UserError(f"like must be one of {', '.join(ARCHITECTURES)}, not {like!r}")
    if name in ARCHITECTURES and isinstance(ARCHITECTURES[name].module, str):
        raise UserError(f"{name} is one of lexax's own architectures; choose another name")
    if taken := [other for other, known in ARCHITECTURES.items() if known.config is config and other != name]:
        raise UserError(f"{config.__name__} is the config of {taken[0]}; give {name} a subclass of its own")
    ARCHITECTURES[name] = Architecture(config, module, ARCHITECTURES[like].wrapper)


def build(config: Any, vocab_size: int, **attributes: Any) -> Any:
    """The module that a config describes. `attributes` are its other fields, such as `dtype`."""
    module = ARCHITECTURES[_name_of(config)].module
    for name in "dim", "hidden", "filters":
        if isinstance(size := getattr(config, name, None), int) and size > _WIDEST:
            raise UserError(f"--model.{name} is {size:,}, past the limit of {_WIDEST:,}")
    return (_resolve(f"models.{module}") if isinstance(module, str) else module)(config, vocab_size, **attributes)


def describe(module: Any) -> dict[str, Any]:
    """The `model` entry of config.json, from which `load` builds the module again."""
    names = [field.name for field in fields(module) if field.name not in ("config", "dtype", "parent", "name")]
    values: dict[str, Any] = {name: getattr(module, name) for name in names}
    return {
        "architecture": _name_of(module.config),
        "config": asdict(module.config),
        "attributes": {name: vars(value) if is_dataclass(value) else value for name, value in values.items()},
    }


def described(saved: dict[str, Any]) -> Any:
    """The module of a `model` entry, in float32."""
    return build(_architecture_of(saved).config(**saved["config"]), **saved["attributes"])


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
        loaded = _resolve("vectors.files.read_vectors")(path, encoding)
    elif is_hub_model(model):
        loaded = _resolve("hub.checkpoint.open_checkpoint")(os.fspath(model))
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
        loaded.params = _resolve("layers.basic.with_narrow_kernels")(loaded.params, precision)
    return loaded


def is_network(loaded: Any) -> bool:
    """Whether what `load` gave runs its module on text or images, as tables of vectors do not."""
    return hasattr(loaded, "tokenizer") or hasattr(loaded, "feature_maps")


def is_hub_model(model: str | os.PathLike) -> bool:
    """A folder as transformers saves it, or a name. What may be a mistyped path is never looked up."""
    if (path := as_path(model)).exists():
        config = path / run_folder.CONFIG
        return config.is_file() and b'"model_type"' in config.read_bytes() and not run_folder.is_run(path)
    named = isinstance(model, str) and re.fullmatch(_HUB_NAME, model, re.ASCII)
    return bool(named) and not Path(path.parts[0]).exists() and not re.search(_PATH_LIKE, os.fspath(model))


def _open_run(path: Path, checkpoint: run_folder.Checkpoint) -> Any:
    variables = _resolve("checkpoints.load_variables")(path, checkpoint)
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


def _architecture_of(saved: dict[str, Any]) -> Architecture:
    if saved["architecture"] not in ARCHITECTURES:
        raise UserError(
            f"this lexax does not have the architecture {saved['architecture']!r}. "
            "If it is your own, import the file that calls zoo.register"
        )
    return ARCHITECTURES[saved["architecture"]]


def _name_of(config: Any) -> str:
    for name, architecture in ARCHITECTURES.items():
        if type(config) is architecture.config:
            return name
    raise UserError(f"no architecture has a {type(config).__name__}; add one with zoo.register")


def _resolve(name: str) -> Any:
    """`file.Name`, or `file.` for the file itself."""
    file, _, attribute = name.rpartition(".")
    module = import_module(f".{file}", __package__)
    return getattr(module, attribute) if attribute else module
