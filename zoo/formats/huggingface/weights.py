"""Each parameter's name and layout in transformers. One table serves reading and writing."""

import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PyTree

from ....data.errors import UserError
from .settings import ROBERTA_OFFSET

_EMBEDDINGS = {
    "embedding": "embeddings.word_embeddings.weight",
    "position_embedding": "embeddings.position_embeddings.weight",
    "types": "embeddings.token_type_embeddings.weight",
    "embedding_norm": "embeddings.LayerNorm",
}
_BERT_BODY = _EMBEDDINGS | {
    **{
        f"layers_N/self_attention/{part}": f"encoder.layer.N.attention.self.{part}"
        for part in ("query", "key", "value")
    },
    "layers_N/self_attention/output": "encoder.layer.N.attention.output.dense",
    "layers_N/self_norm": "encoder.layer.N.attention.output.LayerNorm",
    "layers_N/expand": "encoder.layer.N.intermediate.dense",
    "layers_N/contract": "encoder.layer.N.output.dense",
    "layers_N/feed_forward_norm": "encoder.layer.N.output.LayerNorm",
}
_BODIES = {
    "bert": _BERT_BODY | {"pooler": "pooler.dense"},
    "roberta": _BERT_BODY,
    "distilbert": _EMBEDDINGS
    | {
        **{
            f"layers_N/self_attention/{part}": f"transformer.layer.N.attention.{part[0]}_lin"
            for part in ("query", "key", "value")
        },
        "layers_N/self_attention/output": "transformer.layer.N.attention.out_lin",
        "layers_N/self_norm": "transformer.layer.N.sa_layer_norm",
        "layers_N/expand": "transformer.layer.N.ffn.lin1",
        "layers_N/contract": "transformer.layer.N.ffn.lin2",
        "layers_N/feed_forward_norm": "transformer.layer.N.output_layer_norm",
    },
    "gpt2": {
        "embedding": "wte.weight",
        "position_embedding": "wpe.weight",
        **{f"layers_N/self_attention/{part}": "h.N.attn.c_attn" for part in ("query", "key", "value")},
        "layers_N/self_attention/output": "h.N.attn.c_proj",
        "layers_N/self_norm": "h.N.ln_1",
        "layers_N/expand": "h.N.mlp.c_fc",
        "layers_N/contract": "h.N.mlp.c_proj",
        "layers_N/feed_forward_norm": "h.N.ln_2",
        "norm": "ln_f",
    },
}
_HEADS = {
    "bert": {
        "words_transform": "cls.predictions.transform.dense",
        "words_norm": "cls.predictions.transform.LayerNorm",
        "words_bias": "cls.predictions.bias",
        "next_sentence": "cls.seq_relationship",
        "classifier": "classifier",
    },
    "roberta": {
        "words_transform": "lm_head.dense",
        "words_norm": "lm_head.layer_norm",
        "words_bias": "lm_head.bias",
        "pooler": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
    "distilbert": {
        "words_transform": "vocab_transform",
        "words_norm": "vocab_layer_norm",
        "words_bias": "vocab_projector.bias",
        "pooler": "pre_classifier",
        "classifier": "classifier",
    },
    "gpt2": {},
}
_PREFIXES = {"bert": "bert.", "roberta": "roberta.", "distilbert": "distilbert.", "gpt2": "transformer."}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}
_FUSED = "query", "key", "value"  # GPT-2 keeps the three side by side.


def params_from(weights: dict[str, np.ndarray], module: Any) -> PyTree:
    """It refuses a checkpoint that lacks anything the module needs. A pooler is kept too, for fine-tuning."""
    kind, dim = module.config.variant, module.config.dim
    modern = {
        re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name)).removeprefix(_PREFIXES[kind]): array
        for name, array in weights.items()
    }
    abstract = jax.eval_shape(module.init, jax.random.key(0), np.ones((1, 1), np.int32))["params"]
    needed = {path: leaf.shape for path, leaf in flatten_dict(abstract, sep="/").items()}
    spare = {
        "pooler/kernel": (dim, dim),
        "pooler/bias": (dim,),
        "next_sentence/kernel": (dim, 2),
        "next_sentence/bias": (2,),
    }
    params, missing = {}, []
    for path, shape in ((spare if kind == "bert" else {}) | needed).items():
        name = _name(path, kind, prefix="")
        if name not in modern:
            missing += [name] * (path in needed)
            continue
        array = modern[name]
        if not jax.dtypes.issubdtype(array.dtype, np.floating):
            raise UserError(f"its weight {name} is of type {array.dtype}; quantized weights are not supported")
        if "c_attn" in name:
            array = np.array_split(array, 3, axis=-1)[_FUSED.index(path.split("/")[2])]
        elif path.endswith("kernel") and kind != "gpt2":
            array = array.T
        elif path == "position_embedding" and kind == "roberta":
            array = array[ROBERTA_OFFSET:]
        if array.shape != shape:
            raise UserError(f"its weight {name} has the shape {modern[name].shape}, which does not fit its config.json")
        params[path] = array.astype(np.float32, copy=False)
    if missing:
        raise UserError(
            f"it lacks {len(set(missing))} weights that it needs: {', '.join(list(dict.fromkeys(missing))[:4])}"
        )
    return unflatten_dict(params, sep="/")


def weights_from(params: PyTree, module: Any) -> dict[str, np.ndarray]:
    kind = module.config.variant
    parts: dict[str, dict[int, np.ndarray]] = {}
    prefix = "" if getattr(module, "head", None) == "none" else _PREFIXES[kind]
    for path, array in _with_key_biases(flatten_dict(params, sep="/")):
        if path.startswith("next_sentence") and kind != "bert":
            continue
        if path.endswith("kernel") and kind != "gpt2":
            array = array.T
        elif path == "position_embedding" and kind == "roberta":
            array = np.pad(array, ((ROBERTA_OFFSET, 0), (0, 0)))
        place = next((index for index, part in enumerate(_FUSED) if f"/{part}/" in path), 0)
        parts.setdefault(_name(path, kind, prefix), {})[place] = array
    return {
        name: np.ascontiguousarray(np.concatenate([arrays[place] for place in sorted(arrays)], -1))
        for name, arrays in parts.items()
    }


def _with_key_biases(params: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """A softmax ignores a bias on the keys, so lexax has none, and writes zeros."""
    for path, array in params.items():
        yield path, np.asarray(array, np.float32)
        if path.endswith("key/kernel"):
            yield path.replace("kernel", "bias"), np.zeros(array.shape[1], np.float32)


def _name(path: str, kind: str, prefix: str) -> str:
    names = {ours: prefix + theirs for ours, theirs in _BODIES[kind].items()} | _HEADS[kind] | {"spans": "qa_outputs"}
    if path in names:
        return names[path]
    layer, (place, _, leaf) = re.sub(r"\D", "", path), re.sub(r"\d+", "N", path).rpartition("/")
    return f"{names[place].replace('.N.', f'.{layer}.')}.{_LEAVES[leaf]}"
