"""A checkpoint's config.json as a lexax module, and back."""

import dataclasses
from typing import Any

from ....data.errors import UserError
from ...architectures import build
from ...configs.bert import BertConfig
from ...configs.gpt2 import GPT2Config

# For each of our settings, its name there and its value when the file leaves it out.
_BERT = {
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
_NAMES: dict[str, dict[str, tuple[str, Any]]] = {
    "bert": _BERT,
    "roberta": _BERT,
    "distilbert": {
        "dim": ("dim", 768),
        "heads": ("n_heads", 12),
        "hidden": ("hidden_dim", 3072),
        "layers": ("n_layers", 6),
        "dropout": ("dropout", 0.1),
        "activation": ("activation", "gelu"),
        "max_length": ("max_position_embeddings", 512),
    },
    "gpt2": {
        "dim": ("n_embd", 768),
        "heads": ("n_head", 12),
        "hidden": ("n_inner", None),
        "layers": ("n_layer", 12),
        "dropout": ("resid_pdrop", 0.1),
        "activation": ("activation_function", "gelu_new"),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "context": ("n_positions", 1024),
    },
}
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu-tanh", "gelu_new": "gelu-tanh", "gelu": "gelu", "relu": "relu"}
_ONLY = {
    "position_embedding_type": "absolute",
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "pruned_heads": {},
    "quantization_config": None,
}
_FAMILIES = {"bert": "Bert", "roberta": "Roberta", "distilbert": "DistilBert", "gpt2": "GPT2"}
_HEADS = {
    "Model": "none",
    "ForPreTraining": "words",
    "ForMaskedLM": "words",
    "ForSequenceClassification": "classes",
    "ForQuestionAnswering": "spans",
}
ROBERTA_OFFSET = 2
"""RoBERTa counts positions from here."""


def module_of(theirs: dict[str, Any]) -> Any:
    kind = theirs.get("model_type")
    if kind not in _NAMES:
        raise UserError(f"its model_type is {kind!r}, and lexax opens {', '.join(_NAMES)}")
    architecture = (theirs.get("architectures") or [f"{_FAMILIES[kind]}Model"])[0]
    heads = {"Model": "words", "LMHeadModel": "words"} if kind == "gpt2" else _HEADS
    if (head := heads.get(architecture.removeprefix(_FAMILIES[kind]))) is None:
        known = ", ".join(_FAMILIES[kind] + name for name in heads)
        raise UserError(f"its architecture is {architecture}, and lexax opens {known}")
    only = _ONLY | ({"tie_word_embeddings": True} if head == "words" else {})
    only |= ({} if kind == "gpt2" else {"is_decoder": False}) | ({"pad_token_id": 1} if kind == "roberta" else {})
    for name, value in only.items():
        if theirs.get(name) not in (None, value):
            raise UserError(f"its setting {name} is {theirs[name]!r:.60}, which is not supported")
    if theirs.get("problem_type") == "multi_label_classification":
        raise UserError("its problem_type is multi_label_classification, which is not supported")

    ours = {setting: theirs.get(name, default) for setting, (name, default) in _NAMES[kind].items()}
    if ours["activation"] not in _ACTIVATIONS:
        raise UserError(f"its activation is {ours['activation']!r}, and lexax has {', '.join(_ACTIVATIONS)}")
    ours["activation"] = _ACTIVATIONS[ours["activation"]]
    if kind == "gpt2":
        return build(GPT2Config(**ours), theirs.get("vocab_size", 50257))
    ours["max_length"] -= ROBERTA_OFFSET * (kind == "roberta")
    config = BertConfig(token_types=ours.pop("token_types", 0), variant=kind, **ours)
    return build(config, theirs.get("vocab_size", 30522), head=head, classes=len(labels_of(theirs)))


def labels_of(theirs: dict[str, Any]) -> list[str]:
    names = theirs.get("id2label") or {str(index): f"LABEL_{index}" for index in range(theirs.get("num_labels", 2))}
    return [str(names[index]) for index in sorted(names, key=int)]


def settings_of(module: Any) -> dict[str, Any]:
    ours, kind = dataclasses.asdict(module.config), module.config.variant
    ours["hidden"] = module.config.inner
    ours["activation"] = {name: theirs for theirs, name in _ACTIVATIONS.items()}[ours["activation"]]
    if kind == "roberta":
        ours["max_length"] += ROBERTA_OFFSET
    head = "LMHeadModel" if kind == "gpt2" else {name: theirs for theirs, name in _HEADS.items()}[module.head]
    theirs = {"model_type": kind, "architectures": [_FAMILIES[kind] + head], "vocab_size": module.vocab_size}
    theirs |= {name: ours[setting] for setting, (name, _) in _NAMES[kind].items()}
    return theirs if kind == "gpt2" else theirs | {"pad_token_id": module.config.padding}
