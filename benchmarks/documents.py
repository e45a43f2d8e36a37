"""Document vectors on IMDB reviews, and sentence vectors on STS-B and under probes."""

import re

import jax
import numpy as np
from harness import Bench, Row
from sklearn.linear_model import LogisticRegression
from word_vectors import lower_cased_words

from lexax import data, train, zoo


def doc2vec(bench: Bench) -> list[Row]:
    """Vectors are trained on all 50,000 reviews with no labels; a linear probe is fitted on the 25,000 for training.

    Inference makes the test reviews' vectors again from their text, and the same probe scores them.
    """
    ids, reviews = data.read_documents([bench.data / f"imdb/aclImdb-{part}.tar.xz" for part in ("train", "test")])
    lines = [" ".join(re.findall(r"\w+|[^\w\s]", review.replace("<br />", " ").lower())) + "\n" for review in reviews]
    positive = np.array(["/pos/" in name for name in ids])
    # The archives are sorted by label, and gensim trains in the order given.
    order = np.random.default_rng(0).permutation(len(lines))
    everything, test, run, saved, vectors, inferred = (
        bench.scratch / name for name in ("all.txt", "test.txt", "run", "gensim", "vectors.npy", "inferred.npy")
    )
    everything.write_text("".join(lines[i] for i in order), encoding="utf-8")
    test.write_text("".join(lines[25_000:]), encoding="utf-8")

    def row(name: str, training: Row, inference: float, trained: np.ndarray) -> Row:
        trained = trained[order.argsort()]
        probe = LogisticRegression(max_iter=1000).fit(trained[:25_000], positive[:25_000])
        error, again = (100 - 100 * probe.score(x, positive[25_000:]) for x in (trained[25_000:], np.load(inferred)))
        return {"": name} | training | {"error %": error, "inference seconds": inference, "error %, inferred": again}

    training = bench.lexax("train", "doc2vec", "--data", everything, "--out", run).cost
    inference = bench.lexax("embed", run, "--input", test, "--out", inferred).seconds
    ours = row("lexax", training, inference, zoo.load(run).vectors)
    if not bench.has_peer("gensim"):
        return [ours, {"": "gensim is absent"}]
    training = bench.peer("doc2vec.py", "train", everything, saved, vectors).cost
    inference = bench.peer("doc2vec.py", "infer", test, saved, inferred).seconds
    return [ours, row("gensim", training, inference, np.load(vectors))]


def sif(bench: Bench) -> list[Row]:
    """Skip-gram vectors from Wikipedia; the common direction from STS-B's training sentences; scores on its dev set."""
    words, run, pairs = bench.scratch / "words", bench.scratch / "sif", bench.data / "glue/STS-B"
    bench.lexax("train", "skipgram", "--data", lower_cased_words(bench), "--out", words)
    bench.lexax("train", "sif", "--init", words, "--data", pairs / "train.tsv", "--fields", "sentence1", "--out", run)
    rows = []
    for name, model in ("plain mean", words), ("sif", run):
        scores = bench.scores(model, "--data", pairs / "dev.tsv")
        rows.append({"": name, "Spearman": 100 * scores["spearman"], "Pearson": 100 * scores["pearson"]})
    return rows


def skip_thought(bench: Bench) -> list[Row]:
    """Linear probes on an encoder trained on novels, on the same one untrained, and on the mean of word vectors."""
    run, novels, words = bench.scratch / "run", bench.scratch / "novels", bench.scratch / "words"
    cost = bench.lexax("train", "skip-thought", "--data", bench.data / "gutenberg", "--out", run).cost
    trained = zoo.load(run)
    fresh = jax.jit(trained.module.init)(jax.random.key(0), np.ones((1, 8), np.int32))["params"]
    encoders = {"skip-thought": trained, "untrained": zoo.ThoughtVectors(trained.module, fresh, trained.tokenizer)}
    vocab = {"lowercase": True, "split_punctuation": True}
    sentences = data.read_prose(bench.data / "gutenberg").sentences
    for name, corpus, out in (
        ("novels", sentences, novels),
        ("Wikipedia", bench.data / "enwiki/enwiki-17m.txt.xz", words),
    ):
        encoders[f"mean of skip-gram, {name}"] = train.fit("skipgram", corpus, out, vocab=vocab, model={"dim": 300})

    trec, mr, sick = (bench.data / name for name in ("trec", "mr", "sick"))
    tasks = {
        "TREC": ("classification", trec / "train_5500.label", trec / "TREC_10.label", "accuracy"),
        "MR": ("classification", None, [mr / "rt-polarity.pos", mr / "rt-polarity.neg"], "accuracy"),
        "SICK": ("relatedness", sick / "SICK_train.txt", sick / "SICK_test_annotated.txt", "pearson"),
    }
    rows = [
        {"": name}
        | {
            task: 100 * train.evaluate(encoder, test, probe=probe, train=known, encoding="latin-1")[key]
            for task, (probe, known, test, key) in tasks.items()
        }
        for name, encoder in encoders.items()
    ]
    return [rows[0] | cost, *rows[1:]]
