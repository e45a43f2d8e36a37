"""Conversations as token ids in the cache, with a mark on each token of a reply."""

import json
import logging
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..io.cache import open_ragged, write_ragged
from ..io.text import Text
from ..ragged import Ragged
from ..tokenizers.llama import LlamaTokenizer
from ..types import Message

log = logging.getLogger("lexax")


class Conversations(NamedTuple):
    sequences: dict[str, Ragged]
    """`tokens`, and `in_reply`, which is 1 at the tokens that are scored."""
    usable: np.ndarray


def until_last_reply(messages: list[Message]) -> list[Message]:
    """Nothing after the last reply is scored. A blank reply, or one that answers nothing, does not count."""
    replies = [turn for turn, each in enumerate(messages) if turn and each["role"] == "assistant" and each["content"]]
    return messages[: max(replies, default=-1) + 1]


def encode_conversations(text: Text, tokenizer: LlamaTokenizer, length: int, purpose: str) -> Conversations:
    """A conversation over `length` tokens loses its end. It is left out if no token of a reply remains."""

    def build(folder: Path) -> None:
        whole_lengths = []
        with write_ragged(folder / "tokens") as add_tokens, write_ragged(folder / "in_reply") as add_marks:
            for lines in batched(text, 1024):
                conversations = [until_last_reply(json.loads(line)) for line in lines]
                found = iter(tokenizer.chat.scored(list(filter(None, conversations))))
                scored = [next(found) if each else ([], []) for each in conversations]
                whole_lengths += [len(ids) for ids, _ in scored]
                kept = [length * any(in_reply[1:length]) for _, in_reply in scored]
                add_tokens(Ragged.of([ids[:count] for (ids, _), count in zip(scored, kept, strict=True)]))
                add_marks(Ragged.of([marks[:count] for (_, marks), count in zip(scored, kept, strict=True)]))
        np.save(folder / "lengths.npy", whole_lengths)

    folder = text.cached(["conversations", text.digest, tokenizer.to_json(), tokenizer.settings, length], build)
    sequences, whole = (
        {name: open_ragged(folder / name) for name in ("tokens", "in_reply")},
        np.load(folder / "lengths.npy"),
    )
    usable, limit = sequences["tokens"].lengths > 0, f"{length:,} tokens (--length)"
    if not usable.any():
        raise UserError(f"{text.name}: no example has a reply" + f" within {limit}" * bool(whole.any()))
    faults = {
        "leaves out {} with no reply": whole == 0,
        f"leaves out {{}} with no reply within {limit}": (whole > 0) & ~usable,
        f"truncates {{}} to {limit}": (whole > length) & usable,
    }
    for fault, found in faults.items():
        if found.any():
            count = f"{found.sum():,} of {len(found):,} examples"
            log.warning(f"{text.name}: {purpose} {fault.format(count)}, the first being number {found.argmax() + 1}")
    return Conversations(sequences, np.flatnonzero(usable))
