import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image
from toys import Interruption, coloured_corners, interrupt_at, write_lines

from lexax import train, zoo
from lexax.data import UserError

SMALL = {
    "model": {"dim": 32, "hidden": 32, "image_size": 64, "dropout": 0.0},
    "vocab": {"kind": "word"},
    "optimizer": {"learning_rate": 0.01},
    "batch_tokens": 128,
    "precision": "float32",
    "devices": 1,
}
IMAGES, CAPTIONS = zip(*coloured_corners(12, seed=1), strict=True)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, transformers):
    """A tiny random one, as transformers saves it."""
    folder = tmp_path_factory.mktemp("resnet")
    np.save(folder / "pixels.npy", IMAGES[:1])
    make = {"layer_type": "basic", "embedding_size": 16, "hidden_sizes": [16, 16, 32, 32], "depths": [1, 1, 1, 1]}
    transformers([{"model": str(folder / "model"), "make": make, "pixels": str(folder / "pixels.npy")}])
    return folder / "model"


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_attention_falls_on_the_thing_named(attention):
    settings = SMALL | {"model.attention": attention, "doubly_stochastic": 0.0, "encoder": "small"}
    model = train.fit("show-attend-tell", coloured_corners(200), steps=150, **settings)
    assert model.generate(IMAGES) == list(CAPTIONS)
    gazes = [model.align(*example) for example in zip(IMAGES, CAPTIONS, strict=True)]
    assert gazes[0].words == CAPTIONS[0].split()
    brightest = [image.reshape(2, 32, 2, 32, 3).sum((1, 3, 4)).argmax() for image in IMAGES]
    assert (
        np.mean([attention.weights[1].ravel()[place] for attention, place in zip(gazes, brightest, strict=True)]) > 0.5
    )


def test_a_frozen_encoder_is_run_once_kept_in_the_run_and_can_be_tuned_later(
    resnet, tmp_path, lexax, monkeypatch, messages
):
    (photos := tmp_path / "photos").mkdir()
    examples = coloured_corners(60)
    for number, (pixels, _) in enumerate(examples):
        Image.fromarray(pixels).save(photos / f"{number}.png")
    data = [write_lines(tmp_path / "captions", [f"{n}.png#0\t{text}" for n, (_, text) in enumerate(examples)]), photos]
    encoder, run = shutil.copytree(resnet, tmp_path / "encoder"), tmp_path / "run"
    settings = SMALL | {"encoder": encoder, "steps": 150}
    with pytest.raises(Interruption):
        train.fit("show-tell", data, run, save_every=30, on_metrics=interrupt_at(80), **settings)
    (run / "checkpoints/60/model/_METADATA").write_bytes(b"")
    shutil.rmtree(encoder)
    with monkeypatch.context() as patch:
        patch.setattr(zoo.ImageEncoder, "encode", None)
        model = train.fit("show-tell", data, run, **settings)
    chex.assert_trees_all_equal(model.params["vision"], zoo.load(resnet).params)

    lines = f"{photos / '0.png'}\n\n{data[0]}\n{photos / '1.png'}\n"
    assert lexax("generate", run, stdin=lines.encode()) == [examples[0][1], "", "", examples[1][1]]
    assert f"1 of 3 images cannot be read, such as {data[0]} (not a JPEG" in messages.text
    scores = json.loads(lexax("eval", run, "--data", *data, "--json")[0])
    assert scores["examples"] == 60 and scores["chrf"] > 95
    with pytest.raises(UserError, match="No such file"):
        model.generate(["nowhere.jpg"])

    tuned = train.fit("show-tell", data, init=run, tune_encoder=True, steps=3, **SMALL)
    moved = jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), tuned.params["vision"], model.params["vision"]))
    assert min(moved) > 0 and max(moved) < 1e-3


def test_validation_holds_out_whole_images(messages):
    examples = [(image, caption) for image, caption in coloured_corners(400, size=32) for _ in range(2)]
    train.fit("show-tell", examples, steps=1, **SMALL | {"encoder": "small"})
    assert "760 captions of 380 images to train on, 20 images to validate on" in messages.text
