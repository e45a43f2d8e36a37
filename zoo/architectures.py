"""The table of architectures. A run names an entry here, and loading it runs no other code."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace

import flax.linen as nn

from ..data.errors import UserError
from ..data.types import Json
from .abilities import Pipeline
from .configs.bart import BartConfig
from .configs.bert import BertConfig, ModernBertConfig
from .configs.captioning import ShowAttendTellConfig, ShowTellConfig
from .configs.gpt2 import GPT2Config
from .configs.llama import LlamaConfig
from .configs.recurrent import (
    EncoderDecoderConfig,
    GNMTConfig,
    RecurrentLMConfig,
    RNNSearchConfig,
    SkipThoughtConfig,
    SutskeverConfig,
)
from .configs.t5 import T5Config
from .configs.text_cnn import TextCNNConfig
from .configs.transformer import TransformerConfig
from .configs.vectors import CBOWConfig, Doc2VecConfig, FastTextConfig, SIFConfig, SkipGramConfig
from .models.bart import Bart
from .models.bert import Bert
from .models.gpt2 import GPT2
from .models.llama import Llama
from .models.modernbert import ModernBert
from .models.recurrent.encoder_decoder import EncoderDecoder
from .models.recurrent.gnmt import GNMT
from .models.recurrent.rnn_lm import RecurrentLM
from .models.recurrent.rnnsearch import RNNSearch
from .models.recurrent.show_attend_tell import ShowAttendTell
from .models.recurrent.show_tell import ShowTell
from .models.recurrent.skip_thought import SkipThought
from .models.recurrent.sutskever import Sutskever
from .models.t5 import T5
from .models.text_cnn import TextCNN
from .models.transformer import Transformer
from .models.vectors.cbow import CBOW
from .models.vectors.doc2vec import Doc2Vec
from .models.vectors.fasttext import FastText
from .models.vectors.sif import SIF
from .models.vectors.skipgram import SkipGram
from .pipelines.encoders.bart_classifier import BartClassifier
from .pipelines.encoders.classifier import Classifier
from .pipelines.encoders.encoder import Encoder
from .pipelines.encoders.filler import Filler
from .pipelines.encoders.reader import Reader
from .pipelines.encoders.tagger import Tagger
from .pipelines.generation.captioner import Captioner
from .pipelines.generation.language_model import GPT2Model, LanguageModel
from .pipelines.generation.llama import LlamaModel
from .pipelines.generation.seq2seq import Seq2SeqModel
from .pipelines.generation.translator import Translator
from .pipelines.phrase_classifier import PhraseClassifier
from .pipelines.skip_thought import ThoughtVectors
from .vectors.documents import DocumentVectors
from .vectors.sentences import SentenceVectors
from .vectors.subwords import SubwordVectors
from .vectors.words import WordVectors

_MAX_WIDTH = 2**20
_NOT_SAVED = "config", "dtype", "attention_fn", "scan_layers", "parent", "name"


@dataclass(frozen=True)
class Architecture:
    config: type
    module: type[nn.Module]
    pipeline: type[Pipeline]
    heads: Mapping[str, type[Pipeline]] = field(default_factory=dict)
    """Other pipelines, by the module's `head`."""

    def pipeline_for(self, module: nn.Module) -> type[Pipeline]:
        return self.heads.get(module.head, self.pipeline) if self.heads else self.pipeline


