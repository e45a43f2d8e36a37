"""BERT and GPT-2, from scratch or fine-tuned from --init."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, get_args

from ...data.errors import UserError
from ...zoo.configs.bert import BertConfig
from ...zoo.configs.checks import SettingError, require_not_negative, require_positive
from ...zoo.configs.gpt2 import GPT2Config
from ...zoo.configs.transformer import Seq2SeqConfig
from .base import ModelConfig, NetworkRecipe, Optimizer
from .labels import LabelRecipe
from .text import TextRecipe, Tokens

LoRATarget = Literal["query", "key", "value", "attention-output", "feed-forward-input", "feed-forward-output", "all"]


@dataclass(frozen=True)
class TunableOptimizer(Optimizer):
    """Settings for training from scratch would ruin pretrained weights, so the defaults depend on --init."""

    kind: Literal["muon", "adamw"] | None = None  # type: ignore[assignment]
    """By default muon (with AdamW for all but matrices) from scratch, and adamw with --init."""
    learning_rate: float | None = None
    """The peak learning rate. By default it falls with the width: with --init 5e-5 at 768, and 10x for LoRA."""
    average: float = 0.0
    """Keep a moving average of the weights over about this fraction of the steps. 0 keeps the last weights."""


@dataclass(frozen=True)
class WordPieces:
    size: int = 8000
    """The maximum vocabulary size."""
    min_count: int = 2
    """Leave out tokens seen fewer times than this."""
    lowercase: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "min_count")
        if self.size < 200:
            raise SettingError(f"size must be at least 200, not {self.size}")


@dataclass(frozen=True, kw_only=True)
class TunableRecipe(NetworkRecipe):
    scratch_learning_rate: ClassVar[float]
    """Muon's learning rate from scratch, times the width."""

    model: Seq2SeqConfig | BertConfig | GPT2Config
    optimizer: TunableOptimizer = field(default_factory=TunableOptimizer)
    init: str | None = None
    """Fine-tune this run, or this Hugging Face name or folder. Its sizes and vocabulary are used."""
    lora: int = 0
    """Freeze --init, and train LoRA adapters of this rank."""
    lora_targets: tuple[LoRATarget, ...] = ("query", "value")
    """The matrices of each layer that get adapters."""
    lora_alpha: float | None = None
    """An adapter's output is scaled by alpha / rank. By default alpha is the rank."""
    lora_precision: Literal["float32", "bfloat16", "int8"] = "float32"
    """How the frozen weights are held. The narrow ones save memory, and need a Hugging Face checkpoint in --init."""
    length: int | None = None
    """The sequence length in training, if shorter than the model's maximum."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_not_negative(self, "lora")
        if self.lora and self.init is None:
            raise SettingError("lora adapts a trained model; name one with init")
        require_positive(self, "lora_alpha")
        if not self.lora_targets or set(self.lora_targets) - set(get_args(LoRATarget)):
            raise SettingError(
                f"lora_targets must be some of {', '.join(get_args(LoRATarget))}, not {self.lora_targets}"
            )
        for name in "lora_targets", "lora_alpha", "lora_precision":
            if not self.lora and getattr(self, name) != getattr(TunableRecipe, name):
                raise SettingError(f"{name} needs lora, the rank of the adapters")
        if self.length is not None and self.length < 8:
            raise SettingError(f"length must be at least 8, not {self.length}")

    def training_length(self, max_length: int, default: int | None = None) -> int:
        if self.length and self.length > max_length:
            raise UserError(f"--length is {self.length}, but the model reads at most {max_length} tokens")
        return self.length or super().training_length(max_length, default)

    def resolve_optimizer(self, config: ModelConfig) -> Optimizer:
        kind = self.optimizer.kind or ("adamw" if self.init else "muon")
        # Adam moves every weight by about the rate, so a layer's output moves in proportion to its width.
        tuning = 5e-5 * 768 / config.dim * (10 if self.lora else 1)
        scratch = (1.0 if kind == "muon" else 0.25) * self.scratch_learning_rate / max(config.dim, 128)
        rate = self.optimizer.learning_rate or (tuning if self.init else scratch)
        return replace(self.optimizer, kind=kind, learning_rate=rate)


@dataclass(frozen=True, kw_only=True)
class EncoderRecipe(TunableRecipe):
    paper = "Devlin et al. 2019"
    scratch_learning_rate = 0.5

    model: BertConfig = field(default_factory=BertConfig)
    vocab: WordPieces = field(default_factory=WordPieces)


@dataclass(frozen=True, kw_only=True)
class BertRecipe(EncoderRecipe):
    """BERT pretraining, by masked language modelling. Trains for 1 epoch, and at least 400 steps."""

    expects = "running text, or documents"
    task = "masked_lm"
    corpus_kind = "text"
    default_epochs = 1

    model: BertConfig = field(default_factory=lambda: BertConfig(dropout=0.0))
    next_sentence: bool = False
    """Also train on next-sentence prediction."""


class TaskDefault(float):
    """Marks a default, which the task may change. The same number from the user is kept."""


@dataclass(frozen=True, kw_only=True)
class BertClassifyRecipe(EncoderRecipe, LabelRecipe):
    """Classification or regression on texts or pairs. Trains for 3 epochs, and at least 60 steps."""

    expects = "labelled text or pairs, or a GLUE task's folder; with --init MODEL"
    task = "classification"
    default_epochs = 3
    min_steps = 60
    cpu_batch_tokens = 1024

    model: BertConfig = field(default_factory=lambda: BertConfig(dropout=TaskDefault(BertConfig.dropout)))


@dataclass(frozen=True, kw_only=True)
class BertTagRecipe(EncoderRecipe):
    """Finding labelled spans, such as names. Trains for 3 epochs, and at least 150 steps."""

    expects = "CoNLL columns, a table of tokens and tags, or text with spans; with --init MODEL"
    task = "tagging"
    default_epochs = 3
    min_steps = 150
    cpu_batch_tokens = 512


@dataclass(frozen=True, kw_only=True)
class BertEmbedRecipe(EncoderRecipe):
    """Sentence vectors, for search and for similarity. Trains for 3 epochs, and at least 20 steps."""

    paper = "Reimers and Gurevych 2019"
    expects = "pairs, triples, rated pairs, labelled text or a BEIR folder; with --init MODEL"
    task = "embedding"
    default_epochs = 3
    min_steps = 20

    learn: Literal["pairs", "ratings", "labels"] | None = None
    """pairs: a text, its match, and perhaps one that is not. By default told from the data."""
    temperature: float = 0.05
    """Cosines are divided by this in the loss."""
    prompts: tuple[str, ...] = ()
    """Two texts, to go before queries and before documents. By default those of --init."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "temperature")
        if len(self.prompts) not in (0, 2):
            raise SettingError("prompts takes two texts: one for queries, and one for documents")

    def resolve_optimizer(self, config: ModelConfig) -> Optimizer:
        optimizer = super().resolve_optimizer(config)
        if self.init and self.learn == "pairs" and not self.optimizer.learning_rate and optimizer.learning_rate:
            # A published embedder has seen a billion pairs, and the full rate would make it forget them.
            return replace(optimizer, learning_rate=0.4 * optimizer.learning_rate)
        return optimizer


