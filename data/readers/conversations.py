"""Conversations: lists of messages in a table or in memory, or sources with their targets as single exchanges."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import Literal

import numpy as np

from ..errors import UserError
from ..io.folders import inside, is_collection
from ..io.text import Text
from ..types import Message, Source
from .corpus import Corpus
from .pairs import read_examples
from .sources import as_paths, not_empty
from .tabular.base import Table
from .tabular.columns import ColumnFinder, SavedFields, recording_columns
from .tabular.records import has_records
from .tabular.rows import Rows, contents
from .tabular.schemas import CONVERSATIONS, PAIRS, SPEAKER, SPEECH, names_pairs
from .tabular.tables import in_memory, is_table
from .tabular.values import as_name, as_text
from .tokenized import is_tokenized

log = logging.getLogger("lexax")

type Kind = Literal["text", "pairs", "conversations"]

_ROLES = {"system": "system"} | dict.fromkeys(("user", "human", "prompter"), "user")
_ROLES |= dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant")
_NOT_TEXT = "tool", "function", "function_call", "observation", "ipython"


def kind_of(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> tuple[Kind, Source]:
    """What `data` holds, judged by its first table or item. An iterator comes back as a copy that is still unread."""
    if isinstance(data, Corpus):
        return "text", data
    first: object = None
    if paths := as_paths(data):
        if not has_records(path := paths[0]) and is_collection(path) and not is_tokenized(path):
            path = next((inside(path, name) for name in contents(path)[0]), path)
        first = Rows(PAIRS, encoding, fields).open(path) if is_table(path) else None
    else:
        data, peeked = tee(data) if isinstance(data, Iterator) else (data, data)
        first = found if isinstance(found := in_memory(peeked), Table) else next(iter(found), None)
    if not isinstance(first, Table):
        is_chat = isinstance(first, list | tuple) and any(isinstance(each, Mapping) for each in first)
        is_pair = isinstance(first, tuple) or (len(fields) > 1 and not isinstance(fields, SavedFields))
        return "conversations" if is_chat else "pairs" if is_pair else "text", data
    find, columns = ColumnFinder(first), [name for field in fields for name in field.split("+")]
    chats = [index for ((index,),) in CONVERSATIONS.readings(find)]
    if fields and (not isinstance(fields, SavedFields) or all(map(find.named, columns))):
        chosen = find.named(fields[0]) or [int(name) - 1 for name in fields if name.isdecimal()]
        return "pairs" if len(fields) > 1 else "conversations" if set(chosen) & set(chats) else "text", data
    return "conversations" if chats else "pairs" if names_pairs(find) else "text", data


@recording_columns()
def read_conversations(data: Source, kind: Kind, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Text:
    """Each line of the result is a conversation, in JSON."""
    paths = as_paths(data)
    text = Text(", ".join(paths) or "the data")
    conversations: Iterable[list[Message]]
    if kind == "pairs":
        conversations = (
            [Message(role="user", content=source.strip()), Message(role="assistant", content=target.strip())]
            for source, targets in read_examples(data, encoding, fields).items
            for target in targets
        )
    else:
        rows = Rows(CONVERSATIONS, encoding, fields).of_source(data, paths)
        guessed = set[str]()
        conversations = (_messages(item[0] if where else item, where or text.name, guessed) for where, item in rows)
    text.extend(json.dumps(each, ensure_ascii=False) for each in conversations)
    return not_empty(text)


def _messages(value: object, where: str, guessed: set[str]) -> list[Message]:
    """`guessed` holds the speakers whose roles have been reported."""
    if isinstance(value, Mapping) and all(isinstance(each, list) for each in value.values()):
        value = [dict(zip(value, turn, strict=True)) for turn in zip(*value.values(), strict=False)]
    turns = list(value) if isinstance(value, list | tuple | np.ndarray) else [None]
    speakers, texts = [], []
    for turn in turns:
        keys = [
            next((key for key in names if key in turn), None)
            for names in (SPEAKER, SPEECH)
            if isinstance(turn, Mapping)
        ]
        if not isinstance(turn, Mapping) or not all(keys):
            raise UserError(
                f"{where}: a conversation is a list of messages with a role and a content, not {value!r:.80}"
            )
        speakers.append(as_name(turn[keys[0]], where).strip().lower())
        if speakers[-1] in _NOT_TEXT or turn.get("tool_calls") or turn.get("function_call"):
            raise UserError(f"{where}: tool calls and their results are not supported")
        texts.append(as_text(turn[keys[1]], where).strip())

    roles, people = _ROLES, list(dict.fromkeys(name for name in speakers if name != "system"))
    if unknown := [name for name in people if name not in roles]:
        if len(unknown) < len(people) or len(people) > 2:
            raise UserError(f"{where}: the role of {unknown[-1]!r} is unclear; name each speaker user or assistant")
        roles = roles | dict(zip(people, ("user", "assistant"), strict=False))
        if not guessed:
            log.info(f"{where}: the speakers are {' and '.join(people)}. Taking whoever speaks first as the user")
        guessed.update(people)
    return [Message(role=roles[name], content=text) for name, text in zip(speakers, texts, strict=True)]
