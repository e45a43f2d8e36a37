"""The recipe `llama` on conversations and instructions. The conformance tests cover running text."""

import gzip
import json

import chex
import numpy as np
import pytest
from toys import Interruption, interrupt_at, write_lines

from lexax import train, zoo
from lexax.data import UserError
from lexax.data.examples.conversations import encode_conversations
from lexax.data.readers.conversations import kind_of, read_conversations
from lexax.data.tokenizers.llama import LlamaTokenizer

ANIMALS = {"dog": "woof", "cat": "meow", "cow": "moo", "owl": "hoot"}
SMALL = {"batch_tokens": 256, "precision": "float32", "devices": 1, "optimizer.kind": "adamw"}


def talk(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


TALKS = [talk(first, ANIMALS[first], second, ANIMALS[second]) for first in ANIMALS for second in ANIMALS]


def read(data, fields=()):
    kind, data = kind_of(data, fields=fields)
    return kind, [json.loads(line) for line in read_conversations(data, kind, fields=fields)]


def test_every_layout_gives_the_same_conversations(tmp_path, messages):
    def renamed(column, speaker, speech, names):
        turns = ([{speaker: names[i % 2], speech: each["content"]} for i, each in enumerate(one)] for one in TALKS)
        return [{column: each, "note": "left out"} for each in turns]

    write_lines(tmp_path / "openai.jsonl", [json.dumps({"messages": each}) for each in TALKS])
    share_gpt = renamed("conversations", "from", "value", ("human", "gpt"))
    (tmp_path / "share.json").write_text(json.dumps(share_gpt))
    (tmp_path / "topical").mkdir()
    by_id = dict(enumerate(renamed("content", "agent", "message", ("agent_1", "agent_2"))))
    (tmp_path / "topical/valid.json.gz").write_bytes(gzip.compress(json.dumps(by_id).encode()))
    for data in *tmp_path.iterdir(), TALKS, iter(TALKS), iter(share_gpt):
        assert read(data) == ("conversations", TALKS), data
    assert read(tmp_path / "openai.jsonl", ["messages"])[1] == TALKS
    assert read(renamed("messages", "role", "content", (" User", "assistant ")))[1] == TALKS
    assert messages.text.count("Taking whoever speaks first as the user") == 1

    write_lines(tmp_path / "alpaca.csv", ["instruction,input,output", "Name it.,woof,dog", "Greet.,,Hi"])
    expected = "pairs", [talk("Name it. woof", "dog"), talk("Greet.", "Hi")]
    assert read(tmp_path / "alpaca.csv") == read([("Name it. woof", "dog"), ("Greet.", "Hi")]) == expected
    assert kind_of([{"text": "a b c", "summary": "a b"}])[0] == kind_of(["a b c"])[0] == "text"


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ([{"role": name, "content": "hi"} for name in ("ann", "bo", "cy")], "role of 'cy' is unclear"),
        ([{"role": name, "content": "hi"} for name in ("user", "critic")], "role of 'critic' is unclear"),
        ([{"role": "tool", "content": "1"}], "tool calls"),
        ([{"role": "user"}], "a role and a content"),
    ],
)
def test_unclear_conversations_are_refused(turns, message):
    with pytest.raises(UserError, match=f"record 2: .*{message}"):
        read([{"messages": TALKS[0]}, {"messages": turns}])


def test_only_replies_and_their_ends_are_scored_and_long_ones_are_counted(messages):
    tokenizer = LlamaTokenizer.learn(["a b"], "char").with_chat_template()
    talks = [talk("a", "b <end symbol>", "c", "d", "e"), talk("a"), talk("a" * 99, "b"), talk("a", "b" * 99)]
    sequences, usable = encode_conversations(read_conversations(talks, "conversations"), tokenizer, 64, "training")
    assert usable.tolist() == [0, 3] and sequences["tokens"].lengths[3] == 64
    first, second = tokenizer.ids(["b <end symbol>", "d"])
    assert sequences["tokens"][0][sequences["in_reply"][0] == 1].tolist() == [
        *first,
        tokenizer.end,
        *second,
        tokenizer.end,
    ]
    for fault in "1 of 4 examples with no reply,", "1 of 4 examples with no reply within 64", "truncates 1 of 4":
        assert fault in messages.text


def test_it_learns_to_reply_and_to_stop_and_then_fine_tunes_and_resumes(tmp_path, lexax):
    sizes, rate = {"dim": 32, "heads": 2, "layers": 2, "context": 64}, {"optimizer.learning_rate": 0.01}
    model = train.fit("llama", TALKS, tmp_path / "run", valid=TALKS, steps=200, model=sizes, **SMALL, **rate)
    outputs = [each[0] for each in model.n_best(["cow", talk("dog", "woof", "owl"), " "], 1)]
    assert [(each.text, each.truncated) for each in outputs] == [("moo", False), ("hoot", False), ("", False)]
    scores = train.evaluate(tmp_path / "run", TALKS)
    assert scores["perplexity"] < 1.1 and (scores["examples"], scores["tokens"]) == (16, 64)
    assert train.evaluate(model, list(ANIMALS.items()))["rouge1"] > 99
    assert "Sample outputs" in train.report(tmp_path / "run").read_text()

    model.save(tmp_path / "hf")
    swapped, tuning = (
        [("dog", "meow"), ("cat", "woof")],
        {"init": tmp_path / "hf", "lora": 4, "steps": 40} | SMALL | rate,
    )
    tuned = train.fit("llama", swapped, **tuning)
    assert tuned.generate(["dog", "cat"]) == ["meow", "woof"] and tuned.tokenizer.settings == model.tokenizer.settings
    with pytest.raises(Interruption):
        train.fit("llama", swapped, tmp_path / "tuned", save_every=10, on_metrics=interrupt_at(20), **tuning)
    chex.assert_trees_all_equal(train.fit("llama", swapped, tmp_path / "tuned", **tuning).params, tuned.params)
    assert isinstance(tuned, zoo.Chats) and np.isfinite(train.evaluate(tuned, ["dog woof cat"] * 3)["loss"])
