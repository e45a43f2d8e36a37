"""Loading in a precision and onto a mesh, and refusing what does not fit."""

import json
import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file
from toys import topic_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.zoo.formats.huggingface import files
from lexax.zoo.pipelines import capacity

TOKENS = np.arange(4, 12)[None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A GPT-2 in bfloat16, in two files."""
    folder, sizes = tmp_path_factory.mktemp("gpt2"), {"dim": 16, "heads": 2, "layers": 1}
    train.fit("gpt2", topic_lines(20), steps=1, model=sizes, devices=1, optimizer={"kind": "adamw"}).save(folder)
    weights = {name: array.astype(jnp.bfloat16) for name, array in files.read_weights(folder).items()}
    where = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for file in set(where.values()):
        save_file({name: weights[name] for name in weights if where[name] == file}, folder / file)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))
    return folder


def logits(model):
    return jax.jit(model.module.apply)({"params": model.params}, TOKENS)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_weights_go_straight_to_a_mesh(folder, precision, monkeypatch):
    alone = zoo.load(folder)
    alone.set_precision(precision)
    monkeypatch.setattr(jax, "device_put", lambda *_, **__: pytest.fail("an array went to one device"))
    shared = zoo.load(folder, precision=precision, mesh="fsdp=2,tensor=2")
    monkeypatch.undo()
    matrix = jax.tree.leaves(shared.params["layers_0"]["expand"]["kernel"])[0]
    assert matrix.dtype == precision and matrix.addressable_shards[0].data.size == matrix.size // 4
    np.testing.assert_allclose(logits(shared), logits(alone), atol=1e-5 if precision == "float32" else 0.03)


def test_a_model_that_is_too_large_is_refused_from_its_config(folder, tmp_path, monkeypatch):
    large = json.loads((folder / "config.json").read_text()) | {"n_embd": 2**14, "n_inner": 2**16}
    (tmp_path / "config.json").write_text(json.dumps(large))
    monkeypatch.setattr(capacity, "memory_limit", lambda: 5 * 10**9)
    with pytest.raises(UserError, match=r"12\.9 GB in float32, .* has 5\.0 GB. .* with --precision int8 \(3\.3 GB\)$"):
        zoo.load(tmp_path)
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        zoo.load(tmp_path, precision="int8")
    with pytest.raises(UserError, match=r"51\.\d GB to train"):
        train.fit("gpt2", topic_lines(20), init=tmp_path, devices=1)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with pytest.raises(UserError, match=re.escape("4 devices with --mesh tensor=4 (3.2 GB on each)")):
        zoo.load(tmp_path)


def test_a_file_that_was_cut_short_is_refused(folder, tmp_path):
    file = shutil.copytree(folder, tmp_path / "copy") / "model-1.safetensors"
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(UserError, match=r"model-1\.safetensors is damaged"):
        zoo.load(file.parent)
