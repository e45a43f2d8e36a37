"""ViT and DINOv2 against transformers, from an image file to the last states, and as a captioner's encoder."""

import json
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image
from toys import coloured_corners

from lexax import train, zoo
from lexax.data import UserError


def make_with_transformers(folder):
    import torch
    import transformers as t
    from PIL import Image

    torch.manual_seed(0)
    sizes, found = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}, {}
    vit = t.ViTForImageClassification(t.ViTConfig(intermediate_size=24, image_size=32, patch_size=8, **sizes))
    dino = t.Dinov2Model(t.Dinov2Config(mlp_ratio=2, image_size=49, patch_size=7, **sizes))
    cropping = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
    for name, model, processor in [
        ("vit", vit, t.ViTImageProcessorPil(size={"height": 32, "width": 32})),
        ("dinov2", dino, t.BitImageProcessorPil(**cropping)),
    ]:
        model.requires_grad_(False).eval()
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(f"{folder}/{name}")
        processor.save_pretrained(f"{folder}/{name}")
        pixels = processor(Image.open(f"{folder}/photo.png"), return_tensors="pt")
        found[name] = model.base_model(**pixels).last_hidden_state[0]
    return found


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, in_peers):
    folder = tmp_path_factory.mktemp("vit")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 77, 3), dtype=np.uint8)).save(folder / "photo.png")
    return folder, in_peers(make_with_transformers, folder)


@pytest.mark.parametrize("name", ["vit", "dinov2"])
def test_an_image_file_gives_the_states_of_transformers(name, theirs):
    model, photos, expected = zoo.load(theirs[0] / name), [theirs[0] / "photo.png"], np.array(theirs[1][name])
    np.testing.assert_allclose(model.embed(photos)[0], expected[0], atol=1e-4)
    np.testing.assert_allclose(next(model.feature_maps(photos)), expected[1:], atol=1e-4)


@pytest.mark.parametrize(
    "change", [{"use_swiglu_ffn": True}, {"resample": 0}, {"crop_size": {"height": 8, "width": 9}}]
)
def test_a_setting_that_is_not_followed_is_refused_by_name(change, theirs, tmp_path):
    config = shutil.copytree(theirs[0] / "dinov2", tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=next(iter(change))):
        zoo.load(config.parent)


def test_a_captioner_keeps_it_frozen_and_then_tunes_it(theirs, tmp_path):
    examples, encoder = coloured_corners(40, size=32), theirs[0] / "dinov2"
    settings = {"model": {"dim": 16, "hidden": 16, "image_size": 32, "dropout": 0.0}, "vocab": {"kind": "word"}}
    settings |= {"batch_tokens": 128, "precision": "float32", "devices": 1, "optimizer.kind": "adamw"}
    fast = {"optimizer.learning_rate": 0.03}
    model = train.fit("show-attend-tell", examples, tmp_path, encoder=encoder, steps=100, **settings, **fast)
    chex.assert_trees_all_equal(model.params["vision"], zoo.load(encoder).params)
    images, captions = zip(*examples, strict=True)
    assert model.generate(images) == list(captions)
    assert model.align(*examples[0]).weights.shape == (3, 4, 4)

    tuned = train.fit("show-attend-tell", examples, init=tmp_path, tune_encoder=True, steps=2, **settings)
    moved = jax.tree.map(lambda a, b: np.abs(np.subtract(a, b)).max(), tuned.params["vision"], model.params["vision"])
    assert min(jax.tree.leaves(moved)) > 0 and max(jax.tree.leaves(moved)) < 1e-3
