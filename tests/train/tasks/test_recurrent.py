"""The recurrent recipes as users meet them, and the scores of written text."""

import json
import math
import random

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from toys import reversal_pairs, topic_documents, topic_lines, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.train.metrics.text_scores import overlap_scores, rouge_scores

TINY = {"model.dim": 32, "model.hidden": 64, "model.dropout": 0.0, "vocab.kind": "word", "devices": 1}
TINY |= {"batch_tokens": 512, "optimizer.learning_rate": 0.02, "eval_every": 1000}


def test_clipped_bigram_precision_against_two_references():
    scores = overlap_scores(["The cat the cat on the mat"], [["The cat is on the mat", "There is a cat on the mat"]])
    assert scores["precisions"][1] == pytest.approx(100 * 4 / 6)
    assert scores["brevity_penalty"] == 1 and "nrefs:2" in scores["signature"]
    uneven = overlap_scores(["a b c d", "e f"], [["x", "a b c d"], ["e f g h", ""]])
    assert uneven["precisions"][0] == 100 and uneven["brevity_penalty"] == pytest.approx(math.exp(1 - 8 / 6))


def test_rouge_is_the_librarys_and_reads_any_script():
    output, reference = "The dogs were running, 2 at_once!", "A dog runs; 2 were at once."
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(reference, output)
    assert rouge_scores([output], [["no", reference]]) == pytest.approx(
        {k: 100 * v.fmeasure for k, v in theirs.items()}
    )
    assert rouge_scores(["собака бежит", "狗跑"], [["собака спит"], ["狗睡"]])["rouge1"] == 50


def test_a_table_trains_answers_and_is_scored_and_compared(lexax, tmp_path, translator_run, messages):
    rows = [json.dumps({"q": source, "a": [target]}) for source, target in [*reversal_pairs(1500), ("", "A")]]
    table, run = write_lines(tmp_path / "pairs.jsonl", rows), tmp_path / "run"
    model = train.fit("gnmt", table, run, fields=["q", "a"], steps=250, teacher_forcing=0.8, **TINY)
    assert "leaves out 1 of 1,501 pairs with a blank side" in messages.text
    assert lexax("generate", run, stdin=b"a b c\n\nj d\n") == ["C B A", "", "D J"]
    assert model.n_best(["a b c"], 1)[0][0].score > model.n_best(["a b c"], 1, coverage_penalty=0.2)[0][0].score
    assert model.align("a b c", "C B A").weights.shape == (1, 1, 4, 4)

    sources, targets = zip(*reversal_pairs(60, seed=1), strict=True)
    files = [
        write_lines(tmp_path / name, lines) for name, lines in zip("sxt", (sources, ["?"] * 60, targets), strict=True)
    ]
    for folder in run, translator_run:
        scores = json.loads(lexax("eval", folder, "--data", *files, "--json")[0])
        assert min(scores["bleu"], scores["rougeL"], *scores["precisions"]) > 80 and len(scores["bleu_by_length"]) > 1
    page = train.report(run, translator_run, out=tmp_path / "both.html").read_text()
    assert "BLEU against source length" in page and "words in the source" in page


def test_a_character_cnn_reads_words_that_it_never_saw():
    chance = random.Random(0)
    words = [[chance.choice("abc") + "".join(chance.choices("uvwxyz", k=5)) for _ in range(2)] for _ in range(1030)]
    pairs = [(" ".join(source), " ".join(word[0].upper() for word in source)) for source in words]
    model = train.fit("encoder-decoder", pairs[30:], steps=150, **TINY, **{"model.embedding": "char-cnn"})
    assert train.evaluate(model, pairs[:30])["precisions"][1] > 90
    with pytest.raises(UserError, match="needs a translator with attention"):
        model.generate(["a"], coverage_penalty=0.2)


def counting_lines(count, seed):
    """Six numbers in a row. Only the first is uncertain, and the small ones are likelier."""
    firsts = random.Random(seed).choices(range(300), [1 / (1 + n) for n in range(300)], k=count)
    return [" ".join(str(first + step) for step in range(6)) for first in firsts]


@pytest.mark.parametrize("softmax", ["exact", "sampled", "bucketed"])
def test_a_language_model_learns_under_each_softmax(softmax, tmp_path):
    settings = TINY | {
        "batch_tokens": 256,
        "softmax": {"kind": softmax, "candidates": 256 if softmax == "bucketed" else 32},
    }
    model = train.fit("rnn-lm", counting_lines(3000, 0), tmp_path, steps=500, **settings)
    scores = train.evaluate(model, counting_lines(200, 1))
    assert scores["tokens"] == 1400 and scores["perplexity"] == pytest.approx(scores["word_perplexity"])
    assert 1.7 < scores["perplexity"] < 2.6  # The source's own is 1.83.
    prompts = ["3 4", "10 11 12 13", "1"]
    assert model.generate(prompts) == [" 5 6 7 8", " 14 15", " 2 3 4 5 6"] == model.generate(prompts, beam=3)
    if softmax == "exact":
        assert len(set(model.generate([""] * 9, temperature=1))) > 1
        assert "Sampled continuations" in train.report(tmp_path).read_text()


def test_skip_thought_embeds_and_is_probed(lexax, tmp_path):
    run, lines = tmp_path / "run", [f"{line}." for line in topic_lines(100, seed=5)]
    model = train.fit("skip-thought", topic_documents(150), run, steps=100, **TINY, **{"model.decoder_hidden": 32})
    lexax("embed", run, "--out", tmp_path / "v.npy", stdin=f"{lines[0]}\n\n{' '.join(lines)}\n".encode())
    vectors = np.load(tmp_path / "v.npy")
    assert vectors.any(1).tolist() == [True, False, True]
    np.testing.assert_allclose(vectors[0], model.embed(lines)[0], atol=1e-5)

    table = write_lines(tmp_path / "topics.csv", ["text,label", *(f"{line},{line[0]}" for line in lines)])
    scores = json.loads(lexax("eval", run, "--data", table, "--probe", "classification", "--json")[0])
    assert scores["accuracy"] > 0.9 and scores["majority"] < 0.3


def test_any_encoder_is_probed_for_relatedness(vectors_run, tmp_path):
    lines = topic_lines(400, topics=3)
    rows = [f"{a}\t{b}\t{5 if a[0] == b[0] else 1}" for a, b in zip(lines[::2], lines[1::2], strict=True)]
    known, test = write_lines(tmp_path / "a.tsv", rows[:150]), write_lines(tmp_path / "b.tsv", rows[150:])
    assert train.evaluate(zoo.load(vectors_run), test, probe="relatedness", train=known)["pearson"] > 0.95
    with pytest.raises(UserError, match="add --probe"):
        train.evaluate(vectors_run, test, train=known)
