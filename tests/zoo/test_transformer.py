import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import reversal_pairs

from lexax import data, train, zoo
from lexax.zoo.layers.positions import sinusoids


@pytest.mark.parametrize(
    "variant", [{}, {"norm": "post", "positions": "learned", "tie_embeddings": False}], ids=["default", "other"]
)
def test_packed_examples_do_not_see_each_other_or_the_future(variant):
    module = zoo.Transformer(zoo.TransformerConfig(16, 2, 32, 1, 1, **variant), vocab_size=20)
    source, target = np.array([[4, 5, 6, 7, 8, 0]]), np.array([[1, 9, 1, 10, 11, 12]])
    variables, apply = jax.jit(module.init)(jax.random.key(0), source, target), jax.jit(module.apply)
    packed = apply(variables, source, target, np.array([[1, 1, 1, 2, 2, 0]]), np.array([[1, 1, 2, 2, 2, 2]]))
    np.testing.assert_allclose(packed[:, :2], apply(variables, source[:, :3], target[:, :2]), atol=1e-5)
    np.testing.assert_allclose(packed[:, 2:5], apply(variables, source[:, 3:], target[:, 2:5]), atol=1e-5)
    assert ("embedding" in variables["params"]) == module.config.tie_embeddings


def test_sinusoids_are_the_papers():
    assert sinusoids(8, 6)[7, 2:4].tolist() == pytest.approx([f(7 / 10000 ** (2 / 6)) for f in (np.sin, np.cos)])


@pytest.mark.parametrize(("preset", "millions"), [("transformer-base", 63), ("transformer-big", 214)])
def test_presets_have_the_papers_size(preset, millions):
    recipe, tokens = train.RECIPES[preset], jnp.ones((1, 4), int)
    variables = jax.eval_shape(zoo.build(recipe.model, recipe.vocab.size).init, jax.random.key(0), tokens, tokens)
    assert round(sum(leaf.size for leaf in jax.tree.leaves(variables)) / 1e6) == millions


@pytest.fixture(scope="module")
def translator(translator_run):
    return zoo.load(translator_run)


SOURCES, TARGETS = map(list, zip(*reversal_pairs(60, seed=1), strict=True))


@pytest.mark.parametrize("search", [{}, {"beam": 1}, {"temperature": 0.1, "top_k": 5, "top_p": 0.9}])
def test_it_translates(translator, search):
    assert np.mean(np.array(translator.generate(SOURCES, **search)) == TARGETS) > 0.9


def test_blank_lines_keep_their_place_and_neighbours_change_nothing(translator):
    lines = ["a b", "", "j i h g f e", "  ", "c d e"]
    assert translator.generate(lines) == ["B A", "", "E F G H I J", "", "E D C"]
    assert [translator.generate([line])[0] for line in lines] == translator.generate(lines)
    assert translator.generate([]) == []


def test_n_best_is_ranked(translator):
    [found] = translator.n_best(["a b c"], 3)
    assert found[0].text == "C B A" and len({each.text for each in found}) == 3
    assert found[0].score > found[1].score >= found[2].score


def test_samples_repeat_with_their_seed(translator):
    first, again, other = (translator.generate(["a b c"] * 4, temperature=5.0, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) > 1


def test_nothing_is_cut_silently(translator, messages):
    assert translator.generate(["a b c d"], beam=1, max_new_tokens=2) == ["D C"]
    assert "1 of 1 outputs were truncated" in messages.text
    translator.generate(["a " * 300], beam=1)
    assert "1 of 1 inputs were truncated" in messages.text


def test_alignment(translator):
    source, target, weights = translator.align("a b c", "C B A")
    assert (source, target, weights.shape) == (["a", "b", "c", "</s>"], ["C", "B", "A", "</s>"], (1, 2, 4, 4))
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("lines", "search", "message"),
    [
        ("a b", {}, "list of strings"),
        (["a"], {"beam": 0}, "beam must be"),
        (["a"], {"beam": 3, "top_k": 3}, "not both"),
        (["a"], {"beams": 3}, "beams"),
        (["a"], {"max_new_tokens": 999}, "at most 256"),
    ],
)
def test_mistakes(translator, lines, search, message):
    with pytest.raises(data.UserError, match=message):
        translator.generate(lines, **search)
