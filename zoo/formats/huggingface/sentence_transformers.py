"""The files that sentence-transformers adds to a checkpoint."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ....data.errors import UserError
from ....data.tokenizers.bert import BertTokenizer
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
    prompts: dict[str, str] = field(default_factory=dict)
    """Texts to put before an input, by name. Search uses `query` and `document`."""
    default_prompt_name: str | None = None
    include_prompt: bool = True
    """Whether a prompt's tokens are pooled too."""
    similarity: str = "cosine"

    @classmethod
    def from_record(cls, record: dict[str, Json]) -> Self | None:
        """From the `model` entry of a run."""
        return cls(**record["pooling"]) if "pooling" in record else None

    def prompt(self, *names: str) -> str:
        """The first of these prompts that the model has, or else its default one."""
        known = (self.prompts.get(name) for name in (*names, self.default_prompt_name or ""))
        return next(filter(None, known), "")

    def prepared(self, text: str) -> str:
        return (text.lower() if self.lowercase else text).strip()

    def unpooled_tokens(self, prompt: str, tokenizer: BertTokenizer) -> int:
        """How many of the first tokens are left out of the pooling."""
        if self.include_prompt or not prompt:
            return 0
        return len(tokenizer.prefix_ids) + len(tokenizer.ids([self.prepared(prompt)])[0])

    @property
    def search_prompts(self) -> tuple[str, str]:
        return self.prompt("query"), self.prompt("document", "passage", "corpus")

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise UserError(f"the pooling mode {self.mode!r} is not supported, only {', '.join(_MODES)}")

    def files(self, dim: int) -> dict[str, Json]:
        steps = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if self.normalize else {})
        general: dict[str, Json] = {
            "prompts": self.prompts,
            "default_prompt_name": self.default_prompt_name if self.prompt() else None,
        }
        general |= {"similarity_fn_name": self.similarity}
        return {
            "config_sentence_transformers.json": general
            | ({"truncate_dim": self.truncate_dim} if self.truncate_dim else {}),
            "modules.json": [
                {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{step}"}
                for index, (step, path) in enumerate(steps.items())
            ],
            "1_Pooling/config.json": {
                "word_embedding_dimension": dim,
                "pooling_mode": self.mode,
                "include_prompt": self.include_prompt,
            },
            "sentence_bert_config.json": {"max_seq_length": self.max_length, "do_lower_case": self.lowercase},
        }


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
    pooling = read_json(folder / steps["Pooling"] / "config.json")
    flags = [name.removeprefix("pooling_mode_") for name, on in pooling.items() if "_mode_" in name and on]
    modes = pooling.get("pooling_mode") or [re.sub(r"^(cls|mean|max)_tokens?$", r"\1", flag) for flag in flags]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    reading = read_settings(folder / "sentence_bert_config.json")
    limit = reading.get("max_seq_length") or read_settings(folder / "tokenizer_config.json").get("model_max_length")
    return Pooling(
        mode,
        "Normalize" in steps,
        limit,
        reading.get("do_lower_case", False),
        general.get("truncate_dim"),
        {name: prompt for name, prompt in (general.get("prompts") or {}).items() if prompt},
        general.get("default_prompt_name"),
        pooling.get("include_prompt", True),
        general.get("similarity_fn_name") or "cosine",
    )
