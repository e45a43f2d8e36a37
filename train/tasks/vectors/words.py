"""Word vectors from running text. The tasks for n-grams and for documents extend this one."""

import dataclasses
import json
import logging
from itertools import islice
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from ....data.batching.negatives import NegativeSampler
from ....data.batching.windows import Windows, keep_probabilities
from ....data.errors import UserError
from ....data.examples.words import encode_words
from ....data.io.text import Text
from ....data.readers.corpus import read_lines_or_documents
from ....data.scripts import first_words, needs_segmenting
from ....data.types import Json, Source
from ....zoo import architectures
from ....zoo.configs.vectors import VectorConfig
from ....zoo.formats import run_folder
from ....zoo.vectors.words import WordVectors
from ...engine.job import Batch, Job, State, Step
from ...engine.sparse import sparse_step
from ...recipes.vectors import SkipGramRecipe, WindowRecipe
from ..initialization.pretrained import inherit_settings, load_init, word_vectors_of

log = logging.getLogger("lexax")

_THRESHOLD = 1e-4
_MAX_SOFTMAX = 20_000


def prepare(recipe: WindowRecipe, data: Source, valid: Source | None, resumed: Path | None) -> Job:
    return WordTask(recipe, read_lines_or_documents(data, recipe.encoding, recipe.fields).text, resumed).job()


