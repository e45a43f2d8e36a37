"""What must hold for any input, tried on seeded random ones. `SEEDS=1000 pytest` tries more."""

import csv
import os
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lexax import data, zoo
from lexax.data.batching.packing import pack
from lexax.data.batching.streams import StreamBatches
from lexax.data.io import compression
from lexax.data.tokenizers.gpt2 import GPT2Tokenizer
from lexax.zoo.decoding import Decoder, beam_search

every_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
PIECES = [
    *"ab  ,;|\"'\t\r\\",
    "é",
    "e\u0301",
    "\u00a0",
    "\u2028",
    "\x85",
    "\x0c",
    "東",
    "ภา",
    "👩‍👧",
    "<pad>",
    "<0x41>",
    "1.5",
]


def texts(random, count, pieces=PIECES):
    def piece():
        return pieces[random.integers(len(pieces))] if random.random() < 0.95 else chr(random.integers(0xFF00, 0x20000))

    return ["".join(piece() for _ in range(random.integers(20))) for _ in range(count)]


@every_seed
@pytest.mark.parametrize("family", [data.Tokenizer, GPT2Tokenizer])
@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_tokenizers_round_trip(kind, family, seed):
    random = np.random.default_rng(seed)
    tokenizer = family.learn(texts(random, random.integers(1, 60)), kind, random.integers(260, 400))
    unseen = texts(random, 50, [*PIECES, "\n"])
    assert tokenizer.decode(tokenizer.encode(unseen)) == unseen


@every_seed
def test_lines_round_trip_wherever_the_chunks_end(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(compression, "_CHUNK", random.integers(1, 40))
    lines = [f"{line}." for line in texts(random, 30)]
    (tmp_path / "lines").write_bytes("".join(line + random.choice(["\n", "\r\n"]) for line in lines).encode())
    assert list(data.read_corpus(tmp_path / "lines")) == lines


@every_seed
@pytest.mark.parametrize("separator", ",;\t|")
def test_what_a_spreadsheet_writes_reads_back(separator, seed, tmp_path):
    random = np.random.default_rng(seed)
    # A TSV whose every line has the header's width is taken for GLUE's kind, which a tab beside a line end can mimic.
    pieces = [*(piece for piece in PIECES if piece != "\t"), random.choice(["\t", "\n"])]
    rows = [(f"<{text}>", "x") for text in texts(random, random.integers(1, 9), pieces)]
    rows = [(text.replace("\r\n", "\r \n"), label) for text, label in rows]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("source", "target"), *rows])
    assert list(zip(*data.read_pairs(tmp_path / "table.csv"), strict=True)) == rows


@every_seed
def test_packing_overflows_no_row_and_leaves_none_empty(seed):
    random = np.random.default_rng(seed)
    widths = random.integers(1, 99, random.integers(1, 4))
    lengths = random.integers(0, widths + 1, (random.choice([1, 9, 300, 2500]), len(widths)))
    rows, filled = pack(lengths, widths), np.zeros_like(lengths)
    np.add.at(filled, rows, lengths)
    assert (filled <= widths).all() and set(rows) == set(range(rows.max() + 1))


@every_seed
@pytest.mark.parametrize("batching", ["packed", "bucketed", "shuffled"])
def test_an_epoch_holds_each_token_of_each_example_once(batching, seed):
    random = np.random.default_rng(seed)
    count, longest, multiple = random.integers(1, [300, 200, 5])
    lengths = random.integers(1, longest + 1, count)
    field = data.Ragged(np.arange(1, lengths.sum() + 1, dtype=np.int32), np.append(0, lengths.cumsum()))
    chosen = np.sort(random.choice(count, random.integers(1, count + 1), replace=False))
    batches = data.Batches(
        {"x": field}, random.integers(8, 999), batching, seed=seed, examples=chosen, row_multiple=multiple
    )
    found = [
        tokens[segments == segment].tolist()
        for batch in map(batches, seed * batches.steps_per_epoch + np.arange(batches.steps_per_epoch))
        for tokens, segments in zip(batch["x"], batch["x_segments"], strict=True)
        for segment in set(segments) - {0}
    ]
    assert sorted(found) == [field[index].tolist() for index in chosen]


@every_seed
def test_an_epoch_of_running_text_scores_each_token_once(seed):
    length, context, tokens, multiple = np.random.default_rng(seed).integers([3, 1, 1, 1], [999, 70, 300, 5])
    batches = StreamBatches(np.arange(length), context, tokens, seed, multiple)
    epoch = map(batches, seed * batches.steps_per_epoch + np.arange(batches.steps_per_epoch))
    assert sorted(np.concatenate([batch["target"][batch["scored"]] for batch in epoch])) == list(range(1, length))


VOCAB, STEPS, END = 3, 4, 2


@jax.jit
def widest_beam(tables, limits):
    """Each row has its own table, from the last two tokens to the next."""

    def advance(tables, rows, before, tokens):
        return tables[rows, before, tokens], tokens

    decoder = Decoder(lambda _, rows: (rows, 0 * rows), advance, STEPS, 1, END)
    return beam_search(decoder, tables, jnp.arange(len(tables)), limits, beam=VOCAB**STEPS, length_penalty=0.7)


@every_seed
def test_beam_search_equals_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    tables = np.log(random.dirichlet(np.full(VOCAB, random.uniform(0.3, 3)), (24, VOCAB, VOCAB))).astype("f")
    limits = random.integers(1, STEPS + 1, len(tables))
    found = jax.device_get(widest_beam(tables, limits))
    for row, (table, limit) in enumerate(zip(tables, limits, strict=True)):
        whole = {t[: t.index(END) + 1] if END in t else t for t in product(range(VOCAB), repeat=limit)}
        scores = {
            t: sum(table[(0, 1, *t)[i : i + 3]] for i in range(len(t))) / ((5 + len(t)) / 6) ** 0.7 for t in whole
        }
        best = tuple(found.tokens[row, 0, : found.lengths[row, 0]])
        assert scores[best] == pytest.approx(max(scores.values())) == pytest.approx(found.scores[row, 0], abs=1e-5)


@every_seed
@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove", "fasttext"])
def test_vector_files_round_trip(format, seed, tmp_path):
    random = np.random.default_rng(seed)
    spelled = texts(random, random.integers(1, 30), [piece for piece in PIECES if piece not in " \t\r"])
    words = list(dict.fromkeys(word or "empty" for word in spelled))
    shape = len(words), random.choice([1, 2, 3, 50])
    numbers = (
        random.normal(size=shape) * 10.0 ** random.integers(-15, 15, shape) * (random.random(shape) < 0.9)
    ).astype("f")
    zoo.WordVectors(words, numbers).save(tmp_path / "vectors", format)
    loaded = zoo.load(tmp_path / "vectors")
    assert loaded.index_to_key == words and loaded.vectors.tolist() == numbers.tolist()
