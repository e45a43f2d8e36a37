"""Text for language models and word vectors: lines, or whole documents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..io.folders import is_collection
from ..io.text import Text
from .documents import read_documents
from .sources import as_paths, read_corpus
from .tabular.records import has_records
from .tabular.tables import is_table
from .tokenized import open_tokenized


class RunningText(NamedTuple):
    text: Text
    documents: bool
    """Whether its items are whole documents, not lines."""


def read_running_text(data: Any, encoding: str = "utf-8", fields: Sequence[str] = ()) -> RunningText:
    """A corpus; or documents, if they come as tables, JSON lines, folders or archives."""
    if isinstance(data, RunningText):
        return data
    if tokenized := open_tokenized(data, "lines", "documents"):
        form, (text,) = tokenized
        return RunningText(text, documents=form == "documents")
    if any(not has_records(path) and (is_table(path) or is_collection(path)) for path in as_paths(data)):
        return RunningText(read_documents(data, encoding, fields, running=True).text, documents=True)
    return RunningText(read_corpus(data, encoding, fields), documents=False)
