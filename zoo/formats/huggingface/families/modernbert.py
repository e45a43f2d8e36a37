"""ModernBERT."""

import flax.linen as nn

from .....data.errors import UserError
from .....data.types import Json
from ....configs.bert import ModernBertConfig
from ....models.modernbert import ModernBert
from ..family import Weight, require_settings
from .bert import BertFamily, with_heads

_KINDS = {"full_attention": "global", "sliding_attention": "local"}


class ModernBertFamily(BertFamily):
    model_type, prefix, vocab_size = "modernbert", "model.", 50368
    module, config = ModernBert, ModernBertConfig
    architectures = with_heads("ModernBert")
    settings = {
        "dim": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "hidden": ("intermediate_size", 1152),
        "layers": ("num_hidden_layers", 22),
        "activation": ("hidden_activation", "gelu"),
        "dropout": ("embedding_dropout", 0.0),
        "epsilon": ("norm_eps", 1e-5),
        "max_length": ("max_position_embeddings", 8192),
        "global_every": ("global_attn_every_n_layers", 3),
        "window": ("local_attention", 128),
        "global_rope_base": ("global_rope_theta", 160_000.0),
        "local_rope_base": ("local_rope_theta", 10_000.0),
        "class_pooling": ("classifier_pooling", "cls"),
        "pad_token": ("pad_token_id", 50283),
    }
    constants = {"token_types": 0}
    required = {
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "decoder_bias": True,
        "rope_scaling": None,
    }
    weights = {
        "embedding": "~embeddings.tok_embeddings.weight",
        "embedding_norm": "~embeddings.norm",
        **{
            f"layers_N/self_attention/{name}": Weight("~layers.N.attn.Wqkv", (part, 3))
            for part, name in enumerate(("query", "key", "value"))
        },
        "layers_N/self_attention/output": "~layers.N.attn.Wo",
        "layers_N/self_norm": "~layers.N.attn_norm",
        "layers_N/gate": Weight("~layers.N.mlp.Wi", (0, 2)),
        "layers_N/expand": Weight("~layers.N.mlp.Wi", (1, 2)),
        "layers_N/contract": "~layers.N.mlp.Wo",
        "layers_N/feed_forward_norm": "~layers.N.mlp_norm",
        "norm": "~final_norm",
        "words_transform": "head.dense",
        "words_norm": "head.norm",
        "words_bias": "decoder.bias",
        "classifier": "classifier",
        "spans": "classifier",
    }

    def read_config(self, theirs: Json) -> dict[str, Json]:
        ours = super().read_config(theirs)
        require_settings(theirs, {"classifier_activation": theirs.get("hidden_activation", "gelu")})
        # transformers 5 lists each layer's kind, and the rotary settings of each kind.
        for kind, rope in (theirs.get("rope_parameters") or {}).items():
            require_settings(rope, {"rope_type": "default"})
            ours[f"{_KINDS[kind]}_rope_base"] = rope["rope_theta"]
        ours["local_rope_base"] = ours["local_rope_base"] or ours["global_rope_base"]
        if kinds := theirs.get("layer_types"):
            every = ours["global_every"] = [*kinds, "full_attention"].index("full_attention", 1)
            if any((kind == "full_attention") != (index % every == 0) for index, kind in enumerate(kinds)):
                raise UserError("its layer_types do not have full attention at regular intervals")
        return ours

    def write_config(self, module: nn.Module) -> dict[str, Json]:
        theirs = super().write_config(module)
        return theirs | {"classifier_activation": theirs["hidden_activation"]}
