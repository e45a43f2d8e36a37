"""Llama, which SmolLM2 is too, and Qwen2 and Qwen3."""

from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn

from .....data.errors import UserError
from .....data.types import Json
from ....configs.llama import LlamaConfig
from ....models.llama import Llama
from ..family import CheckpointFamily, require_settings

_SETTINGS: dict[str, tuple[str, Json]] = {
    "dim": ("hidden_size", 4096),
    "heads": ("num_attention_heads", 32),
    "key_value_heads": ("num_key_value_heads", None),
    "head_dim": ("head_dim", None),
    "hidden": ("intermediate_size", 11008),
    "layers": ("num_hidden_layers", 32),
    "context": ("max_position_embeddings", 2048),
    "activation": ("hidden_act", "silu"),
    "epsilon": ("rms_norm_eps", 1e-6),
    "attention_dropout": ("attention_dropout", 0.0),
    "tie_embeddings": ("tie_word_embeddings", False),
}
_QWEN_SETTINGS = _SETTINGS | {
    "key_value_heads": ("num_key_value_heads", 32),
    "hidden": ("intermediate_size", 22016),
    "context": ("max_position_embeddings", 32768),
}
# For each kind of rope scaling, our fields and their names.
_ROPE = {
    "default": {},
    "linear": {"rope_factor": "factor"},
    "llama3": {
        "rope_factor": "factor",
        "rope_original_context": "original_max_position_embeddings",
        "rope_low_frequency": "low_freq_factor",
        "rope_high_frequency": "high_freq_factor",
    },
}


class LlamaFamily(CheckpointFamily):
    model_type, prefix, vocab_size = "llama", "model.", 32000
    module, config = Llama, LlamaConfig
    architectures = {"LlamaForCausalLM": {}}
    settings = _SETTINGS | {"attention_bias": ("attention_bias", False), "feed_forward_bias": ("mlp_bias", False)}
    constants: ClassVar[Mapping[str, Json]] = {"variant": "llama"}
    required = {"partial_rotary_factor": 1, "rope_interleaved": False}
    weights = {
        "embedding": "~embed_tokens.weight",
        "output_embedding": "lm_head.weight",
        "layers_N/self_attention/query": "~layers.N.self_attn.q_proj",
        "layers_N/self_attention/key": "~layers.N.self_attn.k_proj",
        "layers_N/self_attention/value": "~layers.N.self_attn.v_proj",
        "layers_N/self_attention/output": "~layers.N.self_attn.o_proj",
        "layers_N/self_attention/query_norm": "~layers.N.self_attn.q_norm",
        "layers_N/self_attention/key_norm": "~layers.N.self_attn.k_norm",
        "layers_N/self_norm": "~layers.N.input_layernorm",
        "layers_N/gate": "~layers.N.mlp.gate_proj",
        "layers_N/expand": "~layers.N.mlp.up_proj",
        "layers_N/contract": "~layers.N.mlp.down_proj",
        "layers_N/feed_forward_norm": "~layers.N.post_attention_layernorm",
        "norm": "~norm",
    }

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours = super().read_config(theirs)
        if _has_sliding_window(theirs, ours["layers"]):
            raise UserError("some of its layers have a sliding_window, which is not supported")
        # transformers 5 moved rope_theta and rope_scaling into rope_parameters.
        rope = theirs.get("rope_scaling") or theirs.get("rope_parameters") or {}
        if (kind := rope.get("rope_type", rope.get("type", "default"))) not in _ROPE:
            raise UserError(f"its rope scaling is {kind!r}, and lexax has {', '.join(_ROPE)}")
        require_settings(rope, self.required)
        base = float(rope.get("rope_theta", theirs.get("rope_theta", 10_000)))
        return ours | {"rope_base": base, "rope_scaling": kind} | {our: rope[name] for our, name in _ROPE[kind].items()}

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        """In the older spelling, which every version of transformers reads."""
        config, kind = module.config, module.config.rope_scaling
        scaling = {name: vars(config)[ours] for ours, name in _ROPE[kind].items()}
        return super().write_config(module) | {
            "num_key_value_heads": config.key_value_heads or config.heads,
            "head_dim": config.depth,
            "rope_theta": config.rope_base,
            "rope_scaling": scaling | {"rope_type": kind} if scaling else None,
        }


class Qwen2Family(LlamaFamily):
    model_type, vocab_size = "qwen2", 151936
    architectures = {"Qwen2ForCausalLM": {}}
    settings = _QWEN_SETTINGS
    constants = {"variant": "qwen2", "attention_bias": False, "feed_forward_bias": False}


class Qwen3Family(LlamaFamily):
    model_type, vocab_size = "qwen3", 151936
    architectures = {"Qwen3ForCausalLM": {}}
    settings = _QWEN_SETTINGS | {"head_dim": ("head_dim", 128), "attention_bias": ("attention_bias", False)}
    constants = {"variant": "qwen3", "feed_forward_bias": False}


def _has_sliding_window(theirs: Json, layers: int) -> bool:
    """Qwen's files name a window whether or not any layer uses it."""
    if kinds := theirs.get("layer_types"):
        return set(kinds) != {"full_attention"}
    used = theirs.get("use_sliding_window") and theirs.get("sliding_window", 4096)
    return bool(used) and theirs.get("max_window_layers", 28) < layers
