"""BERT, RoBERTa, XLM-R, MPNet and DistilBERT."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import flax.linen as nn
from jaxtyping import PyTree

from .....data.types import Arrays, Json
from ....configs.bert import BertConfig
from ....models.bert import Bert
from ..family import CheckpointFamily, Weight, labels_of, require_settings

_ROBERTA_OFFSET = 2  # RoBERTa counts positions from here.
_HEADS = {
    "Model": "none",
    "ForPreTraining": "words",
    "ForMaskedLM": "words",
    "ForSequenceClassification": "classes",
    "ForTokenClassification": "tags",
    "ForQuestionAnswering": "spans",
}
_EMBEDDINGS = {
    "embedding": "~embeddings.word_embeddings.weight",
    "position_embedding": "~embeddings.position_embeddings.weight",
    "types": "~embeddings.token_type_embeddings.weight",
    "embedding_norm": "~embeddings.LayerNorm",
}
_PROJECTIONS = "query", "key", "value"


def with_heads(name: str) -> dict[str, dict[str, str]]:
    """The classes NAMEModel, NAMEForMaskedLM and so on."""
    return {name + suffix: {"head": head} for suffix, head in _HEADS.items()}


class BertFamily(CheckpointFamily):
    model_type, prefix, vocab_size = "bert", "bert.", 30522
    module: ClassVar[type[nn.Module]] = Bert
    config: ClassVar[type] = BertConfig
    architectures = with_heads("Bert")
    settings = {
        "dim": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "hidden": ("intermediate_size", 3072),
        "layers": ("num_hidden_layers", 12),
        "dropout": ("hidden_dropout_prob", 0.1),
        "activation": ("hidden_act", "gelu"),
        "epsilon": ("layer_norm_eps", 1e-12),
        "max_length": ("max_position_embeddings", 512),
        "token_types": ("type_vocab_size", 2),
    }
    constants: ClassVar[Mapping[str, Json]] = {"variant": "bert"}
    required = {"position_embedding_type": "absolute", "is_decoder": False}
    weights: ClassVar[dict[str, str | Weight]] = {
        **_EMBEDDINGS,
        **{f"layers_N/self_attention/{part}": f"~encoder.layer.N.attention.self.{part}" for part in _PROJECTIONS},
        "layers_N/self_attention/output": "~encoder.layer.N.attention.output.dense",
        "layers_N/self_norm": "~encoder.layer.N.attention.output.LayerNorm",
        "layers_N/expand": "~encoder.layer.N.intermediate.dense",
        "layers_N/contract": "~encoder.layer.N.output.dense",
        "layers_N/feed_forward_norm": "~encoder.layer.N.output.LayerNorm",
        "pooler": "~pooler.dense",
        "words_transform": "cls.predictions.transform.dense",
        "words_norm": "cls.predictions.transform.LayerNorm",
        "words_bias": "cls.predictions.bias",
        "next_sentence": "cls.seq_relationship",
        "classifier": "classifier",
        "spans": "qa_outputs",
    }

    def read_module(self, theirs: Json) -> nn.Module:
        module = super().read_module(theirs)
        require_settings(theirs, {"tie_word_embeddings": True} if module.head == "words" else {})
        return module.clone(classes=len(labels_of(theirs)))

    def as_embedder(self, module: nn.Module, weights: Arrays) -> nn.Module:
        lacks_head = module.head == "words" and self.their_weight("words_bias", module).name not in weights
        return module.clone(head="none") if lacks_head else module

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        return super().write_config(module) | {"pad_token_id": module.config.padding}

    def needed_shapes(self, module: nn.Module) -> dict[str, tuple[int, ...]]:
        """Every layer after the first is alike, so tracing two is enough, and a command starts sooner."""
        count = module.config.layers
        shapes = super().needed_shapes(module.clone(config=replace(module.config, layers=min(count, 2))))
        return {
            path.replace("layers_1/", f"layers_{layer}/"): shape
            for path, shape in shapes.items()
            for layer in (range(1, count) if path.startswith("layers_1/") else [1])
        }

    def optional_shapes(self, module: nn.Module) -> dict[str, tuple[int, ...]]:
        dim = module.config.dim
        layers = {"pooler": dim, "next_sentence": 2} if self.model_type == "bert" else {}
        return {f"{name}/kernel": (dim, n) for name, n in layers.items()} | {
            f"{name}/bias": (n,) for name, n in layers.items()
        }

    def write_weights(self, params: PyTree, module: nn.Module) -> Arrays:
        unwanted = () if self.model_type == "bert" else ("next_sentence",)
        return super().write_weights({name: part for name, part in params.items() if name not in unwanted}, module)


class RobertaFamily(BertFamily):
    model_type, prefix = "roberta", "roberta."
    architectures = with_heads("Roberta")
    constants: ClassVar[Mapping[str, Json]] = {"variant": "roberta"}
    required = {**BertFamily.required, "pad_token_id": 1}
    weights = {
        **BertFamily.weights,
        "position_embedding": Weight(_EMBEDDINGS["position_embedding"], skipped_rows=_ROBERTA_OFFSET),
        "words_transform": "lm_head.dense",
        "words_norm": "lm_head.layer_norm",
        "words_bias": "lm_head.bias",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    }

    def weights_of(self, module: nn.Module) -> Mapping[str, str | Weight]:
        return self.weights | ({"classifier": "classifier"} if module.head == "tags" else {})

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours = super().read_config(theirs)
        return ours | {"max_length": ours["max_length"] - _ROBERTA_OFFSET}

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        return super().write_config(module) | {"max_position_embeddings": module.config.max_length + _ROBERTA_OFFSET}


class XLMRobertaFamily(RobertaFamily):
    model_type = "xlm-roberta"
    architectures = with_heads("XLMRoberta")
    constants = {"variant": "xlm-roberta"}


class MPNetFamily(RobertaFamily):
    model_type, prefix, vocab_size = "mpnet", "mpnet.", 30527
    architectures = with_heads("MPNet")
    settings = {field: entry for field, entry in BertFamily.settings.items() if field != "token_types"}
    constants = {"variant": "mpnet", "token_types": 0}
    required = {"relative_attention_num_buckets": 32}
    weights = {
        **RobertaFamily.weights,
        **{f"layers_N/self_attention/{part}": f"~encoder.layer.N.attention.attn.{part[0]}" for part in _PROJECTIONS},
        "layers_N/self_attention/output": "~encoder.layer.N.attention.attn.o",
        "layers_N/self_norm": "~encoder.layer.N.attention.LayerNorm",
        "relative_bias/bucket_biases": "~encoder.relative_attention_bias.weight",
    }


class DistilBertFamily(BertFamily):
    model_type, prefix = "distilbert", "distilbert."
    architectures = with_heads("DistilBert")
    settings = {
        "dim": ("dim", 768),
        "heads": ("n_heads", 12),
        "hidden": ("hidden_dim", 3072),
        "layers": ("n_layers", 6),
        "dropout": ("dropout", 0.1),
        "activation": ("activation", "gelu"),
        "max_length": ("max_position_embeddings", 512),
    }
    constants = {"variant": "distilbert", "token_types": 0}
    weights = {
        **_EMBEDDINGS,
        **{f"layers_N/self_attention/{part}": f"~transformer.layer.N.attention.{part[0]}_lin" for part in _PROJECTIONS},
        "layers_N/self_attention/output": "~transformer.layer.N.attention.out_lin",
        "layers_N/self_norm": "~transformer.layer.N.sa_layer_norm",
        "layers_N/expand": "~transformer.layer.N.ffn.lin1",
        "layers_N/contract": "~transformer.layer.N.ffn.lin2",
        "layers_N/feed_forward_norm": "~transformer.layer.N.output_layer_norm",
        "words_transform": "vocab_transform",
        "words_norm": "vocab_layer_norm",
        "words_bias": "vocab_projector.bias",
        "pooler": "pre_classifier",
        "classifier": "classifier",
        "spans": "qa_outputs",
    }
