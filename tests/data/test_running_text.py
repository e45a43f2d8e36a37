"""Windows for language models, parts with few tokens, spellings, and prose as triples of sentences."""

import numpy as np
import pytest
import sentencex
from toys import write_lines

from lexax import data
from lexax.data import Tokenizer, UserError, read_prose
from lexax.data.batching.streams import StreamBatches, strided
from lexax.data.batching.sub_vocabularies import with_sub_vocabularies
from lexax.data.examples.triples import encode_triples
from lexax.data.readers.prose import MAX_PARAGRAPH
from lexax.data.tokenizers.characters import WORD_LENGTH, CharacterTokenizer


def scored(batches):
    batches = list(batches)
    assert all((batch["inputs"] + 1 == batch["target"])[batch["scored"]].all() for batch in batches)
    return sorted(np.concatenate([batch["target"][batch["scored"]] for batch in batches]))


@pytest.mark.parametrize("length", [2, 8, 9, 10, 17, 101])
def test_every_token_but_the_first_is_scored_once(length):
    stream = np.arange(length, dtype=np.int32)
    batches = StreamBatches(stream, context=8, tokens=24, row_multiple=2)
    for epoch in range(12):
        steps = range(epoch * batches.steps_per_epoch, (epoch + 1) * batches.steps_per_epoch)
        assert scored(map(batches, steps)) == list(range(1, length))
    for stride in 1, 3, 8:
        assert scored(strided(stream, 8, stride, tokens=24)) == list(range(1, length))


def test_a_part_holds_its_batches_tokens_and_is_shared_by_its_steps():
    batches = StreamBatches(np.random.default_rng(0).zipf(1.4, 5000).astype(np.int32) % 999 + 1, 8, 32)
    parted = with_sub_vocabularies(batches, ["target"], 90, batches.steps_per_epoch)
    for step in range(0, 300, 7):
        batch = parted(step)
        assert np.isin(batch["target"], batch["vocabulary"][0]).all() and batch["part_steps"][0] > 1
        np.testing.assert_array_equal(batch["vocabulary"], parted(step - step % batch["part_steps"][0])["vocabulary"])


def test_spellings_tell_unseen_words_apart_and_keep_both_ends():
    (spelled,) = CharacterTokenizer().encode([f"Größe größe, a{'x' * 40}y a{'x' * 40}z"])
    assert spelled.shape == (6, WORD_LENGTH) and len(np.unique(spelled, axis=0)) == 6 and spelled[:, 0].all()


def test_prose_is_unwrapped_and_no_triple_crosses_a_document(tmp_path):
    first = ["A title", "", "Mr. Smith came", "home. He sat. It was late."]
    second = ["One. Two. Three went on and on and on and on."]
    prose = read_prose([write_lines(tmp_path / "a.txt", first), write_lines(tmp_path / "b.txt", second)])
    assert list(prose.sentences)[:3] == ["A title", "Mr. Smith came home.", "He sat."]
    tokenizer = Tokenizer.learn(prose.sentences, "word", min_count=1)
    triples = encode_triples(prose, tokenizer, max_length=6)
    assert [tokenizer.decode(side[i] for side in triples.sequences.values()) for i in triples.usable] == [
        ["A title", "Mr. Smith came home.", "He sat."],
        ["Mr. Smith came home.", "He sat.", "It was late."],
        ["One.", "Two.", "Three went on and on"],
        ["Two.", "Three went on and on", "and on and on."],
    ]
    with pytest.raises(UserError, match="no document has three sentences"):
        read_prose(["Just one here.", "And one. Or two."])


@pytest.mark.parametrize("between", ["\n", " "])
def test_prose_with_no_blank_line_is_split_in_bounded_stretches(between, monkeypatch):
    sentences, segment, seen = [f"This is sentence number {n}." for n in range(2000)], sentencex.segment, []
    monkeypatch.setattr(sentencex, "segment", lambda code, text: seen.append(len(text)) or segment(code, text))
    assert list(data.read_prose([between.join(sentences)]).sentences) == sentences
    assert max(seen) <= MAX_PARAGRAPH + 2
