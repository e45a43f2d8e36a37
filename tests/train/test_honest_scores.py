"""Scores that copies, rare classes and scripts with no spaces cannot inflate or sink."""

import numpy as np
import pytest

from lexax import data, train
from lexax.train.evaluation.cross_validation import assign_folds
from lexax.train.metrics.label_scores import answer_scores, full_label_scores, label_scores
from lexax.train.metrics.text_scores import baseline_scores, overlap_scores, rouge_scores
from lexax.train.tasks.parts.targets import learn_targets
from lexax.train.tasks.parts.validation import hold_out

UNSPACED = ["我们明天一起去学校看书", "わたしはあしたがっこうへいきます", "พรุ่งนี้เราจะไปโรงเรียนด้วยกัน"]


def test_copies_stay_on_one_side():
    spellings = "Row {}", "row  {}", "ROW {} "
    labelled = data.read_labelled([(text.format(n), n % 4) for text in spellings for n in range(200)])
    kept, held = hold_out(np.arange(600), labelled.fingerprints())
    assert (len(kept), len(held)) == (570, 30) and not set(kept % 200) & set(held % 200)
    folds = assign_folds(train.RECIPES["text-cnn"].__class__(folds=5), labelled).reshape(3, 200)
    assert (folds == folds[0]).all() and np.bincount(folds[0]).tolist() == [40] * 5


@pytest.mark.parametrize("common, rare", [("normal", "fraud"), ("1", "0"), ("a", "b")])
def test_missing_the_rare_class_gives_no_f1(common, rare):
    assert label_scores(sorted([common, rare]), [common] * 20, [common] * 19 + [rare])["f1"] == 0


def test_many_labels_need_no_square_table():
    truth = list(map(str, range(100_000)))
    assert full_label_scores(truth, ["0"] * len(truth), truth)["confusion"]["7"] == {"0": 1}


def test_numeric_classes_are_in_order_unless_a_run_has_its_own():
    labelled = data.read_labelled([("a text", label) for label in (10, 2, 1)])
    assert learn_targets(labelled, None)[0] == ["1", "2", "10"]
    assert learn_targets(labelled, None, ["1", "10", "2"])[1].tolist() == [1, 2, 0]


@pytest.mark.parametrize("text", UNSPACED)
def test_text_with_no_spaces_is_scored_by_characters(text):
    assert overlap_scores([text], [[text]])["bleu"] == pytest.approx(100)
    assert 80 < rouge_scores([text[:-1]], [[text]])["rouge2"] < 100
    assert 80 < answer_scores([text[:-1]], [[text]])["f1"] < 100


@pytest.mark.parametrize("text", UNSPACED)
def test_a_vocabulary_of_words_splits_such_text_and_joins_it_again(text, messages):
    tokenizer = data.Tokenizer.learn([text], "word", min_count=1)
    (ids,) = tokenizer.encode([text])
    assert len(ids) > 10 and tokenizer.decode([ids]) == [text]
    assert "no spaces" in messages.text


def test_segmented_text_keeps_its_words():
    assert len(data.Tokenizer.learn(["我们 明天 一起 去 学校"], "word", min_count=1)) == 4 + 5


def test_a_run_remembers_its_columns(tmp_path, lexax):
    rows = [f"a note,{word} parcel {n},{word},x" for n in range(6) for word in ("late", "early")]
    (path := tmp_path / "a.csv").write_text("\n".join(["text,remark,verdict,label", *rows]))
    model = train.fit("text-cnn", path, tmp_path / "run", fields=["remark", "verdict"], steps=40, model={"dim": 8})
    assert train.evaluate(model, path)["accuracy"] == 1
    assert lexax("classify", tmp_path / "run", "--input", path) == ["late", "early"] * 6


def test_the_baseline_copies_the_first_sentence():
    firsts = ["Dr. Lee ran 2.5 km in the rain.", "one sentence with no full stop"]
    scores = baseline_scores([f" {firsts[0]} Then he slept.", firsts[1]], [[first] for first in firsts], False)
    assert scores == pytest.approx(dict.fromkeys(("bleu", "chrf", "rouge1", "rouge2", "rougeL"), 100))
    assert baseline_scores([""], [["a b"]], False)["rouge1"] == 0