_BERT_HEADS = {"words": Filler, "classes": Classifier, "tags": Tagger, "spans": Reader}
ARCHITECTURES = {
    "skipgram": Architecture(SkipGramConfig, SkipGram, WordVectors),
    "cbow": Architecture(CBOWConfig, CBOW, WordVectors),
    "fasttext": Architecture(FastTextConfig, FastText, SubwordVectors),
    "doc2vec": Architecture(Doc2VecConfig, Doc2Vec, DocumentVectors),
    "sif": Architecture(SIFConfig, SIF, SentenceVectors),
    "skip-thought": Architecture(SkipThoughtConfig, SkipThought, ThoughtVectors),
    "transformer": Architecture(TransformerConfig, Transformer, Translator),
    "t5": Architecture(T5Config, T5, Seq2SeqModel),
    "bart": Architecture(BartConfig, Bart, Seq2SeqModel, {"classes": BartClassifier}),
    "sutskever": Architecture(SutskeverConfig, Sutskever, Translator),
    "encoder-decoder": Architecture(EncoderDecoderConfig, EncoderDecoder, Translator),
    "rnnsearch": Architecture(RNNSearchConfig, RNNSearch, Translator),
    "gnmt": Architecture(GNMTConfig, GNMT, Translator),
    "text-cnn": Architecture(TextCNNConfig, TextCNN, PhraseClassifier),
    "show-tell": Architecture(ShowTellConfig, ShowTell, Captioner),
    "show-attend-tell": Architecture(ShowAttendTellConfig, ShowAttendTell, Captioner),
    "rnn-lm": Architecture(RecurrentLMConfig, RecurrentLM, LanguageModel),
    "bert": Architecture(BertConfig, Bert, Encoder, _BERT_HEADS),
    "modernbert": Architecture(ModernBertConfig, ModernBert, Encoder, _BERT_HEADS),
    "gpt2": Architecture(GPT2Config, GPT2, GPT2Model),
    "llama": Architecture(LlamaConfig, Llama, LlamaModel),
}
_BUILT_IN = frozenset(ARCHITECTURES)


def register(
    name: str, config: type, module: type[nn.Module], *, like: str, pipeline: type[Pipeline] | None = None
) -> None:
    """Add an architecture. Its runs open wherever this has been called, as `pipeline` or else as those of `like` do.

    A new head, which comes with its own pipeline, may share the config of the model that it extends.
    """
    if like not in ARCHITECTURES:
        raise UserError(f"like must be one of {', '.join(ARCHITECTURES)}, not {like!r}")
    if name in _BUILT_IN:
        raise UserError(f"{name} is one of lexax's own architectures; choose another name")
    for other, known in ARCHITECTURES.items():
        if known.config is config and other != name and (known.module is module or not pipeline):
            raise UserError(f"{config.__name__} is the config of {other}; give {name} a subclass of its own")
    similar = replace(ARCHITECTURES[like], config=config, module=module)
    ARCHITECTURES[name] = Architecture(config, module, pipeline) if pipeline else similar


def build(config: object, vocab_size: int, module: type[nn.Module] | None = None, **attributes: object) -> nn.Module:
    """The module that a config describes. `attributes` are its other fields, such as `dtype`."""
    module = module or ARCHITECTURES[name_of(config)].module
    for name in "dim", "hidden", "filters":
        if isinstance(size := vars(config).get(name), int) and size > _MAX_WIDTH:
            raise UserError(f"--model.{name} is {size:,}, past the limit of {_MAX_WIDTH:,}")
    return module(config, vocab_size, **attributes)


def name_of(config: object, module: type[nn.Module] | None = None) -> str:
    """Where several architectures share a config, `module` tells them apart."""
    if not (names := [name for name, known in ARCHITECTURES.items() if known.config is type(config)]):
        raise UserError(f"no architecture has a {type(config).__name__}; add one with zoo.register")
    return next((name for name in names if ARCHITECTURES[name].module is module), names[0])


def describe(module: nn.Module) -> dict[str, Json]:
    """The `model` entry of config.json, from which `described` builds the module again."""
    values = {each.name: getattr(module, each.name) for each in fields(module) if each.name not in _NOT_SAVED}
    return {
        "architecture": name_of(module.config, type(module)),
        "config": asdict(module.config),
        "attributes": {name: vars(value) if is_dataclass(value) else value for name, value in values.items()},
    }


def described(record: dict[str, Json]) -> nn.Module:
    """The module of a `model` entry, in float32."""
    if (known := ARCHITECTURES.get(record["architecture"])) is None:
        raise UserError(
            f"this lexax does not have the architecture {record['architecture']!r}. "
            "If it is your own, import the file that calls zoo.register"
        )
    return build(known.config(**record["config"]), module=known.module, **record["attributes"])


def pipeline_for(module: nn.Module) -> type[Pipeline]:
    return ARCHITECTURES[name_of(module.config, type(module))].pipeline_for(module)
