"""A checkpoint, by its name or its folder, as a model that is ready for text."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....data.errors import UserError
from ....data.tokenizers.bert import BertTokenizer
from ....data.tokenizers.gpt2 import GPT2Tokenizer
from ...configs.checks import SettingError
from ...pipelines.encoders.classifier import Classifier
from ...pipelines.encoders.encoder import Pooling
from ...pipelines.encoders.heads import WRAPPERS
from ...pipelines.generation.language_model import GPT2Model, GPT2Translator
from ..run_folder import read_json
from . import files, settings
from .generation_config import GenerationConfig
from .resnet import open_resnet
from .tokenizer import gives_token_types, read_tokenizer
from .weights import params_from


def open_checkpoint(name: str) -> Any:
    """A model from the hub has its `revision`, as NAME@COMMIT."""
    local = Path(name).is_dir()
    # The settings come first, so that nothing large is fetched for a model that would be refused.
    folder = Path(name) if local else files.download(name, files.SETTINGS)
    pinned = None if local else f"{name.partition('@')[0]}@{folder.name}"
    try:
        model = _open(folder, lambda: files.download(pinned, files.SETTINGS + files.CONTENTS) if pinned else folder)
    except (UserError, SettingError) as error:
        raise UserError(f"cannot open {name}: {error}") from error
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"cannot open {name}: its settings are not as transformers writes them ({error!r})") from error
    model.revision = pinned
    return model


def _open(folder: Path, whole: Callable[[], Path]) -> Any:
    theirs = read_json(folder / "config.json")
    if theirs.get("model_type") == "resnet":
        return open_resnet(whole(), theirs)
    module, pooling = settings.module_of(theirs), _pooling(folder)
    backend = read_tokenizer(folder := whole(), module.config.variant)
    if backend.get_vocab_size() > module.vocab_size:
        raise UserError(f"its tokenizer has {backend.get_vocab_size()} tokens, and the model {module.vocab_size}")
    params = params_from(files.read_weights(folder), module)
    if module.config.variant == "gpt2":
        if pooling:
            raise UserError("sentence-transformers pooling is not supported on GPT-2")
        writer = (GPT2Translator if theirs.get("lexax_pairs") else GPT2Model)(module, params, GPT2Tokenizer(backend))
        writer.generation_config = GenerationConfig.of(
            files.read_settings(folder / "generation_config.json") or theirs, module.vocab_size
        )
        return writer
    if module.config.token_types > 1 and not gives_token_types(folder):
        # A second text then has the first's type. In the weights, that goes into runs and exports too.
        params["types"] = params["types"][[0] * module.config.token_types]
    if module.head != "classes":
        return WRAPPERS[module.head](module, params, BertTokenizer(backend), pooling)
    labels = settings.labels_of(theirs) if module.classes > 1 else None
    classifier = Classifier(module, params, BertTokenizer(backend), labels, theirs.get("lexax_pairs"))
    classifier.numbered, classifier.sigmoid = "lexax_pairs" not in theirs, not labels and _has_sigmoid(folder, theirs)
    return classifier


def _has_sigmoid(folder: Path, theirs: dict[str, Any]) -> bool:
    """Of a model with one output. sentence-transformers has kept the setting in three places."""
    activation = (
        files.read_settings(folder / "config_sentence_transformers.json").get("activation_fn")
        or theirs.get("sentence_transformers", {}).get("activation_fn")
        or theirs.get("sbert_ce_default_activation_function")
    )
    if activation and not activation.endswith((".Sigmoid", ".Identity")):
        raise UserError(f"its activation_fn is {activation}, which is not supported")
    return activation.endswith("Sigmoid") if activation else theirs.get("problem_type") != "regression"


def _pooling(folder: Path) -> Pooling | None:
    """What sentence-transformers does after the encoder, if it saved this checkpoint."""
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in files.read_settings(folder / "modules.json")}
    if unknown := steps.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise UserError(f"its sentence-transformers module {min(unknown)} is not supported")
    if "Pooling" not in steps:
        return None
    if Path(steps["Pooling"]).name != steps["Pooling"] or steps["Pooling"] == "..":
        raise UserError(f"modules.json names {steps['Pooling']}, which is not a folder of the checkpoint")
    general = files.read_settings(folder / "config_sentence_transformers.json")
    if prompt := general.get("default_prompt_name"):
        raise UserError(f"its default_prompt_name is {prompt!r}, and default prompts are not supported")
    pooling = read_json(folder / steps["Pooling"] / "config.json")
    flags = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if "_mode_" in name and on]
    modes = pooling.get("pooling_mode") or [re.sub(r"^(cls|mean|max)_tokens?$", r"\1", flag) for flag in flags]
    mode: Any = modes if isinstance(modes, str) else " and ".join(modes)
    reading = files.read_settings(folder / "sentence_bert_config.json")
    limit = reading.get("max_seq_length") or files.read_settings(folder / "tokenizer_config.json").get(
        "model_max_length"
    )
    return Pooling(mode, "Normalize" in steps, limit, reading.get("do_lower_case", False), general.get("truncate_dim"))
