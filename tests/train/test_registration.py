"""A model, a head or a pipeline of the user's own, added with no edit to lexax."""

import json
from dataclasses import dataclass

import chex
import flax.linen as nn
import numpy as np
import pytest
from toys import Interruption, interrupt_at, labelled_lines, topic_lines, write_lines

from lexax import data, train, zoo
from lexax.train.tasks.registry import TASKS
from lexax.zoo.architectures import ARCHITECTURES

QUICK = {"devices": 1, "precision": "float32", "optimizer.kind": "adamw"}


@pytest.fixture(autouse=True)
def restore_registries():
    saved = [(each, dict(each)) for each in (train.RECIPES, TASKS, ARCHITECTURES)]
    yield
    for registry, before in saved:
        registry.clear()
        registry.update(before)


@dataclass(frozen=True, kw_only=True)
class ScaledConfig(zoo.TextCNNConfig):
    scale: float = 2.0
    """Multiplies the logits."""


class ScaledCNN(zoo.TextCNN):
    config: ScaledConfig

    def class_logits(self, tokens, segments, train=False):
        return self.config.scale * super().class_logits(tokens, segments, train)


class GatedBert(zoo.Bert):
    def setup(self):
        super().setup()
        self.gate = nn.Dense(self.config.dim)

    def class_logits(self, first, train=False):
        return super().class_logits(first * nn.sigmoid(self.gate(first)), train)


class FirstLetter(zoo.Pipeline):
    """It has the ability to classify, and nothing else of lexax's."""

    labels, pairs = ("a", "b", "c"), False

    @classmethod
    def from_run(cls, run):
        return cls()

    def classify(self, inputs):
        return [text[0] for text in inputs]

    def probabilities(self, inputs):
        return np.eye(3)[[self.labels.index(label) for label in self.classify(inputs)]]


def test_a_registered_model_has_flags_and_resumes(lexax, capsys, tmp_path):
    train.register("scaled", ScaledCNN, like="text-cnn", paper="Doe 2027")
    assert lexax("list")[-1].split()[:3] == ["scaled", "Doe", "2027"]
    with pytest.raises(SystemExit):
        lexax("train", "scaled", "--help")
    printed = capsys.readouterr().out
    assert "--model.scale" in printed and "Multiplies the logits" in printed and "Early stopping" in printed

    settings = QUICK | {"steps": 4, "log_every": 1, "save_every": 2, "model": {"dim": 8, "filters": 4, "scale": 3}}
    unbroken = train.fit("scaled", labelled_lines(60), **settings)
    with pytest.raises(Interruption):
        train.fit("scaled", labelled_lines(60), tmp_path, on_metrics=interrupt_at(3), **settings)
    resumed = train.fit("scaled", labelled_lines(60), tmp_path, **settings)
    assert type(resumed.module) is ScaledCNN and resumed.module.config.scale == 3
    chex.assert_trees_all_equal(resumed.params, unbroken.params)


def test_a_pipeline_needs_only_its_ability(lexax, tmp_path):
    train.register("letter", ScaledCNN, like="text-cnn", pipeline=FirstLetter)
    table = write_lines(tmp_path / "data.csv", ["text,label", *map(",".join, labelled_lines(60))])
    model = train.fit("letter", table, run := tmp_path / "run", steps=1, model={"dim": 8, "filters": 4}, **QUICK)
    assert type(model) is FirstLetter
    assert lexax("classify", run, stdin=b"c1 c2\n\na0\n") == ["c", "", "a"]
    assert json.loads(lexax("eval", run, "--data", table, "--json")[0])["accuracy"] == 1
    assert "Sample outputs" in train.report(run).read_text()
    with pytest.raises(SystemExit):
        lexax("embed", run, "--out", tmp_path / "vectors.npy")


def test_a_subclass_loads_the_body_of_a_checkpoint_and_trains_its_own_layer_beside_adapters(tmp_path, messages):
    sizes = {"dim": 16, "heads": 2, "layers": 1}
    body = train.fit("bert", topic_lines(60), tmp_path / "bert", steps=1, model=sizes, **QUICK)
    train.register("gated", GatedBert, like="bert-classify")
    settings = QUICK | {"init": tmp_path / "bert", "lora": 2, "optimizer.learning_rate": 0.01}
    first = train.fit("gated", labelled_lines(60), tmp_path / "run", steps=2, **settings)
    assert type(first.module) is GatedBert and "not from --init: classifier, gate, pooler" in messages.text
    resumed = train.fit("gated", labelled_lines(60), tmp_path / "run", steps=4, **settings)
    np.testing.assert_array_equal(resumed.params["embedding"], body.params["embedding"])
    assert not np.allclose(resumed.params["gate"]["kernel"], first.params["gate"]["kernel"])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bert-qa", {"like": "text-cnn"}, "already a recipe"),
        ("mine", {"like": "textcnn"}, "did you mean text-cnn"),
        ("mine", {"like": "text-cnn", "recipe": train.TextCNNRecipe}, "belongs to another recipe"),
    ],
)
def test_a_bad_registration_changes_nothing(name, options, message):
    before = dict(train.RECIPES), dict(ARCHITECTURES)
    with pytest.raises(data.UserError, match=message):
        train.register(name, ScaledCNN, **options)
    assert before == (train.RECIPES, ARCHITECTURES)


def test_a_recipe_class_adds_training_settings():
    @dataclass(frozen=True, kw_only=True)
    class ScaledRecipe(train.TextCNNRecipe):
        model: ScaledConfig = ScaledConfig()
        margin: float = 0.1

    def prepare(recipe, data, valid, resumed):
        raise Interruption(recipe.margin, recipe.module_class)

    train.register("scaled", ScaledCNN, like="text-cnn", recipe=ScaledRecipe, prepare=prepare)
    with pytest.raises(Interruption) as reached:
        train.fit(ScaledRecipe(margin=0.5), labelled_lines(9))
    assert reached.value.args == (0.5, ScaledCNN)


def test_an_architecture_and_a_recipe_may_be_registered_apart():
    @dataclass(frozen=True, kw_only=True)
    class ScaledRecipe(train.TextCNNRecipe):
        model: ScaledConfig = ScaledConfig(dim=8, filters=4)

    zoo.register("scaled", ScaledConfig, ScaledCNN, like="text-cnn")
    train.RECIPES["scaled"] = ScaledRecipe()
    assert type(train.fit("scaled", labelled_lines(60), steps=1, **QUICK).module) is ScaledCNN
