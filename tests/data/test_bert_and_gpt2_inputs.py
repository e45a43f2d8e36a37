import json
from itertools import pairwise

import numpy as np
import pytest
from toys import topic_lines, write_lines

from lexax.data import UserError, read_labelled
from lexax.data.examples.masking import MaskedBatches
from lexax.data.examples.spans import answer_tokens, question_windows
from lexax.data.examples.token_stream import encode_stream
from lexax.data.readers.corpus import read_lines_or_documents
from lexax.data.readers.questions import Question, read_questions
from lexax.data.readers.splits import take_split, task_metric
from lexax.data.tokenizers.bert import BertTokenizer
from lexax.data.tokenizers.gpt2 import GPT2Tokenizer

WORDS = [f"w{number}" for number in range(300)]


@pytest.fixture(scope="module")
def pieces():
    return BertTokenizer.learn([" ".join(WORDS), "[SEP] [MASK] . é"] * 2, size=2000)


def test_word_pieces_are_repeatable_and_special_names_stay_text(pieces):
    assert BertTokenizer.learn([" ".join(WORDS), "[SEP] [MASK] . é"] * 2, size=2000).to_json() == pieces.to_json()
    assert min(pieces.ids(["[SEP] [MASK] É"])[0]) > pieces.mask


@pytest.mark.parametrize("lengths", [(3, 4), (20, 2), (2, 20), (9, 20), (20, 9), (9, 9), (30,)])
def test_a_pair_is_cut_as_tokenizers_cuts_it(pieces, lengths):
    texts = [" ".join(WORDS[index * 50 :][:length]) for index, length in enumerate(lengths)]
    tokens, (second,) = pieces.build_inputs([pieces.ids(texts)], 14, "inputs")
    pieces.backend.enable_truncation(14)
    expected = pieces.backend.encode(*texts)
    pieces.backend.no_truncation()
    assert tokens[0].tolist() == expected.ids and second == expected.type_ids.count(0)


@pytest.mark.parametrize("next_sentence", [False, True])
def test_masking_is_80_10_10_and_fresh_each_epoch(pieces, next_sentence):
    stream = np.resize(np.array(pieces.ids([" ".join(WORDS) + " ."])[0], np.int32), 60_000)
    batches = MaskedBatches(stream, pieces, 42, 70_000, next_sentence)
    batch, later = batches(0), batches(1)
    assert batches.steps_per_epoch == 1 and not np.array_equal(batch["places"], later["places"])
    scored, shown = batch["scored"], np.take_along_axis(batch["tokens"], batch["places"], 1)
    assert scored.sum() / len(stream) == pytest.approx(0.15, abs=0.005) and batch["target"][scored].min() > pieces.mask
    assert (shown == pieces.mask)[scored].mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == batch["target"])[scored].mean() == pytest.approx(0.1, abs=0.02)

    restored = batch["tokens"].copy()
    restored[np.nonzero(scored)[0], batch["places"][scored]] = batch["target"][scored]
    follows = dict(pairwise(stream))
    rows = [row[row > pieces.mask] for row in restored]
    unbroken = np.array([all(follows[a] == b for a, b in pairwise(row)) for row in rows])
    if next_sentence:
        assert np.mean(unbroken != batch["unrelated"]) > 0.95 and 0.45 < batch["unrelated"].mean() < 0.55
    else:
        assert unbroken.all() and sum(map(len, rows)) == len(stream) - 1


def test_windows_cover_a_long_context_and_point_at_the_answer(pieces):
    context = " ".join(WORDS[:100])
    questions = [
        Question("w1 w2", context, [f"w{n} w{n + 1}"], context.index(f"w{n} w{n + 1}")) for n in range(0, 99, 7)
    ]
    windows = question_windows(questions, pieces, 24)
    found = {
        (windows.question[index], pieces.backend.decode(windows.inputs.tokens[index][start : end + 1]))
        for index, (start, end) in enumerate(answer_tokens(questions, windows))
        if start
    }
    assert found == {(number, each.answers[0]) for number, each in enumerate(questions)}
    assert windows.inputs.tokens.lengths.max() == 24


def test_questions_in_each_format(tmp_path, messages):
    asked = {"question": "Who?", "answers": [{"text": "Zoë", "answer_start": 3}]}
    whole = {"data": [{"paragraphs": [{"context": "Is Zoë in?", "qas": [asked, {"question": "Why?", "answers": []}]}]}]}
    (tmp_path / "a.json").write_text(json.dumps(whole, indent=1, ensure_ascii=False), encoding="utf-8-sig")
    flat = {"question": "Who?", "context": "Is Zoë in?", "answers": {"text": ["Zoë"], "answer_start": [3]}}
    for data in tmp_path / "a.json", write_lines(tmp_path / "b.jsonl", [json.dumps(flat)]), [flat]:
        assert read_questions(data) == [Question("Who?", "Is Zoë in?", ["Zoë"], 3)]
    assert "1 of 2 have no answer" in messages.text
    with pytest.raises(UserError, match="is not at character 3"):
        read_questions([flat | {"context": "Zoë or Zoë"}])
    with pytest.raises(UserError, match=r"record 2: it has no .context"):
        read_questions([flat, asked])


@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_a_stream_is_the_text_taken_whole(kind, tmp_path):
    lines = [text for line in topic_lines(300) for text in (f"  {line} ", "", "<|endoftext|> 天気")]
    tokenizer = GPT2Tokenizer.learn(lines, kind)
    stream = encode_stream(read_lines_or_documents(write_lines(tmp_path / "a.txt", lines)), tokenizer).tolist()
    whole = "\n".join(lines) + "\n"
    assert [stream] == tokenizer.ids([whole]) and tokenizer.decode([stream]) == [whole]
    documents = write_lines(tmp_path / "a.jsonl", [json.dumps({"id": 1, "text": text}) for text in ("a0\nb1", "c2")])
    first, second = tokenizer.ids(["a0\nb1", "c2"])
    assert encode_stream(read_lines_or_documents(documents), tokenizer).tolist() == [
        *first,
        tokenizer.end,
        *second,
        tokenizer.end,
    ]


@pytest.mark.parametrize(
    ("task", "rows", "texts", "labels", "metric"),
    [
        ("CoLA", 1043, 1, 2, "matthews"),
        ("SST-2", 872, 1, 2, None),
        ("MRPC", 408, 2, 2, "f1"),
        ("STS-B", 1500, 2, None, "spearman"),
        ("QQP-sample", 32, 2, 2, None),
        ("MNLI-sample", 48, 2, 3, None),
        ("QNLI", 5463, 2, 2, None),
        ("RTE", 277, 2, 2, None),
        ("WNLI", 71, 2, 2, None),
    ],
)
def test_every_glue_layout(shared_data, task, rows, texts, labels, metric):
    found = read_labelled(take_split(shared_data / "glue" / task, "dev"))
    assert (len(found.labels), len(found.parts), task_metric(found.name)) == (rows, texts, metric)
    assert len(set(found.labels)) == labels or max(map(float, found.labels)) == 5
    assert all(np.mean([len(text.split()) for text in part]) > 5 for part in found.parts)
