"""Four classic claims, each put to a small experiment. The figure goes to docs/claims.png."""

import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from harness import Bench, Row, read_metrics
from matplotlib.figure import Figure
from translation import split

from lexax import data, train, zoo
from lexax.data.batching.streams import StreamBatches, strided
from lexax.data.examples.encoding import count_tokens, encode_lines, learn_tokenizer
from lexax.train.optim.optimizers import build_optimizer
from lexax.train.tasks.language_modelling import next_token_loss
from lexax.zoo.kernels.cross_entropy import log_normalizer
from lexax.zoo.kernels.sampled_softmax import draw_candidates, sampled_cross_entropy

PICTURE = Path(__file__).parents[1] / "docs/claims.png"
SMALL = {"model.dim": 128, "model.hidden": 256, "model.layers": 1, "model.dropout": 0.1, "vocab.size": 3000}
EPOCHS, CANDIDATES, NEGATIVES = 3, 512, 25
Curves = dict[str, list[tuple[float, float]]]


def claims(bench: Bench) -> list[Row]:
    def translator(name: str, recipe: str, **settings: object) -> tuple[Path, Row]:
        run, sets = bench.scratch / name, {"data": split(bench, "train"), "valid": split(bench, "val")}
        model = train.fit(recipe, out=run, epochs=EPOCHS, eval_every=200, **sets, **SMALL | settings)
        return run, train.evaluate(model, split(bench, "test_2016_flickr"), beam=1)

    runs = {
        "attention": translator("attention", "rnnsearch"),
        "fixed vector": translator("fixed", "encoder-decoder", **{"model.bidirectional": True}),
        "reversed": translator("reversed", "sutskever"),
        "in order": translator("in order", "sutskever", **{"model.reverse": False}),
        "own outputs": translator("own outputs", "rnnsearch", teacher_forcing=0.0),
    }
    runs["teacher forcing"] = runs["attention"]
    by_length = {name: scores["bleu_by_length"] for name, (_, scores) in runs.items()}
    by_step = {name: _curve(run, "valid_bleu") for name, (run, _) in runs.items()}
    perplexities = _language_models(bench)
    panels = [
        ("Attention on long inputs", "words in the source", "test BLEU", by_length, ["attention", "fixed vector"]),
        ("Reversing the source", "step", "validation BLEU", by_step, ["reversed", "in order"]),
        ("Teacher forcing", "step", "validation BLEU", by_step, ["teacher forcing", "own outputs"]),
        ("Negative sampling", "step", "exact validation perplexity", perplexities, list(perplexities)),
    ]
    figure = Figure(figsize=(9, 6), layout="constrained")
    for axes, (title, across, up, curves, names) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        for name in names:
            axes.plot(*np.transpose(curves[name]), ".-", label=name)
        axes.set(title=title, xlabel=across, ylabel=up, yscale="log" if curves is perplexities else "linear")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(fontsize="small")
    figure.savefig(PICTURE, dpi=100)
    return [
        {"": name, "test BLEU": scores["bleu"], "shortest": by_length[name][0][1], "longest": by_length[name][-1][1]}
        for name, (_, scores) in runs.items()
    ] + [{"": name, "perplexity": curve[-1][1]} for name, curve in perplexities.items()]


def _language_models(bench: Bench) -> Curves:
    """One model, the same candidates and the same steps, under each loss."""
    text, valid = (data.read_corpus(bench.data / f"ptb/ptb.{name}.txt.gz") for name in ("train", "valid"))
    tokenizer = learn_tokenizer((text,), data.Tokenizer, kind="word", size=10_004, min_count=1)
    stream, held_out = (encode_lines(each, tokenizer, after_end=True).values for each in (text, valid))
    counts = (count_tokens(stream, len(tokenizer)) + 0.5) ** 0.75
    proposal = jnp.asarray(counts / counts.sum())

    def sampled(model: zoo.RecurrentLM, features: jax.Array, labels: jax.Array, batch: object) -> jax.Array:
        drawn = draw_candidates(model.make_rng("dropout"), proposal.cumsum(), CANDIDATES)
        return sampled_cross_entropy(features, model.output_embedding, labels, drawn, proposal, 0.0, model.dtype)

    def negative(model: zoo.RecurrentLM, features: jax.Array, labels: jax.Array, batch: object) -> jax.Array:
        table, drawn = model.output_embedding, draw_candidates(model.make_rng("dropout"), proposal.cumsum(), CANDIDATES)
        noise = NEGATIVES * jax.nn.softplus(features @ table[drawn].T).mean(-1)
        return jax.nn.softplus(-(features * table[labels]).sum(-1)) + noise

    def corrected(model: zoo.RecurrentLM, features: jax.Array, labels: jax.Array, batch: object) -> jax.Array:
        """At its best a negative-sampling score is log(p / q) and a constant, so this adds log q back."""
        table, bias = model.output_embedding, jnp.log(proposal)
        return log_normalizer(features, table, bias, model.dtype) - (features * table[labels]).sum(-1) - bias[labels]

    def run(name: str, in_training: object, **in_validation: object) -> list[tuple[float, float]]:
        def loss(model: zoo.RecurrentLM, batch: object, train: bool) -> tuple[jax.Array, jax.Array]:
            return next_token_loss(model, batch, train, **{"output_loss": in_training} if train else in_validation)

        batches, validation = StreamBatches(stream, 32, 2048), list(strided(held_out[:20_000], 32, 32, 2048))
        module = zoo.build(zoo.RecurrentLMConfig(dim=128, hidden=256, dropout=0.1), len(tokenizer), dtype=jnp.bfloat16)
        optimizer = optax.chain(build_optimizer(train.Optimizer(), module.dtype), optax.scale(3e-3))
        options = {"steps": batches.steps_per_epoch, "eval_every": 100, "clip": 1.0, "average": 0.05}
        train.loop(module, loss, batches, optimizer=optimizer, valid=validation, out=bench.scratch / name, **options)
        return [(step, math.exp(value)) for step, value in _curve(bench.scratch / name, "valid_loss")]

    return {
        "sampled softmax": run("sampled", sampled),
        "negative sampling": run("negative", negative),
        "the same, with log q added": run("corrected", negative, output_loss=corrected),
    }


def _curve(run: Path, name: str) -> list[tuple[float, float]]:
    return [(line["step"], line[name]) for line in read_metrics(run) if name in line]
