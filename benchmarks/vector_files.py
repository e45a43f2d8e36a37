"""Opening a million random vectors of 300 numbers, and finding the neighbours of a thousand of them."""

import json

import numpy as np
from harness import Bench, Row

from lexax import zoo

SCRIPT = """
import json, sys, time
{load}
start = time.perf_counter()
words = vectors.index_to_key[: int(sys.argv[2])]
found = {search} if words else []
print(json.dumps([time.perf_counter() - start, [[word for word, _ in row] for row in found]]))
"""
OURS = SCRIPT.format(
    load="from lexax import zoo; vectors = zoo.load(sys.argv[1])", search="vectors.most_similar_batch(words)"
)
THEIRS = SCRIPT.format(
    load="from gensim.models import KeyedVectors\n"
    "vectors = KeyedVectors.load_word2vec_format(sys.argv[1], binary=sys.argv[1].endswith('.bin'))",
    search="[vectors.most_similar(word) for word in words]",
)


def loading_and_search(bench: Bench) -> list[Row]:
    table = np.random.default_rng(0).standard_normal((1_000_000, 300), np.float32).round(5)
    vectors = zoo.WordVectors([f"word{i}" for i in range(len(table))], table)
    binary, text = bench.scratch / "vectors.bin", bench.scratch / "vectors.txt"
    vectors.save(binary, "word2vec-binary")
    vectors.save(text)

    rows, answers = [], []
    for name, python, script in ("lexax", bench.python, OURS), ("gensim", bench.peer_python_with, THEIRS):
        if name == "gensim" and not bench.has_peer(name):
            return [*rows, {"": "gensim is absent"}]
        row = {"": name, "open binary": python("-c", script, binary, 0).seconds}
        row["open text"] = python("-c", script, text, 0).seconds
        searched = python("-c", script, binary, 1000)
        row["1,000 queries"], found = json.loads(searched.output)
        answers.append(found)
        agreement = np.mean([set(ours) == set(theirs) for ours, theirs in zip(answers[0], found, strict=True)])
        rows.append(row | {"open and query": searched.seconds, "peak GB": searched.gigabytes, "agree": agreement})
    return rows
