"""Text for language models and word vectors: lines, or whole documents."""

from collections.abc import Sequence
from typing import NamedTuple

from ..io.folders import is_collection
from ..io.text import Text
from ..types import Source
from .documents import read_documents
from .sources import as_paths, read_corpus
from .tabular.records import has_records
from .tabular.tables import is_table
from .tokenized import open_tokenized


class Corpus(NamedTuple):
    text: Text
    documents: bool
    """Whether its items are whole documents, not lines."""


def read_lines_or_documents(data: Source, encoding: str = "utf-8", fields: Sequence[str] = ()) -> Corpus:
    """Read tables, JSON lines, folders and archives as documents, and anything else as lines."""
    if isinstance(data, Corpus):
        return data
    if tokenized := open_tokenized(data, "lines", "documents"):
        form, (text,) = tokenized
        return Corpus(text, documents=form == "documents")
    if any(not has_records(path) and (is_table(path) or is_collection(path)) for path in as_paths(data)):
        return Corpus(read_documents(data, encoding, fields, as_corpus=True).text, documents=True)
    return Corpus(read_corpus(data, encoding, fields), documents=False)
