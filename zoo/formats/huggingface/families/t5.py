"""T5, in its first version and in 1.1, Flan-T5 and mT5."""

from functools import cache

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from .....data.errors import UserError
from .....data.types import Arrays, Json
from ....configs.t5 import T5Config
from ....models.t5 import T5
from ..family import CheckpointFamily, Weight

_TABLE, _OUTPUT = "shared.weight", "lm_head.weight"
_COPIES = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"


@cache
def _weights(gated: bool) -> dict[str, str | Weight]:
    names: dict[str, str | Weight] = {"embedding": _TABLE, "output_embedding": _OUTPUT}
    for stack, side, attentions in ("encoder", "source", ["self"]), ("decoder", "target", ["self", "source"]):
        ours, theirs = f"{stack}_N", f"{stack}.block.N.layer"
        names[f"{stack}_norm"] = f"{stack}.final_layer_norm"
        names[f"{side}_positions/bucket_biases"] = (
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        )
        for index, (kind, name) in enumerate(zip(attentions, ("SelfAttention", "EncDecAttention"), strict=False)):
            names[f"{ours}/{kind}_norm"] = f"{theirs}.{index}.layer_norm"
            for part in "query", "key", "value", "output":
                names[f"{ours}/{kind}_attention/{part}"] = f"{theirs}.{index}.{name}.{part[0]}"
        last = f"{theirs}.{len(attentions)}"
        names[f"{ours}/feed_forward_norm"] = f"{last}.layer_norm"
        dense = {"gate": "wi_0", "expand": "wi_1" if gated else "wi", "contract": "wo"}
        names |= {f"{ours}/{part}": f"{last}.DenseReluDense.{name}" for part, name in dense.items()}
    return names


class T5Family(CheckpointFamily):
    model_type, vocab_size = "t5", 32128
    module, config = T5, T5Config
    architectures = {"T5WithLMHeadModel": {}, "T5ForConditionalGeneration": {}}
    settings = {
        "dim": ("d_model", 512),
        "heads": ("num_heads", 8),
        "head_dim": ("d_kv", 64),
        "hidden": ("d_ff", 2048),
        "encoder_layers": ("num_layers", 6),
        "decoder_layers": ("num_decoder_layers", None),
        "dropout": ("dropout_rate", 0.1),
        "activation": ("dense_act_fn", None),
        "buckets": ("relative_attention_num_buckets", 32),
        "max_distance": ("relative_attention_max_distance", 128),
        "epsilon": ("layer_norm_epsilon", 1e-6),
        "max_length": ("n_positions", 512),
    }
    constants = {"variant": "t5"}
    feed_forward = "relu"

    def read_module(self, theirs: Json) -> nn.Module:
        return super().read_module(theirs).clone(padding=theirs.get("pad_token_id") or 0)

    def read_config(self, theirs: Json) -> dict[str, Json]:
        kind = theirs.get("feed_forward_proj", self.feed_forward)
        activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        ours = super().read_config({"dense_act_fn": activation} | theirs)
        # transformers 5 writes that all tables are tied, and tells the first T5 by its scale.
        tied = theirs.get("scale_decoder_outputs", theirs.get("tie_word_embeddings") is not False)
        return ours | {
            "decoder_layers": ours["decoder_layers"] or ours["encoder_layers"],
            "gated": theirs.get("is_gated_act", kind.startswith("gated-")),
            "tie_embeddings": tied and self.model_type == "t5",
        }

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        config, theirs = module.config, super().write_config(module)
        kind = "gated-" * config.gated + theirs["dense_act_fn"]
        return theirs | {
            "d_kv": config.head_dim or config.dim // config.heads,
            "feed_forward_proj": "gated-gelu" if kind == "gated-gelu_new" else kind,
            "tie_word_embeddings": config.tie_embeddings,
        }

    def example_inputs(self, module: nn.Module) -> list[np.ndarray]:
        return super().example_inputs(module) * 2

    def weights_of(self, module: nn.Module) -> dict[str, str | Weight]:
        return _weights(module.config.gated)

    def read_params(self, weights: Arrays, module: nn.Module) -> PyTree:
        tables = [weights[name] for name in (_TABLE, *_COPIES) if name in weights]
        if module.config.tie_embeddings and _OUTPUT in weights:
            tables.append(weights[_OUTPUT])
        if not all(np.array_equal(tables[0], other) for other in tables[1:]):
            raise UserError("its config.json ties tables of embeddings that differ")
        # A table that two layers share is saved once, under any of its names.
        return super().read_params((dict.fromkeys((_TABLE, _OUTPUT), tables[0]) if tables else {}) | weights, module)


class MT5Family(T5Family):
    model_type, vocab_size, feed_forward = "mt5", 250112, "gated-gelu"
    architectures = {"T5ForConditionalGeneration": {}, "MT5ForConditionalGeneration": {}}
    settings = T5Family.settings | {
        "heads": ("num_heads", 6),
        "hidden": ("d_ff", 1024),
        "encoder_layers": ("num_layers", 8),
    }
    constants = {"variant": "mt5"}
