"""Writing a folder that transformers opens."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file
from tokenizers import normalizers, pre_tokenizers

from ....data.errors import UserError
from ...configs.bert import BertConfig
from ...configs.gpt2 import GPT2Config
from ...models.bert import Bert
from ...models.gpt2 import GPT2
from ..run_folder import is_run
from .files import WEIGHTS
from .settings import settings_of
from .weights import weights_from

_ROLES = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
}


def export(model: Any, path: str | os.PathLike, format: str) -> None:
    """Files of the same names in `path` are replaced, once all the new ones are written."""
    folder = Path(path)
    if format != "hf":
        raise UserError(f"this model is exported with --format hf, not {format}")
    if (type(model.module), type(model.module.config)) not in ((Bert, BertConfig), (GPT2, GPT2Config)):
        raise UserError(
            f"transformers has no {type(model.module).__name__}, and would run these weights as another model; "
            "use --format stablehlo"
        )
    if is_run(folder):
        raise UserError(f"{folder} is a run folder, and an export would replace its config.json; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, suffix=".partial") as partial:
        save_file(weights_from(model.params, model.module), Path(partial, WEIGHTS), metadata={"format": "pt"})
        Path(partial, "tokenizer.json").write_text(model.tokenizer.to_json(), encoding="utf-8")
        describe = _describe_gpt2 if model.module.config.variant == "gpt2" else _describe_bert
        for name, content in describe(model).items():
            Path(partial, name).parent.mkdir(exist_ok=True)
            Path(partial, name).write_text(json.dumps(content, indent=2) + "\n")
        shutil.copymode(Path(partial, "config.json"), Path(partial, WEIGHTS))
        # An earlier export's would otherwise be read as this one's.
        for name in "modules.json", "generation_config.json", "config_sentence_transformers.json", "added_tokens.json":
            (folder / name).unlink(missing_ok=True)
        for file in [file for file in Path(partial).rglob("*") if file.is_file()]:
            (folder / file.relative_to(partial)).parent.mkdir(exist_ok=True)
            os.replace(file, folder / file.relative_to(partial))


def _describe_gpt2(model: Any) -> dict[str, Any]:
    tokenizer = model.tokenizer
    ends = {"bos_token_id": tokenizer.end, "eos_token_id": model.end}
    return {
        "config.json": settings_of(model.module) | ends | {"lexax_pairs": model.pairs},
        "generation_config.json": ends
        | ({"suppress_tokens": tokenizer.never} if tokenizer.never else {})
        | model.generation_config.theirs,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": model.module.config.context,
            **_prefix_space(tokenizer.backend),
            "model_input_names": ["input_ids", "attention_mask"],
            **dict.fromkeys(("bos_token", "eos_token"), tokenizer.backend.id_to_token(tokenizer.end)),
        },
    }


def _describe_bert(model: Any) -> dict[str, Any]:
    config, backend, settings = model.module.config, model.tokenizer.backend, settings_of(model.module)
    if model.module.head == "classes":
        labels = model.labels or ["LABEL_0"]
        settings |= {"id2label": dict(enumerate(labels)), "label2id": {label: i for i, label in enumerate(labels)}}
        if not model.sigmoid:  # With no type, the pipelines of transformers apply one to a single output.
            settings |= {"problem_type": "single_label_classification" if model.labels else "regression"}
        if not model.labels:
            activation = "activation.Sigmoid" if model.sigmoid else "linear.Identity"
            settings |= {"sentence_transformers": {"activation_fn": f"torch.nn.modules.{activation}"}}
        settings |= {"lexax_pairs": model.pairs}
    reading = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": config.max_length,
        **_prefix_space(backend),
        "model_input_names": ["input_ids", *["token_type_ids"] * (config.token_types > 1), "attention_mask"],
    }
    reading |= {
        role: name for role, names in _ROLES.items() for name in names[::-1] if backend.token_to_id(name) is not None
    }
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        reading |= {"do_lower_case": backend.normalizer.lowercase, "strip_accents": backend.normalizer.strip_accents}
    files: dict[str, Any] = {"config.json": settings, "tokenizer_config.json": reading}
    if pooling := model.pooling:
        steps = {"Transformer": "", "Pooling": "1_Pooling"} | (
            {"Normalize": "2_Normalize"} if pooling.normalize else {}
        )
        files["modules.json"] = [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{step}"}
            for index, (step, path) in enumerate(steps.items())
        ]
        files["1_Pooling/config.json"] = {"word_embedding_dimension": config.dim, "pooling_mode": pooling.mode}
        files["sentence_bert_config.json"] = {"max_seq_length": pooling.max_length, "do_lower_case": pooling.lowercase}
        if pooling.truncate_dim:
            files["config_sentence_transformers.json"] = {"truncate_dim": pooling.truncate_dim}
    return files


def _prefix_space(backend: Any) -> dict[str, bool]:
    splitter = backend.pre_tokenizer
    return {"add_prefix_space": splitter.add_prefix_space} if isinstance(splitter, pre_tokenizers.ByteLevel) else {}
