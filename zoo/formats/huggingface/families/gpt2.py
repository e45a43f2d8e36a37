"""GPT-2."""

from ....configs.gpt2 import GPT2Config
from ....models.gpt2 import GPT2
from ..family import CheckpointFamily, Weight


class GPT2Family(CheckpointFamily):
    model_type, prefix, vocab_size = "gpt2", "transformer.", 50257
    module, config = GPT2, GPT2Config
    architectures = {"GPT2Model": {}, "GPT2LMHeadModel": {}}
    settings = {
        "dim": ("n_embd", 768),
        "heads": ("n_head", 12),
        "hidden": ("n_inner", None),
        "layers": ("n_layer", 12),
        "dropout": ("resid_pdrop", 0.1),
        "activation": ("activation_function", "gelu_new"),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "context": ("n_positions", 1024),
    }
    required = {"tie_word_embeddings": True, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    transposed = False
    weights = {
        "embedding": "~wte.weight",
        "position_embedding": "~wpe.weight",
        "layers_N/self_attention/query": Weight("~h.N.attn.c_attn", part=(0, 3)),
        "layers_N/self_attention/key": Weight("~h.N.attn.c_attn", part=(1, 3)),
        "layers_N/self_attention/value": Weight("~h.N.attn.c_attn", part=(2, 3)),
        "layers_N/self_attention/output": "~h.N.attn.c_proj",
        "layers_N/self_norm": "~h.N.ln_1",
        "layers_N/expand": "~h.N.mlp.c_fc",
        "layers_N/contract": "~h.N.mlp.c_proj",
        "layers_N/feed_forward_norm": "~h.N.ln_2",
        "norm": "~ln_f",
    }
