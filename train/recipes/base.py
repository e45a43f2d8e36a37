"""Settings that recipes share. Nothing in this package imports jax."""

import re
from dataclasses import Field, dataclass, field, replace
from typing import ClassVar, Literal, Protocol

from ...zoo.configs.checks import SettingError, require_not_negative, require_positive
from ...zoo.configs.mesh import parse_mesh


class Settings(Protocol):
    """Any dataclass of settings."""

    __dataclass_fields__: ClassVar[dict[str, Field]]


class ModelConfig(Settings, Protocol):
    @property
    def dim(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class Options:
    """A run's length, devices and logging. All but the seed may change when it resumes."""

    epochs: int | None = None
    """Train for this many passes over the data. Give at most one of epochs, steps and minutes."""
    steps: int | None = None
    """Train for this many steps."""
    minutes: float | None = None
    """Train for about this long. A few timed steps convert it into a number of steps."""
    seed: int = 0
    device: Literal["cpu", "gpu", "tpu"] | None = None
    """Fail unless this kind of device is available. By default JAX chooses."""
    devices: int | None = None
    """Use only this many devices."""
    mesh: str | None = None
    """How to split the work over devices: data, fsdp or tensor, or sizes such as fsdp,tensor=4. By default data."""
    cluster: str | None = None
    """For several hosts: tpu, slurm, or the first host's ADDRESS:PORT."""
    hosts: int | None = None
    """With an address in --cluster, the number of hosts."""
    host: int | None = None
    """With an address in --cluster, this host's index, from 0."""
    join_seconds: float = 300
    """How long to wait for all hosts to start."""
    dry_run: bool = False
    """Print the parameter count, FLOPs per step and memory per device, and do not train."""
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
    """Early stopping: stop after this many validations in a row with no better score."""
    accumulate: int | None = None
    """Accumulate gradients over this many microbatches, to save memory. By default as few as fit."""
    remat: bool = False
    """Gradient checkpointing: recompute each layer in the backward pass, to save memory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "eval_every", "patience", "accumulate")


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    paper: ClassVar[str]
    expects: ClassVar[str]
    """What --data is."""
    task: ClassVar[str]
    """The key in `tasks.registry.TASKS` of the function that turns the recipe and its data into a job."""
    corpus_kind: ClassVar[Literal["text", "pairs"] | None] = None
    """What `lexax tokenize` reads for this recipe, or None if it cannot tokenize in advance."""
    module_class: ClassVar[type | None] = None
    """Set by `train.register`. Otherwise the type of `model` decides the Flax module."""

    encoding: str = "utf-8"
    """The encoding of the data files."""
    fields: tuple[str, ...] = ()
    """The columns to read, by name or by number from 1. a+b joins two into one text."""
    init: str | None = None
    """Initialize from word vectors (a run folder or a file), or from a run of the same model."""
    freeze: bool = False
    """Do not train the word vectors that come from --init."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze and self.init is None:
            raise SettingError("freeze needs word vectors from init")


@dataclass(frozen=True)
class Optimizer:
    kind: Literal["muon", "adamw"] = "muon"
    """muon: Muon for the layers' matrices and AdamW for the rest. adamw: AdamW for everything."""
    learning_rate: float | None = None
    """The peak learning rate. By default the recipe's own, scaled up if the default batch size grows."""
    schedule: Literal["linear", "inverse-sqrt"] = "linear"
    """The decay after warmup: linear to zero at the last step, or as 1 / sqrt(step)."""
    warmup: int = 100
    """Warmup steps. A linear schedule uses at most a tenth of the run."""
    weight_decay: float = 0.1
    clip: float = 1.0
    """Clip the gradient to this norm. 0 turns clipping off."""
    average: float = 0.05
    """Keep a moving average of the weights over about this fraction of the steps. 0 keeps the last weights."""

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate")
        require_not_negative(self, "warmup", "weight_decay", "clip")
        require_not_negative(self, "average", below=1)


@dataclass(frozen=True, kw_only=True)
class NetworkRecipe(Recipe, DenseOptions):
    """A recipe that trains a network with a loss and an optimizer."""

    default_epochs: ClassVar[int]
    min_steps: ClassVar[int] = 400
    """The shortest default run, however small the data."""
    cpu_batch_tokens: ClassVar[int] = 2048
    cpu_learning_rate: ClassVar[float] = 4e-3

    model: ModelConfig
    vocab: Settings
    optimizer: Optimizer = field(default_factory=Optimizer)
    batch_tokens: int | None = None
    """Batch size in tokens over all devices (for pairs, of the longer side). By default chosen from the data."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of matrix products in training. auto is bfloat16 where the device supports it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "batch_tokens")

    def training_length(self, max_length: int, default: int | None = None) -> int:
        """The sequence length to train on, for a model that reads at most `max_length` tokens."""
        return min(default or max_length, max_length)

    def default_steps(self, steps_per_epoch: int) -> int:
        return max(self.default_epochs * steps_per_epoch, self.min_steps)

    def resolve_optimizer(self, config: ModelConfig) -> Optimizer:
        """`config` is the model's, which may have come from --init."""
        return replace(self.optimizer, learning_rate=self.optimizer.learning_rate or self.cpu_learning_rate)
