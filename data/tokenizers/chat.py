"""Conversations as token ids, through a checkpoint's chat template."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
import tokenizers

from ..errors import UserError
from ..types import Json, Message

ROLES = "system", "user", "assistant"


type Conversation = Sequence[Message]


class Scored(NamedTuple):
    ids: list[int]
    in_reply: list[bool]
    """For each token, whether the assistant wrote it."""


def as_conversation(messages: object) -> list[Message]:
    """Check what a user gave as a conversation."""
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise UserError(f"a conversation is a list of messages, each with a role and a content, not {messages!r:.80}")
    for message in messages:
        if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
            raise UserError(f"a message has a role and a content and nothing else, but one is {message!r:.80}")
        if message["role"] not in ROLES:
            raise UserError(f"a message's role must be one of {', '.join(ROLES)}, not {message['role']!r:.40}")
        if not isinstance(message["content"], str):
            raise UserError(f"a message's content must be a string, not {message['content']!r:.80}")
    return [Message(role=message["role"], content=message["content"]) for message in messages]


class ChatTemplate:
    """Only the template can write a special token. The same characters in a message stay text.

    For that, the special tokens get secret names in a copy of the tokenizer, and the template's own are renamed.
    """

    def __init__(self, source: str, backend: tokenizers.Tokenizer, variables: Mapping[str, str]) -> None:
        """`variables` are the names of special tokens that the template may use, such as `eos_token`."""
        self._template, self._variables = _compile(source), variables
        specials = {number: token for number, token in backend.get_added_tokens_decoder().items() if token.special}
        secret = secrets.token_hex(8)
        self._names = {token.content: f"{secret}={number};" for number, token in specials.items()}
        self._disguises = {token.content: f"{secret}~{number};" for number, token in specials.items()}
        self._special = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)")
        self._disguised, self._spellings = re.compile(rf"{secret}~\d+;"), {b: a for a, b in self._disguises.items()}

        self._backend = tokenizers.Tokenizer.from_str(
            json.dumps(json.loads(backend.to_str()) | {"post_processor": None})
        )
        self._backend.encode_special_tokens = True  # It means that their usual names are plain text.
        self._backend.add_tokens(
            [
                tokenizers.AddedToken(
                    self._names[each.content], lstrip=each.lstrip, rstrip=each.rstrip, normalized=False
                )
                for each in specials.values()
            ]
        )
        self._ids = {
            self._backend.token_to_id(self._names[token.content]): number for number, token in specials.items()
        }

    def prompt(self, conversation: Conversation) -> list[int]:
        """The conversation, and then the start of the assistant's next turn."""
        return self._true_ids(self._backend.encode(self._render(conversation, True), add_special_tokens=False))

    def scored(self, conversations: Sequence[Conversation]) -> list[Scored]:
        """For training. A reply runs from the end of its prompt to its end token. Nothing follows the last."""
        texts, end, results = [self._render(each, False) for each in conversations], self.end_of_turn(), []
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        for conversation, text, encoding in zip(conversations, texts, encodings, strict=True):
            ids, offsets, last = self._true_ids(encoding), encoding.offsets, 0
            in_reply = [False] * len(ids)
            for turn in range(1, len(conversation)):
                if conversation[turn]["role"] != "assistant":
                    continue
                prompt = self._render(conversation[:turn], True)
                first = next((index for index in range(last, len(ids)) if offsets[index][1] > len(prompt)), len(ids))
                if not text.startswith(prompt) or end not in ids[first:]:
                    raise UserError(
                        "this chat template rewrites earlier turns, so its replies cannot be found to score"
                    )
                last = ids.index(end, first) + 1
                in_reply[first:last] = [True] * (last - first)
            results.append(Scored(ids[:last], in_reply[:last]))
        return results

    def end_of_turn(self) -> int:
        """The special token that follows a reply."""
        reply = secrets.token_hex(8)
        text = self._render([Message(role="user", content="Hello"), Message(role="assistant", content=reply)], False)
        after = self._backend.encode(text.partition(reply)[2], add_special_tokens=False).ids
        if not (ends := [self._ids[token] for token in after if token in self._ids]):
            raise UserError(
                "this chat template puts no special token after a reply, so a model could not learn to stop"
            )
        return ends[0]

    def _render(self, conversation: Conversation, asks_for_reply: bool) -> str:
        messages = [
            {**message, "content": self._special.sub(lambda found: self._disguises[found[0]], message["content"])}
            for message in conversation
        ]
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=asks_for_reply, tools=None, documents=None, **self._variables
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise UserError(f"the chat template failed on this conversation: {error}") from error
        text = self._special.sub(lambda found: self._names[found[0]], text)
        return self._disguised.sub(lambda found: self._spellings[found[0]], text)

    def _true_ids(self, encoding: tokenizers.Encoding) -> list[int]:
        return [self._ids.get(token, token) for token in encoding.ids]


class _GenerationBlocks(jinja2.ext.Extension):
    """Some templates mark replies with {% generation %}. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _compile(source: str) -> jinja2.Template:
    """A template comes from a stranger, so it runs in the sandbox. It gets the helpers that transformers gives it."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Json, ensure_ascii: bool = False, **options: Json) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationBlocks]
    )
    sandbox.filters["tojson"] = to_json
    sandbox.globals.update(raise_exception=refuse, strftime_now=lambda form: datetime.now().strftime(form))
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateError as error:
        raise UserError(f"the chat template is not valid Jinja: {error}") from error