class WordTask:
    def __init__(self, recipe: WindowRecipe, text: Text, resumed: Path | None) -> None:
        self.recipe, self.text = recipe, text
        # A resumed run reads from its folder everything that depended on --init or on the device.
        self.start: WordVectors | None = None
        if resumed:
            saved, self.vocabulary = run_folder.read_config(resumed), run_folder.read_json(resumed / run_folder.WORDS)
            known, self.lowercase = self.vocabulary["words"][: saved["chosen"]["known"]], saved["model"]["lowercase"]
            self.splitting = saved["chosen"].get("splitting", {"split_characters": False, "plain_i": False})
        else:
            sample = first_words(line for line in islice(text, 2000) if isinstance(line, str))
            self.splitting = {"split_characters": needs_segmenting(sample), "plain_i": True}
            self.start = None if recipe.init is None else word_vectors_of(load_init(recipe))
            known = self.start.index_to_key if self.start else []
            self.lowercase = recipe.vocab.lowercase or bool(self.start and self.start.lowercase)
        self.corpus = encode_words(
            text, **dataclasses.asdict(recipe.vocab) | {"lowercase": self.lowercase}, known=known, **self.splitting
        )
        self.words, vocab_size = len(self.corpus.lines.values), len(self.corpus.words)
        grown = f", {vocab_size - len(known):,} of them new" if known else ""
        log.info(f"{self.words:,} words in a vocabulary of {vocab_size:,}{grown}")
        if resumed:
            self.chosen, self.module = saved["chosen"], architectures.described(saved["model"])
        else:
            self.vocabulary = {"words": self.corpus.words, "counts": self.corpus.counts.tolist()}
            self.chosen = self._choose() | {"known": len(known), "splitting": self.splitting}
            self.module = self.build(
                inherit_settings(recipe.model, dim=self.start.vector_size) if self.start else recipe.model
            )

    def build(self, config: VectorConfig, **attributes: int) -> nn.Module:
        attributes |= {"window": self.recipe.window, "negatives": self.recipe.negatives}
        return architectures.build(config, len(self.corpus.words), module=self.recipe.module_class, **attributes)

    @property
    def epochs(self) -> int:
        """A tiny corpus gets more epochs, since a few would barely change the vectors."""
        return self.recipe.epochs or int(min(self.recipe.default_epochs * max(1, 200_000 / self.words), 500))

    @property
    def blocks(self) -> int:
        return -(-self.chosen["batch_words"] // self.module.block_centres)

    @property
    def noise_shape(self) -> tuple[int, int]:
        return self.module.noise_shape(self.blocks)

    def step(self) -> Step:
        gradients = self.module.gradients
        if isinstance(self.recipe, SkipGramRecipe) and self.recipe.objective == "softmax":
            if (size := self.module.vocab_size) > _MAX_SOFTMAX:
                raise UserError(f"the softmax takes up to {_MAX_SOFTMAX:,} words, not {size:,}; set --vocab.size")
            gradients = self.module.softmax_gradients
        return sparse_step(gradients, self.recipe.learning_rate, self.chosen["known"] * self.recipe.freeze)

    def finish_batch(self, batch: Batch) -> Batch:
        return batch

    def pretrained_rows(self, start: WordVectors, tables: dict[str, np.ndarray]) -> None:
        """Write the vectors of `--init` into new tables."""
        tables["inputs"][: len(start)] = start.vectors
        if start.outputs is not None and start.outputs.shape[1] == tables["outputs"].shape[1]:
            tables["outputs"][: len(start)] = start.outputs

    def job(self, documents: bool = False) -> Job:
        recipe, corpus, chosen = self.recipe, self.corpus, self.chosen
        if not documents and np.count_nonzero(corpus.lines.lengths) == self.words:
            raise UserError(f"no line of {self.text.name} has two words of the vocabulary; put a sentence on each line")
        windows = Windows(
            corpus.lines,
            keep_probabilities(corpus.counts, chosen["threshold"], recipe.subsampling),
            window=recipe.window,
            centres=self.module.block_centres,
            blocks=self.blocks,
            words=max(2**18, 32 * chosen["batch_words"]),
            documents=documents,
            align=self.module.run if documents else 1,
            seed=recipe.seed,
        )
        noise = NegativeSampler(corpus.counts, seed=recipe.seed)

        def batch(step: int) -> Batch:
            blocks = windows(step)
            sizes = {name: blocks.pop(name) for name in ("updates", "read")}
            blocks["noise"] = noise.draw(step, (len(blocks["words"]), *self.noise_shape))
            return self.finish_batch(sizes | {"blocks": blocks})

        def warm_start(params: PyTree) -> PyTree:
            assert self.start
            tables = jax.tree.map(np.array, params)
            self.pretrained_rows(self.start, tables)
            return tables

        return Job(
            init=lambda key: State(self.module.init(key, method=lambda module: module.outputs)["params"]),
            warm_start=warm_start if self.start else None,
            step=self.step(),
            batch=lambda step, _share: batch(step),
            unit="words",
            steps_per_epoch=windows.steps_per_epoch,
            default_steps=windows.steps_per_epoch * self.epochs,
            split_batches=False,
            config={
                "data": {"data": self.text.digest},
                "chosen": chosen,
                "model": architectures.describe(self.module) | {"lowercase": self.lowercase},
            },
            files={run_folder.WORDS: json.dumps(self.vocabulary)},
        )

    def _choose(self) -> dict[str, Json]:
        """Values for the settings that the user did not give."""
        recipe, counts = self.recipe, self.corpus.counts

        def kept_words(threshold: float) -> float:
            return float(counts @ keep_probabilities(counts, threshold, recipe.subsampling))

        threshold = _THRESHOLD if recipe.threshold is None else recipe.threshold
        # In a tiny vocabulary every word is frequent, and subsampling would leave hardly a pair in any line.
        while recipe.threshold is None and kept_words(threshold) < self.words / 4:
            threshold *= 2
        if recipe.threshold is None and threshold != _THRESHOLD:
            log.info(
                f"Subsampling at {threshold:g}, since {_THRESHOLD:g} would drop over three quarters of this corpus"
            )
        largest = recipe.cpu_batch_words if jax.default_backend() == "cpu" else recipe.accelerator_batch_words
        # An epoch should have a few hundred updates.
        suitable = 2 ** int(np.log2(max(kept_words(threshold) / 256, 64)))
        return {"threshold": threshold, "batch_words": recipe.batch_words or min(largest, suitable)}
