"""The module, the tokenizer and the weights that a network's run starts from."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.examples.encoding import learn_tokenizer
from ....data.io.text import Text
from ....data.tokenizers.base import BaseTokenizer
from ....data.tokenizers.learned import Tokenizer
from ....zoo import architectures
from ....zoo.configs.bert import ModernBertConfig
from ....zoo.configs.t5 import T5Config
from ....zoo.formats import run_folder
from ....zoo.formats.huggingface.checkpoint import Origin
from ....zoo.formats.huggingface.generation_config import GenerationConfig
from ....zoo.formats.huggingface.sentence_transformers import Pooling
from ....zoo.pipelines.encoders.encoder import Encoder
from ....zoo.pipelines.generation.generator import Generator
from ....zoo.pipelines.network import Network, TextNetwork
from ....zoo.vectors.words import WordVectors
from ...engine import runtime
from ...recipes.base import ModelConfig, NetworkRecipe
from ...recipes.llama import LlamaRecipe
from ...recipes.pretrained import EncoderRecipe, GPT2Recipe, TunableRecipe
from .embeddings import pretrained_rows, with_rows
from .local_attention import local_attention_init
from .pretrained import inherit_settings, load_init, word_vectors_of

log = logging.getLogger("lexax")


@dataclass(frozen=True)
class StartingPoint[T: BaseTokenizer]:
    recipe: NetworkRecipe
    resumed: Path | None
    module: nn.Module
    tokenizer: T
    pretrained: PyTree = None
    """Parameters, whole or in part, that replace the random ones."""
    warm_start: Callable[[PyTree], PyTree] | None = None
    """Edits the random parameters."""
    frozen_tokens: Sequence[int] = ()
    """Tokens whose embeddings do not train."""
    inherited: bool = False
    """Whether the module comes from an earlier run or a checkpoint."""
    revision: str | None = None
    """Of a checkpoint from the hub, as NAME@COMMIT."""
    origin: Origin | None = None
    """In a new run, the Hugging Face checkpoint that `pretrained` comes from."""
    adapts_word_head: bool = True
    """Whether the masked-LM head trains beside LoRA adapters."""
    new_layers: Sequence[str] = ()
    """In a resumed run of a registered module, the layers that --init did not have."""
    generation_config: GenerationConfig = field(default_factory=GenerationConfig)
    """The generation defaults of --init, which the run keeps."""
    pooling: Pooling | None = None
    """How --init makes a sentence vector, if it says."""

    @property
    def eval_module(self) -> nn.Module:
        """The module in float32, as `zoo.load` will give it. Use it for validation."""
        return self.module.clone(dtype=np.float32)


def starting_point[T: BaseTokenizer](
    recipe: NetworkRecipe,
    texts: Sequence[Text],
    resumed: Path | None,
    tokenizer_class: type[T],
    *,
    fit_to_vectors: Callable[[Tokenizer, WordVectors], tuple[ModelConfig, T]] | None = None,
    reuse_head: Callable[[Network], PyTree] = lambda _: {},
    **attributes: Any,
) -> StartingPoint[T]:
    """Start from the run in `resumed`; otherwise from `recipe.init`; otherwise from scratch.

    Args:
        texts: What a new tokenizer of the class `tokenizer_class` is learned from.
        fit_to_vectors: Adapts the config and the new tokenizer to word vectors in `recipe.init`.
        reuse_head: Gives `{"classifier": ...}` to keep that layer of the model in `recipe.init`. By default it is new.
        attributes: The module's own fields, such as `classes`.
    """
    attributes["dtype"] = runtime.operand_type(recipe.precision)
    if resumed:
        saved, tokenizer = run_folder.read_config(resumed), tokenizer_class.load(resumed / run_folder.TOKENIZER)
        return StartingPoint(
            recipe,
            resumed,
            architectures.described(saved["model"]).clone(**attributes),
            tokenizer,
            frozen_tokens=saved["chosen"]["frozen"],
            inherited=True,
            adapts_word_head=saved["chosen"].get("adapts_word_head", False),
            new_layers=saved["chosen"].get("new_layers", ()),
            generation_config=GenerationConfig.from_record(saved["model"]),
            pooling=Pooling.from_record(saved["model"]),
        )
    init = load_init(recipe)
    if isinstance(init, TextNetwork):
        module = _inherited_module(recipe, init.module, attributes)
        if not isinstance(init.tokenizer, tokenizer_class):
            raise UserError(f"--init holds a {type(init).__name__} model, which this recipe cannot start from")
        if init.revision:
            log.info(f"Starting from {init.revision}")
        body = {name: layer for name, layer in init.params.items() if name != "classifier"}
        params = body | reuse_head(init)
        defaults = GenerationConfig()
        if isinstance(init, Generator):
            defaults = init.generation_config.for_fine_tuning(init.tokenizer.special)
        return StartingPoint(
            recipe,
            None,
            module,
            init.tokenizer,
            params,
            inherited=True,
            revision=init.revision,
            origin=init.origin,
            generation_config=defaults,
            pooling=init.pooling if isinstance(init, Encoder) else None,
        )
    if init is not None and isinstance(recipe, TunableRecipe):
        raise UserError("--init must be a model of this recipe's architecture, not word vectors")
    if isinstance(recipe, EncoderRecipe | LlamaRecipe) and recipe.model.variant not in ("bert", "llama"):
        raise UserError(f"the variant {recipe.model.variant} comes with a checkpoint; name one with --init")

    vectors = None if init is None else word_vectors_of(init)
    config, tokenizer = recipe.model, learn_tokenizer(tuple(texts), tokenizer_class, **asdict(recipe.vocab))
    if vectors is not None and fit_to_vectors and isinstance(tokenizer, Tokenizer):
        config, tokenizer = fit_to_vectors(tokenizer, vectors)
    module = architectures.build(config, len(tokenizer), module=recipe.module_class, **attributes)
    start = partial(StartingPoint, recipe, None, module, tokenizer)
    # Llama has no table of positions to write into.
    if isinstance(recipe, EncoderRecipe | GPT2Recipe) and not isinstance(recipe, LlamaRecipe):
        causal = isinstance(recipe, GPT2Recipe)
        return start(warm_start=partial(local_attention_init, heads=recipe.model.heads, causal=causal))
    if vectors is None:
        return start()
    assert isinstance(tokenizer, Tokenizer)
    tokens, rows = pretrained_rows(vectors, tokenizer, config.dim)
    warm_start = partial(with_rows, vocab_size=len(tokenizer), tokens=tokens, rows=rows)
    return start(warm_start=warm_start, frozen_tokens=tokens if recipe.freeze else ())


def _inherited_module(recipe: NetworkRecipe, trained: nn.Module, attributes: dict[str, Any]) -> nn.Module:
    """The recipe's module with the sizes of `trained`. A registered subclass, such as a new head, may load its base."""
    if isinstance(trained.config, ModernBertConfig) and isinstance(recipe, EncoderRecipe) and not recipe.module_class:
        recipe = replace(recipe, model=ModernBertConfig(**vars(recipe.model)))
    extends = issubclass(recipe.module_class or object, type(trained)) and isinstance(
        recipe.model, type(trained.config)
    )
    if recipe.freeze or not (extends or type(recipe.model) is type(trained.config)):
        raise UserError("a network in --init must be of this recipe's architecture, and cannot be used with --freeze")
    # Dropout is the only setting that the weights do not depend on.
    sizes = {name: value for name, value in asdict(trained.config).items() if "dropout" not in name}
    if isinstance(recipe.model, T5Config) and recipe.model.max_length != T5Config.max_length:
        del sizes["max_length"]  # T5 has no table of positions.
    config = inherit_settings(recipe.model, **sizes)
    module = architectures.build(config, trained.vocab_size, module=recipe.module_class, **attributes)
    return trained.clone(config=config, **attributes) if type(module) is type(trained) else module