@dataclass(frozen=True, kw_only=True)
class BertQARecipe(EncoderRecipe):
    """Extractive question answering. Trains for 2 epochs, and at least 60 steps."""

    expects = "questions in the SQuAD format; with --init MODEL"
    task = "question_answering"
    default_epochs = 2
    min_steps = 60
    cpu_batch_tokens = 1024


@dataclass(frozen=True)
class GPT2Tokens(Tokens):
    kind: Literal["bpe", "char"] = "bpe"
    """Byte-pair encoding or characters."""


@dataclass(frozen=True, kw_only=True)
class GPT2Recipe(TunableRecipe, TextRecipe):
    """GPT-2, a Transformer language model. Trains for 3 epochs, and from scratch for at least 400 steps."""

    paper = "Radford et al. 2019"
    expects = "running text, or documents; or SOURCE TARGET with --learn pairs"
    task = "language_modelling"
    corpus_kind = "text"
    default_epochs = 3
    scratch_learning_rate = 1.0

    model: GPT2Config = field(default_factory=GPT2Config)
    vocab: GPT2Tokens = field(default_factory=GPT2Tokens)
    learn: Literal["text", "pairs"] | None = None
    """text (the default): predict every token. pairs: read each source as a prompt, and predict its target."""

    def default_steps(self, steps_per_epoch: int) -> int:
        return self.default_epochs * steps_per_epoch if self.init else super().default_steps(steps_per_epoch)


BERT_BASE = BertRecipe(
    model=BertConfig(dim=768, heads=12, layers=12, max_length=512),
    vocab=WordPieces(size=30_522),
    optimizer=TunableOptimizer("adamw", 1e-4, warmup=10_000, weight_decay=0.01),
    batch_tokens=131_072,
    next_sentence=True,
)
GPT2_SMALL = GPT2Recipe(
    model=GPT2Config(dim=768, heads=12, layers=12, context=1024, dropout=0.0),
    vocab=GPT2Tokens(size=50_257),
    optimizer=TunableOptimizer("adamw", 6e-4, warmup=700),
    batch_tokens=524_288,
)
