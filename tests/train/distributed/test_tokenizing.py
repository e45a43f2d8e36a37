"""Tokenizing on several cores, and ahead of time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import chex
import numpy as np
import pytest
from fake_gcs import gcs  # noqa: F401
from toys import reversal_pairs, topic_lines, write_lines

from lexax import data, train
from lexax.data.examples import encoding, token_stream
from lexax.data.io import workers
from lexax.data.io.text import Text
from lexax.data.tokenizers.base import BaseTokenizer

SMALL = {"dim": 16, "heads": 2}
RUNS = {
    "gpt2": (topic_lines(300), {"model": SMALL | {"layers": 1, "context": 16}}),
    "transformer": (reversal_pairs(300), {"model": SMALL | {"hidden": 16, "encoder_layers": 1, "decoder_layers": 1}}),
    "skipgram": (topic_lines(300), {"model": {"dim": 8}}),
}


def test_worker_processes_give_the_tokens_of_one(tmp_path, monkeypatch):
    text, results = Text("text"), []
    for top in range(0, 600, 50):
        text.append([*topic_lines(600)[top : top + 50], "", "  "])
    for name, size in ("alone", 2**30), ("shared", 100):
        monkeypatch.setenv("LEXAX_CACHE", str(tmp_path / name))
        for module in workers, encoding:
            monkeypatch.setattr(module, "BYTES_PER_PROCESS", size)
            monkeypatch.setattr(module, "cores", lambda: 3)
        tokenizer = encoding.learn_tokenizer((text,), token_stream.GPT2Tokenizer, size=300)
        results.append((tokenizer.to_json(), token_stream.encode_stream(token_stream.Corpus(text, False), tokenizer)))
    assert results[0][0] == results[1][0]
    np.testing.assert_array_equal(results[0][1], results[1][1])


@pytest.mark.parametrize(("name", "remote"), [("gpt2", True), ("transformer", False), ("skipgram", False)])
def test_a_tokenized_corpus_trains_as_its_text_does(name, remote, tmp_path, monkeypatch, gcs):  # noqa: F811
    (corpus, settings), folder = RUNS[name], f"{gcs.url}/corpus" if remote else tmp_path / "corpus"
    train.tokenize(name, corpus, folder, device="tpu", mesh="fsdp=64", **settings)
    train.fit(name, corpus, tmp_path / "run", steps=2, devices=1, **settings)
    expected = train.fit(name, corpus, steps=4, devices=1, **settings)

    monkeypatch.setenv("LEXAX_CACHE", str(tmp_path / "empty cache"))
    monkeypatch.setattr(BaseTokenizer, "ids", lambda *_: pytest.fail("tokenized again") if len(_[1]) > 1 else [[4]])
    monkeypatch.setattr("lexax.data.examples.words.split_lines", lambda *_, **__: pytest.fail("split again"))
    chex.assert_trees_all_equal(train.fit(name, folder, steps=4, devices=1, **settings).params, expected.params)
    train.fit(name, folder, tmp_path / "run", steps=3, devices=1, **settings)  # A run may move from one to the other.


def test_mistakes_with_a_tokenized_corpus(lexax, tmp_path, messages):
    corpus, folder = write_lines(tmp_path / "text", topic_lines(300)), tmp_path / "corpus"
    lexax("tokenize", "skipgram", "--data", corpus, "--out", folder)
    assert folder.stat().st_mode & 0o077 == 0
    for attempt, message in [
        (lambda: train.tokenize("skipgram", corpus, folder), "already holds"),
        (lambda: train.tokenize("text-cnn", corpus, tmp_path / "other"), "running text or on pairs"),
        (lambda: train.fit("transformer", folder), "holds tokenized lines, and this takes pairs"),
        (lambda: train.fit("skipgram", [folder, corpus]), "cannot be joined"),
        (lambda: train.fit("doc2vec", folder), "lexax tokenize"),
        (lambda: train.fit("text-cnn", folder), "lexax tokenize"),
    ]:
        with pytest.raises(data.UserError, match=message):
            attempt()
    assert len(train.fit("skipgram", folder, steps=1, vocab={"size": 7})) == 7
    assert "tokenized with other settings" in messages.text


@pytest.mark.parametrize("caches", ["abc", "aab", "abb again"])
def test_each_host_tokenizes_its_own_blocks_and_gets_all(caches, tmp_path, monkeypatch):
    """Threads stand in for hosts. Some share a cache, and with `again`, the first has its entry already."""
    blocks, meeting, said, own = [[f"{n}"] * (n % 3) for n in range(100)], threading.Barrier(3), {}, threading.local()
    encoded = [[], [], []]

    def exchange(value):
        said[own.host] = value
        meeting.wait(30)
        heard = [said[host] for host in range(3)]
        meeting.wait(30)
        return heard

    def encode(block):
        encoded[own.host].append(block)
        return data.Ragged.of([[int(line), 7] for line in block])

    def run(host, total=3):
        own.host = host
        with workers.using_hosts(workers.Hosts(host, 3, exchange, exchange) if total > 1 else workers.Hosts()):
            return encoding.encode_blocks("key", "lines", texts[host], lambda: blocks, encode)

    texts = [Text("text") for _ in range(3)]
    monkeypatch.setattr("lexax.data.io.cache._root", lambda: tmp_path / caches[own.host])
    if "again" in caches:
        run(0, total=1)
        encoded[0].clear()
    with ThreadPoolExecutor(3) as threads:
        for result in threads.map(run, range(3)):
            assert [row.tolist() for row in map(result.__getitem__, range(len(result)))] == [
                [int(line), 7] for block in blocks for line in block
            ]
    assert encoded == [blocks[host::3] for host in range(3)]
