"""Settings that recipes share. Nothing in this package imports jax."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from ...zoo.configs.checks import SettingError, require_not_negative, require_positive

MESH_AXES = "data", "fsdp", "tensor"


def parse_mesh(setting: str) -> dict[str, int | None]:
    """`fsdp,tensor=4` gives `{"fsdp": None, "tensor": 4}`."""
    parts = [re.fullmatch(rf"\s*({'|'.join(MESH_AXES)})\s*(?:=\s*([1-9]\d*)\s*)?", part) for part in setting.split(",")]
    sizes = {part[1]: int(part[2]) if part[2] else None for part in parts if part}
    if len(sizes) < len(parts) or list(sizes.values()).count(None) > 1:
        raise SettingError(
            f"mesh must name data, fsdp or tensor, all but one with a size, as in fsdp,tensor=4; not {setting!r}"
        )
    return sizes


@dataclass(frozen=True, kw_only=True)
class Options:
    """How long and where a run goes, and what it records. All but the seed may change when it resumes."""

    epochs: int | None = None
    """Train for this many passes over the data. Give at most one of epochs, steps and minutes."""
    steps: int | None = None
    """Train for this many steps."""
    minutes: float | None = None
    """Train for about this long. A short calibration turns it into steps."""
    seed: int = 0
    device: Literal["cpu", "gpu", "tpu"] | None = None
    """Fail unless this kind of device is there. By default JAX chooses."""
    devices: int | None = None
    """Use only this many devices."""
    mesh: str | None = None
    """How devices share the work: data, fsdp or tensor, or sizes such as fsdp,tensor=4. By default data."""
    cluster: str | None = None
    """For several hosts: tpu, slurm, or the first host's ADDRESS:PORT."""
    hosts: int | None = None
    """With an address, how many hosts there are."""
    host: int | None = None
    """With an address, which of them this is, from 0."""
    join_seconds: float = 300
    """How long to wait for all hosts to start."""
    dry_run: bool = False
    """Give the parameters, the FLOPs of a step and the memory of a device, and train nothing."""
    profile: bool = False
    """Write a JAX trace of a few steps into the run's tensorboard folder."""
    log_every: int = 20
    """Steps between lines of metrics.jsonl."""
    save_every: int | None = None
    """Steps between checkpoints. One is also saved at each validation, every 5 minutes and at the end."""

    def __post_init__(self) -> None:
        require_positive(
            self, "epochs", "steps", "minutes", "devices", "log_every", "save_every", "hosts", "join_seconds"
        )
        require_not_negative(self, "seed", below=2**32)
        parse_mesh(self.mesh or "data")
        if self.cluster in (None, "tpu", "slurm"):
            if (self.hosts, self.host) != (None, None):
                raise SettingError("hosts and host go with a cluster that is an ADDRESS:PORT")
        elif not re.fullmatch(r".+:\d+", self.cluster or "") or self.hosts is None or self.host is None:
            raise SettingError("cluster must be tpu, slurm, or an ADDRESS:PORT together with hosts and host")
        else:
            require_not_negative(self, "host", below=self.hosts)
        if len(given := [name for name in ("epochs", "steps", "minutes") if getattr(self, name)]) > 1:
            raise SettingError(f"give one budget, not {' and '.join(given)}")


@dataclass(frozen=True, kw_only=True)
class DenseOptions(Options):
    eval_every: int | None = None
    """Steps between validations. By default an eighth of the run, from 100 to 2,000."""
    patience: int | None = None
    """Stop after this many validations in a row bring no better score."""
    accumulate: int | None = None
    """Take each batch in this many pieces, to save memory. By default a recipe takes as few as fit."""
    remat: bool = False
    """Compute each layer again in the backward pass, to save memory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "eval_every", "patience", "accumulate")


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    paper: ClassVar[str]
    expects: ClassVar[str]
    """What --data is."""
    task: ClassVar[str]
    """The module in `train/tasks` whose `prepare` turns the recipe and its data into a job."""

    encoding: str = "utf-8"
    """The encoding of the data files."""
    fields: tuple[str, ...] = ()
    """The columns to read, by name or by number from 1. a+b joins two into one text."""
    init: str | None = None
    """Start from these word vectors, a run folder or a file; or from a run of the same model."""
    freeze: bool = False
    """Keep the word vectors that come from --init as they are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze and self.init is None:
            raise SettingError("freeze needs word vectors from init")


@dataclass(frozen=True)
class Optimizer:
    kind: Literal["muon", "adamw"] = "muon"
    """Muon trains the layers' matrices, and AdamW the rest; or AdamW trains everything."""
    learning_rate: float | None = None
    """The peak, at the end of the warm-up. By default the recipe's own, raised if a larger batch is chosen."""
    schedule: Literal["linear", "inverse-sqrt"] = "linear"
    """After the warm-up: down to zero at the run's end, or as 1 / sqrt(step)."""
    warmup: int = 100
    """Steps. A linear schedule uses at most a tenth of the run."""
    weight_decay: float = 0.1
    clip: float = 1.0
    """The largest gradient norm, or 0 for no clipping."""
    average: float = 0.05
    """The model is a running mean of the weights over about this share of the steps, or with 0 the last weights."""

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")
        require_not_negative(self, "warmup", "weight_decay", "clip")
        require_not_negative(self, "average", below=1)


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe(Recipe, DenseOptions):
    """A recipe that trains by a loss and an optimizer."""

    default_epochs: ClassVar[int]
    fewest_steps: ClassVar[int] = 400
    """In a run with no budget, however small its data."""
    cpu_batch_tokens: ClassVar[int] = 2048
    cpu_learning_rate: ClassVar[float] = 4e-3

    model: Any
    vocab: Any
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch_tokens: int | None = None
    """Tokens in a batch, on its wider side, over all devices. By default what suits the devices and the data."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the operands of matrix products in training. Auto is bfloat16 where the device has it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "batch_tokens")

    def default_steps(self, steps_per_epoch: int) -> int:
        return max(self.default_epochs * steps_per_epoch, self.fewest_steps)

    def settled_optimizer(self, config: Any) -> Optimizer:
        """`config` is the model's, which may have come from --init."""
        return replace(self.optimizer, learning_rate=self.optimizer.learning_rate or self.cpu_learning_rate)
