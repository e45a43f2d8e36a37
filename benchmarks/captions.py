"""The ResNet beside transformers', and the captioners on Flickr8k."""

import json
import re
from pathlib import Path

import jax
import numpy as np
from harness import Bench, Row, read_metrics

from lexax import data, zoo
from lexax.data.io.images import decode
from lexax.train.metrics.text_scores import overlap_scores

RESNET = "microsoft/resnet-50"
DINOV2 = "--encoder", "facebook/dinov2-small", "--model.image-size", 160  # the size of our copies


def split(bench: Bench, name: str) -> list[Path]:
    return [bench.data / "flickr8k" / file for file in ("Flickr8k.token.txt", f"images-{name}.tar")]


def resnet(bench: Bench) -> list[Row]:
    """The largest difference in the feature maps of eight photos, over the largest value."""
    store, model = data.read_captioned(split(bench, "dev")).store, zoo.load(RESNET)
    np.save(bench.scratch / "pixels.npy", pixels := np.stack([decode(store[index], 224) for index in range(8)]))
    job = {"model": RESNET, "pixels": f"{bench.scratch}/pixels.npy", "out": f"{bench.scratch}/theirs.npz"}
    bench.peer("hf_outputs.py", json.dumps([job]))
    ours, theirs = jax.jit(model.module.apply)({"params": model.params}, pixels), np.load(job["out"])["output"]
    return [{"": RESNET, "difference": float(np.abs(ours - theirs).max() / np.abs(theirs).max())}]


def bleu(recipe: str, bench: Bench, flags: tuple[object, ...] = ()) -> list[Row]:
    """Papers score lower-cased words without punctuation, so that is given too."""
    run = bench.scratch / "run"
    sets = "--data", *split(bench, "train"), "--valid", *split(bench, "dev")
    trained = bench.lexax("train", recipe, *sets, *flags, "--out", run)
    test = data.read_captioned(split(bench, "test"))
    images, references = zip(*test.references().items(), strict=True)
    outputs = zoo.load(run).generate([test.store[image] for image in images], beam=3)

    def words(texts: list[str]) -> list[str]:
        return [" ".join(re.findall(r"\w+", text.lower())) for text in texts]

    scores, bare = overlap_scores(outputs, references), overlap_scores(words(outputs), list(map(words, references)))
    row = {"": recipe} | trained.cost | {"steps": read_metrics(run)[-1]["step"], "test BLEU": scores["bleu"]}
    return [row | {"words alone": bare["bleu"], "signature": scores["signature"].replace("|", " ")}]
