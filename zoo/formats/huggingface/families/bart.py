"""BART and Marian."""

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from .....data.types import Arrays, Json
from ....configs.bart import BartConfig
from ....models.bart import Bart
from ..family import CheckpointFamily, Weight, labels_of, require_settings

_OFFSET = 2  # BART counts positions from here.
_BIAS = "final_logits_bias"
_TABLES = "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"
_SAME_IN_DECODER = {"decoder_attention_heads": "heads", "decoder_ffn_dim": "hidden"}


def _weights() -> dict[str, str | Weight]:
    names: dict[str, str | Weight] = {"embedding": "~shared.weight", "output_bias": _BIAS}
    names |= {"pooler": "classification_head.dense", "classifier": "classification_head.out_proj"}
    for stack, side in ("encoder", "source"), ("decoder", "target"):
        ours, theirs = f"{stack}_N", f"~{stack}.layers.N"
        names |= {
            f"{side}_position_embedding": Weight(f"~{stack}.embed_positions.weight", skipped_rows=_OFFSET),
            f"{side}_embedding_norm": f"~{stack}.layernorm_embedding",
            f"{ours}/expand": f"{theirs}.fc1",
            f"{ours}/contract": f"{theirs}.fc2",
            f"{ours}/feed_forward_norm": f"{theirs}.final_layer_norm",
        }
        for kind, name in ("self", "self_attn"), ("source", "encoder_attn"):
            names[f"{ours}/{kind}_norm"] = f"{theirs}.{name}_layer_norm"
            for part, short in {"query": "q", "key": "k", "value": "v", "output": "out"}.items():
                names[f"{ours}/{kind}_attention/{part}"] = f"{theirs}.{name}.{short}_proj"
    return names


class BartFamily(CheckpointFamily):
    model_type, prefix, vocab_size, padding = "bart", "model.", 50265, 1
    module, config = Bart, BartConfig
    architectures = {
        "BartModel": {},
        "BartForConditionalGeneration": {},
        "BartForSequenceClassification": {"head": "classes"},
    }
    settings = {
        "dim": ("d_model", 1024),
        "heads": ("encoder_attention_heads", 16),
        "hidden": ("encoder_ffn_dim", 4096),
        "encoder_layers": ("encoder_layers", 12),
        "decoder_layers": ("decoder_layers", 12),
        "dropout": ("dropout", 0.1),
        "activation": ("activation_function", "gelu"),
        "max_length": ("max_position_embeddings", 1024),
        "scale_embeddings": ("scale_embedding", False),
    }
    constants = {"variant": "bart"}
    required = {"tie_word_embeddings": True, "share_encoder_decoder_embeddings": True}
    weights = _weights()

    def read_module(self, theirs: Json) -> nn.Module:
        module = super().read_module(theirs)
        require_settings(theirs, self._decoder_sizes(module))
        module = module.clone(classes=len(labels_of(theirs))) if module.head == "classes" else module
        return module.clone(padding=theirs.get("pad_token_id", self.padding))

    def read_config(self, theirs: Json) -> dict[str, Json]:
        is_swish = theirs.get("activation_function") == "swish"
        return super().read_config(theirs | ({"activation_function": "silu"} if is_swish else {}))

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        return super().write_config(module) | self._decoder_sizes(module)

    def example_inputs(self, module: nn.Module) -> list[np.ndarray]:
        return super().example_inputs(module) * 2

    def read_params(self, weights: Arrays, module: nn.Module) -> PyTree:
        weights = {name.removeprefix(self.prefix): array for name, array in weights.items()}
        # The one table is saved under any of its names, and a bias of zeros may be left out.
        table = next(({_TABLES[0]: weights[name]} for name in _TABLES if name in weights), {})
        bias = weights.get(_BIAS, np.zeros(module.vocab_size, np.float32))
        return super().read_params(weights | table | {_BIAS: bias.ravel()}, module)

    def write_weights(self, params: PyTree, module: nn.Module) -> Arrays:
        weights = super().write_weights(params, module)
        return weights | ({_BIAS: weights[_BIAS][None]} if module.head == "words" else {})

    def _decoder_sizes(self, module: nn.Module) -> dict[str, Json]:
        return {name: vars(module.config)[field] for name, field in _SAME_IN_DECODER.items()}


class MarianFamily(BartFamily):
    model_type, vocab_size, padding = "marian", 58101, 58100
    architectures = {"MarianModel": {}, "MarianMTModel": {}}
    constants = {"variant": "marian"}
