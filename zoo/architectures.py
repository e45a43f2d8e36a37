"""The list of architectures, and `load`. A run names an entry here; loading it runs no other code.

Models are imported when they are needed, so that opening a word-vector file does not wait for jax.
"""

from dataclasses import asdict, dataclass, fields, is_dataclass
from importlib import import_module
from typing import Any

from ..data.errors import UserError
from .configs.bert import BertConfig
from .configs.captioning import ShowAttendTellConfig, ShowTellConfig
from .configs.gpt2 import GPT2Config
from .configs.recurrent import (
    EncoderDecoderConfig,
    GNMTConfig,
    RecurrentLMConfig,
    RNNSearchConfig,
    SkipThoughtConfig,
    SutskeverConfig,
)
from .configs.text_cnn import TextCNNConfig
from .configs.transformer import TransformerConfig
from .configs.vectors import CBOWConfig, Doc2VecConfig, FastTextConfig, SIFConfig, SkipGramConfig


@dataclass(frozen=True)
class Architecture:
    config: type
    module: str | type
    """`file.Class` under `models`, or a class of the user's."""
    wrapper: str
    """A class or a file, whose `from_run` gives what `load` returns."""


_WIDEST = 2**20
_TRANSLATOR, _CAPTIONER = "pipelines.generation.translator.Translator", "pipelines.generation.captioner.Captioner"
ARCHITECTURES = {
    "skipgram": Architecture(SkipGramConfig, "vectors.skipgram.SkipGram", "vectors.words.WordVectors"),
    "cbow": Architecture(CBOWConfig, "vectors.cbow.CBOW", "vectors.words.WordVectors"),
    "fasttext": Architecture(FastTextConfig, "vectors.fasttext.FastText", "vectors.subwords.SubwordVectors"),
    "doc2vec": Architecture(Doc2VecConfig, "vectors.doc2vec.Doc2Vec", "vectors.documents.DocumentVectors"),
    "sif": Architecture(SIFConfig, "vectors.sif.SIF", "vectors.sentences.SentenceVectors"),
    "transformer": Architecture(TransformerConfig, "transformer.Transformer", _TRANSLATOR),
    "sutskever": Architecture(SutskeverConfig, "recurrent.sutskever.Sutskever", _TRANSLATOR),
    "encoder-decoder": Architecture(EncoderDecoderConfig, "recurrent.encoder_decoder.EncoderDecoder", _TRANSLATOR),
    "rnnsearch": Architecture(RNNSearchConfig, "recurrent.rnnsearch.RNNSearch", _TRANSLATOR),
    "gnmt": Architecture(GNMTConfig, "recurrent.gnmt.GNMT", _TRANSLATOR),
    "text-cnn": Architecture(TextCNNConfig, "text_cnn.TextCNN", "pipelines.phrase_classifier.PhraseClassifier"),
    "show-tell": Architecture(ShowTellConfig, "recurrent.show_tell.ShowTell", _CAPTIONER),
    "show-attend-tell": Architecture(ShowAttendTellConfig, "recurrent.show_attend_tell.ShowAttendTell", _CAPTIONER),
    "bert": Architecture(BertConfig, "bert.Bert", "pipelines.encoders.heads."),
    "gpt2": Architecture(GPT2Config, "gpt2.GPT2", "pipelines.generation.language_model.GPT2Model"),
    "rnn-lm": Architecture(
        RecurrentLMConfig, "recurrent.rnn_lm.RecurrentLM", "pipelines.generation.language_model.LanguageModel"
    ),
    "skip-thought": Architecture(
        SkipThoughtConfig, "recurrent.skip_thought.SkipThought", "pipelines.skip_thought.ThoughtVectors"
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
    names = [
        field.name
        for field in fields(module)
        if field.name not in ("config", "dtype", "parent", "name", "attention_fn", "scan_layers")
    ]
    values: dict[str, Any] = {name: getattr(module, name) for name in names}
    return {
        "architecture": _name_of(module.config),
        "config": asdict(module.config),
        "attributes": {name: vars(value) if is_dataclass(value) else value for name, value in values.items()},
    }


def described(saved: dict[str, Any]) -> Any:
    """The module of a `model` entry, in float32."""
    return build(_architecture_of(saved).config(**saved["config"]), **saved["attributes"])


def is_network(loaded: Any) -> bool:
    """Whether what `load` gave runs its module on text or images, as tables of vectors do not."""
    return hasattr(loaded, "tokenizer") or hasattr(loaded, "feature_maps")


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
