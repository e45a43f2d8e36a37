import jax
import numpy as np
import pytest

from lexax import zoo


def test_the_command_writes_a_function_of_any_batch(translator_run, vectors_run, tmp_path, lexax):
    lexax("export", translator_run, "--format", "stablehlo", "--length", 5, "--out", tmp_path / "model")
    exported, model = jax.export.deserialize((tmp_path / "model").read_bytes()), zoo.load(translator_run)
    assert exported.platforms == ("cpu", "cuda", "tpu")
    for rows in 1, 3:
        source, target = np.random.default_rng(0).integers(1, 9, (2, rows, 5), np.int32)
        expected = jax.jit(model.module.apply)({"params": model.params}, source, target)
        np.testing.assert_allclose(exported.call(source, target), expected, atol=1e-4)

    lexax("export", vectors_run, "--format", "stablehlo", "--out", tmp_path / "words")
    found = jax.export.deserialize((tmp_path / "words").read_bytes()).call(np.int32([3, 0]))
    np.testing.assert_array_equal(found, zoo.load(vectors_run).vectors[[3, 0]])
    with pytest.raises(SystemExit):
        lexax("export", translator_run, "--format", "stablehlo", "--length", 999, "--out", tmp_path / "long")
