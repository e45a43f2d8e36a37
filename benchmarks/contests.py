"""Training jobs that lexax and PyTorch both do. PyTorch gets lexax's model and vocabulary, and batches ready-made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import sacrebleu
from harness import Bench, Row
from language_models import ptb_sets
from translation import sets, split

from lexax import data, zoo
from lexax.data.batching.streams import StreamBatches
from lexax.data.examples.encoding import encode_lines
from lexax.data.tokenizers.learned import START

Batch = Sequence[np.ndarray]


@dataclass(frozen=True)
class Material:
    """What PyTorch is given, and how what it prints becomes a score."""

    training: Iterator[Batch]
    valid: Sequence[Batch] = ()
    score: Callable[[Row], float] = lambda printed: printed["score"]


@dataclass(frozen=True)
class Contest:
    recipe: str
    flags: Callable[[Bench], tuple]
    script: str
    material: Callable[[Bench, Path, int], Material]
    """From lexax's run, and the tokens in a batch."""
    metric: str = "valid_loss"


def padded(sequences: Sequence[Sequence[int]]) -> np.ndarray:
    width = max(map(len, sequences))
    return np.stack([np.pad(sequence, (0, width - len(sequence))) for sequence in sequences])


def by_length(lengths: np.ndarray, tokens: int, seed: int = 0) -> list[np.ndarray]:
    """One epoch in groups that need hardly any padding. `lengths` has a row for each field."""
    random = np.random.default_rng(seed)
    order = np.lexsort([random.permutation(lengths.shape[1]), *lengths])
    filled = lengths.max(0)[order].cumsum()
    groups = np.split(order, np.searchsorted(filled, np.arange(tokens, filled[-1] - tokens // 2, tokens)))
    return [groups[index] for index in random.permutation(len(groups))]


def bucketed(fields: Sequence[Sequence], tokens: int, epochs: Iterator[int]) -> Iterator[Batch]:
    """A field holds sequences, or as an array labels."""
    lengths = np.array([list(map(len, field)) for field in fields if isinstance(field, list)])
    for group in (group for epoch in epochs for group in by_length(lengths, tokens, epoch)):
        yield [padded([field[i] for i in group]) if isinstance(field, list) else field[group] for field in fields]


def translating(bench: Bench, run: Path, tokens: int, packed: bool = False) -> Material:
    tokenizer = data.Tokenizer.load(run / "tokenizer.json")
    sides = data.encode_pairs(*data.read_pairs(split(bench, "train")), tokenizer, max_length=256).sequences
    if packed:
        training = (list(batch.values()) for batch in map(data.Batches(sides, tokens), count()))
    else:
        training = bucketed([[side[i] for i in range(len(side))] for side in sides.values()], tokens, count())
    sources, references = map(list, data.read_pairs(split(bench, "val")))
    sources = tokenizer.encode(sources)
    groups = by_length(np.array([list(map(len, sources))]), 512)
    references = [references[index] for index in np.concatenate(groups)]
    return Material(
        training,
        [[padded([sources[index] for index in group])] for group in groups],
        lambda printed: sacrebleu.corpus_bleu(tokenizer.decode(printed["written"]), [references]).score,
    )


def predicting_words(bench: Bench, run: Path, tokens: int) -> Material:
    model = zoo.load(run)
    stream = encode_lines(data.read_corpus(ptb_sets(bench)[1]), model.tokenizer, after_end=True).values
    windows = map(StreamBatches(stream, model.module.config.context, tokens), count())
    return Material([batch["inputs"], batch["target"]] for batch in windows)


def shakespeare(bench: Bench) -> tuple:
    """Characters, at nanoGPT's size for a CPU, with the last tenth held out."""
    text = (bench.data / "tinyshakespeare/input.txt").read_text()
    known, held_out, cut = bench.scratch / "train.txt", bench.scratch / "valid.txt", int(0.9 * len(text))
    known.write_text(text[:cut])
    held_out.write_text(text[cut:])
    sizes = "--model.dim", 128, "--model.context", 64, "--model.dropout", 0, "--batch-tokens", 1024
    return "--data", known, "--valid", held_out, "--vocab.kind", "char", *sizes


def predicting_characters(bench: Bench, run: Path, tokens: int) -> Material:
    model, random = zoo.load(run), np.random.default_rng(0)
    context, texts = model.module.config.context, (path.read_text() for path in shakespeare(bench)[1:4:2])
    known, held_out = (
        np.lib.stride_tricks.sliding_window_view(np.array(ids), context + 1) for ids in model.tokenizer.ids(list(texts))
    )
    training = ([known[random.integers(len(known), size=tokens // context)]] for _ in count())
    return Material(training, [[rows] for rows in np.array_split(held_out[::context], 32)])


def glue(task: str, *flags: object) -> Callable[[Bench], tuple]:
    return lambda bench: ("--data", bench.data / "glue" / task, "--valid", bench.data / "glue" / task, *flags)


def classifying(task: str, encode: Callable[[object, list], list[list]]) -> Callable[[Bench, Path, int], Material]:
    def material(bench: Bench, run: Path, tokens: int) -> Material:
        model, (known, dev) = zoo.load(run), (bench.data / "glue" / task / name for name in ("train.tsv", "dev.tsv"))

        def fields(path: Path) -> list:
            labelled = data.read_labelled(path)
            return [*encode(model, labelled.inputs()), np.array(labelled.labels, int)]

        return Material(bucketed(fields(known), tokens, count()), list(bucketed(fields(dev), tokens, iter([0]))))

    return material


def _words(model: zoo.PhraseClassifier, texts: list[str]) -> list[list]:
    return [[[START, *ids] for ids in model.tokenizer.ids(texts)]]


def _pieces_and_types(model: zoo.Classifier, pairs: list[tuple[str, str]]) -> list[list]:
    tokens, seconds = model.tokenize(pairs)
    rows = [tokens[index] for index in range(len(tokens))]
    return [rows, [np.arange(len(row)) >= second for row, second in zip(rows, seconds, strict=True)]]


def bert(checkpoint: str) -> Contest:
    material = classifying("MRPC", _pieces_and_types)
    return Contest("bert-classify", glue("MRPC", "--init", checkpoint), "torch_bert.py", material, "valid_accuracy")


TRANSFORMER = Contest(
    "transformer", sets, "torch_transformer.py", lambda *given: translating(*given, packed=True), "valid_bleu"
)
RNNSEARCH = Contest("rnnsearch", sets, "torch_recurrent.py", translating, "valid_bleu")
LSTM = Contest("rnn-lm", ptb_sets, "torch_recurrent.py", predicting_words)
GPT2 = Contest("gpt2", shakespeare, "torch_characters.py", predicting_characters)
TEXT_CNN = Contest("text-cnn", glue("SST-2"), "torch_text_cnn.py", classifying("SST-2", _words), "valid_accuracy")
