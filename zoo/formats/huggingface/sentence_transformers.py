"""The files that sentence-transformers adds to a checkpoint."""

import re
from dataclasses import dataclass
from pathlib import Path

from ....data.errors import UserError
from ....data.types import Json
from ..run_folder import read_json
from .files import read_settings

_MODES = "mean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken"


@dataclass(frozen=True)
class Pooling:
    """How the states of a text become one vector."""

    mode: str = "mean"
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    truncate_dim: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise UserError(f"the pooling mode {self.mode!r} is not supported, only {', '.join(_MODES)}")

    def files(self, dim: int) -> dict[str, Json]:
        steps = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if self.normalize else {})
        return {
            "modules.json": [
                {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{step}"}
                for index, (step, path) in enumerate(steps.items())
            ],
            "1_Pooling/config.json": {"word_embedding_dimension": dim, "pooling_mode": self.mode},
            "sentence_bert_config.json": {"max_seq_length": self.max_length, "do_lower_case": self.lowercase},
        } | ({"config_sentence_transformers.json": {"truncate_dim": self.truncate_dim}} if self.truncate_dim else {})


def has_sigmoid(folder: Path, theirs: Json) -> bool:
    """Of a model with one output. sentence-transformers has kept the setting in three places."""
    activation = (
        read_settings(folder / "config_sentence_transformers.json").get("activation_fn")
        or theirs.get("sentence_transformers", {}).get("activation_fn")
        or theirs.get("sbert_ce_default_activation_function")
    )
    if activation and not activation.endswith((".Sigmoid", ".Identity")):
        raise UserError(f"its activation_fn is {activation}, which is not supported")
    return activation.endswith("Sigmoid") if activation else theirs.get("problem_type") != "regression"


def read_pooling(folder: Path) -> Pooling | None:
    """What sentence-transformers does after the encoder, if it saved this checkpoint."""
    steps = {step["type"].rpartition(".")[2]: step["path"] for step in read_settings(folder / "modules.json")}
    if unknown := steps.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise UserError(f"its sentence-transformers module {min(unknown)} is not supported")
    if "Pooling" not in steps:
        return None
    if Path(steps["Pooling"]).name != steps["Pooling"] or steps["Pooling"] == "..":
        raise UserError(f"modules.json names {steps['Pooling']}, which is not a folder of the checkpoint")
    general = read_settings(folder / "config_sentence_transformers.json")
    if prompt := general.get("default_prompt_name"):
        raise UserError(f"its default_prompt_name is {prompt!r}, and default prompts are not supported")
    pooling = read_json(folder / steps["Pooling"] / "config.json")
    flags = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if "_mode_" in name and on]
    modes = pooling.get("pooling_mode") or [re.sub(r"^(cls|mean|max)_tokens?$", r"\1", flag) for flag in flags]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    reading = read_settings(folder / "sentence_bert_config.json")
    limit = reading.get("max_seq_length") or read_settings(folder / "tokenizer_config.json").get("model_max_length")
    return Pooling(mode, "Normalize" in steps, limit, reading.get("do_lower_case", False), general.get("truncate_dim"))
