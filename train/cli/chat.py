"""`lexax chat`: a conversation in the terminal."""

import contextlib
import sys
from collections.abc import Iterator

from ... import zoo
from ...data.errors import UserError
from .terminal import (
    DEFAULT_SEARCH,
    ESCAPES,
    Mesh,
    Model,
    Precision,
    SearchFlags,
    open_model,
    print_row,
    search_options,
)


def chat(
    model: Model,
    /,
    system: str | None = None,
    precision: Precision = "float32",
    mesh: Mesh = None,
    search: SearchFlags = DEFAULT_SEARCH,
) -> None:
    """Talk with a model. Each line is a message. Ctrl-C stops a reply, and Ctrl-D ends the conversation.

    Args:
        system: The system message. By default the chat template's own, if it has one.
    """
    from ...data.io.files import read_lines

    loaded = zoo.require(open_model(model, precision=precision, mesh=mesh), zoo.Chats, model)
    conversation, typed = loaded.chat(system, **search_options(search)), sys.stdin.isatty()
    for line in _typed_lines() if typed else (line for block in read_lines(None, "utf-8") for line in block):
        try:
            _show(conversation.send(line) if line.strip() else iter(()))
        except (KeyboardInterrupt, UserError) as error:
            if not typed:
                raise
            print(f"lexax: error: {error}" if isinstance(error, UserError) else " (stopped)", file=sys.stderr)


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  With it, `input` has line editing and history.

    print("Ctrl-C stops a reply. Ctrl-D ends the conversation.", file=sys.stderr)
    while True:
        try:
            line = input("> " if sys.stdout.isatty() else "")
            line.encode()
        except EOFError:
            print(file=sys.stderr)
            return
        except UnicodeError:
            print("lexax: error: that line is not UTF-8", file=sys.stderr)
        else:
            yield line


def _show(pieces: Iterator[str]) -> None:
    """A pipe gets one line for each message. A terminal gets the reply as it comes, with its line breaks."""
    if not sys.stdout.isatty():
        print_row("".join(pieces))
        return
    for piece in pieces:
        print(piece.translate(ESCAPES | {ord("\n"): "\n", ord("\t"): "\t"}), end="", flush=True)
    print()
