"""Word vectors from running text. The tasks for n-grams and for documents extend this one."""

import dataclasses
import json
import logging
from collections.abc import Callable
from itertools import count, islice
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import PyTree

from ....data.batching.lanes import Renumbering
from ....data.batching.negatives import NegativeSampler
from ....data.batching.windows import Windows, keep_probabilities
from ....data.errors import UserError
from ....data.examples.words import encode_words
from ....data.io.text import Text
from ....data.io.threads import map_ahead
from ....data.readers.corpus import read_lines_or_documents
from ....data.scripts import first_words, needs_segmenting
from ....data.types import Arrays, Json, Source
from ....zoo import architectures
from ....zoo.configs.vectors import VectorConfig
from ....zoo.formats import run_folder
from ....zoo.vectors.words import WordVectors
from ...engine.job import Batch, Job, State, Stream
from ...engine.vectors.lanes import LaneStep
from ...engine.vectors.sparse import SparseStep
from ...recipes.vectors import SkipGramRecipe, WindowRecipe
from ..initialization.pretrained import inherit_settings, load_init, word_vectors_of
from .lanes import choose_lanes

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
            self.chosen = self._choose() | choose_lanes(recipe, self.words, self.epochs)
            self.chosen |= {"known": len(known), "splitting": self.splitting}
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

    def step(self) -> SparseStep:
        gradients = self.module.gradients
        if isinstance(self.recipe, SkipGramRecipe) and self.recipe.objective == "softmax":
            if (size := self.module.vocab_size) > _MAX_SOFTMAX:
                raise UserError(f"the softmax takes up to {_MAX_SOFTMAX:,} words, not {size:,}; set --vocab.size")
            gradients = self.module.softmax_gradients
        return SparseStep(gradients, self.recipe.learning_rate, self.chosen["known"] * self.recipe.freeze)

    def finish_blocks(self, lanes: list[Arrays]) -> tuple[list[Arrays], Batch]:
        """Each lane's blocks as the model takes them, and other entries for the batch."""
        return lanes, {}

    @property
    def indexes(self) -> dict[str, tuple[str, ...]]:
        """For each table, the arrays of the blocks that index it."""
        return {"inputs": ("words",), "outputs": ("words", "noise")}

    def pretrained_rows(self, start: WordVectors, tables: dict[str, np.ndarray]) -> None:
        """Write the vectors of `--init` into new tables."""
        tables["inputs"][: len(start)] = start.vectors
        if start.outputs is not None and start.outputs.shape[1] == tables["outputs"].shape[1]:
            tables["outputs"][: len(start)] = start.outputs

    def job(self, documents: bool = False) -> Job:
        recipe, corpus, chosen, lanes = self.recipe, self.corpus, self.chosen, self.chosen.get("lanes", 1)
        if not documents and np.count_nonzero(corpus.lines.lengths) == self.words:
            raise UserError(f"no line of {self.text.name} has two words of the vocabulary; put a sentence on each line")
        windows = Windows(
            corpus.lines,
            keep_probabilities(corpus.counts, chosen["threshold"], recipe.subsampling),
            window=recipe.window,
            centres=self.module.block_centres,
            blocks=self.blocks,
            words=chosen["lane_words"] if lanes > 1 else max(2**18, 32 * chosen["batch_words"]),
            lanes=lanes,
            documents=documents,
            align=self.module.run if documents else 1,
            seed=recipe.seed,
        )
        batches, steps_per_epoch = self._batches(windows, lanes), windows.steps_per_epoch // lanes
        # A step of many lanes is over sooner than two threads could build the next.
        ahead = Stream(lambda start, _share: map_ahead(batches, count(start), max(2, lanes // 2)))

        def warm_start(params: PyTree) -> PyTree:
            assert self.start
            tables = jax.tree.map(np.array, params)
            self.pretrained_rows(self.start, tables)
            return tables

        return Job(
            init=lambda key: State(self.module.init(key, method=lambda module: module.outputs)["params"]),
            warm_start=warm_start if self.start else None,
            step=self.step() if lanes == 1 else LaneStep(self.step()),
            batch=ahead if lanes > 1 else lambda step, _share: batches(step),
            unit="words",
            steps_per_epoch=steps_per_epoch,
            default_steps=steps_per_epoch * self.epochs,
            split_batches=False,
            config={
                "data": {"data": self.text.digest},
                "chosen": chosen,
                "model": architectures.describe(self.module) | {"lowercase": self.lowercase},
            },
            files={run_folder.WORDS: json.dumps(self.vocabulary)},
        )

    def _batches(self, windows: Windows, lanes: int) -> Callable[[int], Batch]:
        noise = NegativeSampler(self.corpus.counts, seed=self.recipe.seed)

        def read(step: int) -> tuple[list[Arrays], list[np.ndarray], Batch]:
            parts = {part: windows(part) for part in range(step * lanes, (step + 1) * lanes)}
            updates, words = ([blocks.pop(name) for blocks in parts.values()] for name in ("updates", "read"))
            for part, blocks in parts.items():
                blocks["noise"] = noise.draw(part, (len(blocks["words"]), *self.noise_shape))
            finished, more = self.finish_blocks(list(parts.values()))
            return finished, updates, more | {"updates": updates[0], "read": np.array(sum(words), np.int32)}

        renumber = Renumbering(self.indexes, *read(0)[:2]) if lanes > 1 else None

        def batch(step: int) -> Batch:
            blocks, updates, common = read(step)
            if not renumber:
                return common | {"blocks": blocks[0]}
            blocks, rows, merges = renumber(blocks, updates)
            each = [{"blocks": b, "rows": r, "updates": u} for b, r, u in zip(blocks, rows, updates, strict=True)]
            return common | {"lanes": each, "merges": merges}

        return batch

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
