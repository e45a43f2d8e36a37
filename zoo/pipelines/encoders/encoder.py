"""What every trained BERT can do, whatever its head."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Self

import numpy as np
from jaxtyping import Array

from ....data.errors import UserError
from ....data.ragged import Ragged
from ....data.readers.retrieval.matches import Kind
from ....data.readers.sources import as_strings
from ....data.tokenizers.bert import BertInputs, BertTokenizer
from ....data.types import Arrays, Json, PathLike
from ...abilities import Inspection, SearchSettings, TextOrPair
from ...configs.transformer import Seq2SeqConfig, StackConfig
from ...formats.huggingface.checkpoint import Checkpoint
from ...formats.huggingface.export import export
from ...formats.huggingface.sentence_transformers import Pooling
from ...formats.huggingface.tokenizer import encoder_special_tokens, gives_token_types, tokenizer_settings
from ...formats.saved_run import SavedRun
from ...inspection import inspect_row
from ...layers.positions import positions_in_segments
from ...models.bert import Bert
from ...retrieval.cosines import normalized
from ...retrieval.searcher import Searcher
from ..batching import Batch, Batcher
from ..network import Method, TextNetwork

type Head = Callable[[Bert, Array], Array]
"""From a bound module and its last states to an output for each token, as `Bert.span_logits` is."""

_POOLS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "lasttoken": lambda states: states[-1],
}


class Encoder(TextNetwork, Searcher):
    """`module.apply({"params": params}, ids, mask, types)` is the pure function underneath."""

    tokenizer_class = BertTokenizer
    module: Bert
    tokenizer: BertTokenizer
    pooling: Pooling | None = None
    learned: Kind | None = None
    """The kind of data that `bert-embed` trained it on."""

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        encoder = super().from_run(run)
        encoder.pooling, encoder.learned = Pooling.from_record(run.record), run.record.get("learned")
        return encoder

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        params, types = checkpoint.params, checkpoint.module.config.token_types
        if types > 1 and not gives_token_types(checkpoint.folder):
            # A second text then has the first's type. In the weights, that also holds for runs and exports.
            params = params | {"types": params["types"][[0] * types]}
        encoder = cls(checkpoint.module, params, BertTokenizer(checkpoint.tokenizer()))
        encoder.pooling = checkpoint.pooling
        return encoder

    def embed(self, lines: Iterable[str], prompt: str | None = None) -> np.ndarray:
        """One vector for each line: pooled as the checkpoint says, or else the mean of the last states.

        `prompt` goes before each line. It is a text, or the name of one of the checkpoint's, such as `query`.
        """
        pooling = self.pooling or Pooling()
        prompt = pooling.prompt() if prompt is None else pooling.prompts.get(prompt, prompt)
        texts = [pooling.prepared(prompt + line) if self.pooling else prompt + line for line in as_strings(lines)]
        skipped = pooling.unpooled_tokens(prompt, self.tokenizer)
        vectors = np.zeros((len(texts), self.module.config.dim), np.float32)
        for index, states in self.token_outputs(self.tokenize(texts, pooling.max_length)):
            vectors[index] = _POOLS[pooling.mode](states[min(skipped, len(states) - 1) :])
        return (normalized(vectors) if pooling.normalize else vectors)[:, : pooling.truncate_dim]

    def search_settings(self) -> SearchSettings:
        pooling = self.pooling or Pooling()
        return SearchSettings(pooling.search_prompts, pooling.similarity)

    def embed_after(self, prompt: str, lines: list[str]) -> np.ndarray:
        return self.embed(lines, prompt)

    def identity(self) -> Iterable[object]:
        return *self._identity(), self.pooling

    def inspect(self, text: TextOrPair) -> Inspection:
        """The tokens of a text or a pair, with every layer's states and attention weights."""
        tokens, (second,) = self.tokenize([text])
        names = [self.tokenizer.backend.id_to_token(token) or "" for token in tokens[0]]
        mask, types = np.ones(len(names), np.int32), np.arange(len(names)) >= second
        return Inspection(names, *inspect_row(self.module, self.params, tokens[0], mask, types))

    def save(self, path: PathLike, format: str = "hf") -> None:
        """Write a folder that transformers opens; or with the format `peft`, a LoRA run's adapters."""
        config, backend = self.module.config, self.tokenizer.backend
        reading = tokenizer_settings(backend, self.max_length, config.token_types > 1) | encoder_special_tokens(backend)
        files = {"config.json": self._head_settings(), "tokenizer_config.json": reading}
        files |= self.pooling.files(config.dim) if self.pooling else {}
        export(path, format, self.module, self.params, self.tokenizer, files, self.adapter)

    def tokenize(self, inputs: Iterable[TextOrPair], max_length: int | None = None) -> BertInputs:
        """Token ids, with the special tokens. Inputs that are too long are truncated, and counted in a warning."""
        examples = [[each] if isinstance(each, str) else each for each in ([] if isinstance(inputs, str) else inputs)]
        well_formed = all(isinstance(each, list | tuple) and len(each) in (1, 2) for each in examples)
        if isinstance(inputs, str) or not well_formed:
            raise UserError("give a list with a string, or a pair of strings, for each input")
        encoded = iter(self.tokenizer.ids(as_strings([text for example in examples for text in example])))
        limit = min(max_length or self.max_length, self.max_length)
        return self.tokenizer.build_inputs(([next(encoded) for _ in each] for each in examples), limit, "inputs")

    def token_outputs(self, inputs: BertInputs, head: Head | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Each input's index with its last states, or with what `head` makes of them, in no particular order."""
        lengths, batches = inputs.tokens.lengths, inference_batches(inputs.tokens, self.module.config)

        def arrays(batch: Batch) -> Arrays:
            return {"tokens": batch.tokens, "tokens_segments": batch.segments, "second": inputs.second[batch.examples]}

        for batch, outputs in self._run(batches, lambda batch: [arrays(batch)], _with_head(head)):
            for row, start in zip(*batch.starts(), strict=True):
                index = batch.examples[row, start]
                yield index, outputs[row, start : start + lengths[index]]

    def _head_settings(self) -> dict[str, Json]:
        return {}

    def _example_inputs(self, length: int | None) -> list[np.ndarray]:
        return super()._example_inputs(length) * 3


def inference_batches(tokens: Ragged, config: StackConfig | Seq2SeqConfig) -> Iterable[Batch]:
    if not len(lengths := tokens.lengths):
        return ()
    # About four inputs share a row: narrower rows pack badly, and in wider ones attention costs more.
    width = 32 if lengths.sum() <= 32 else 1 << min(4 * int(lengths.mean()), 512).bit_length() - 1
    batcher = Batcher(
        lambda rows, width: 12 * rows * width * (config.inner + config.heads * width), 2048, max(width, 16), True
    )
    return batcher(tokens)


def encode_packed(model: Bert, batch: dict[str, Array], train: bool = False) -> Array:
    """The last states of packed rows. `second` has, at each token, where the second text of its example starts."""
    segments = batch["tokens_segments"]
    return model.encode(batch["tokens"], segments, positions_in_segments(segments) >= batch["second"], train)


@cache
def _with_head(head: Head | None) -> Method:
    return (lambda model, batch: head(model, encode_packed(model, batch))) if head else encode_packed
