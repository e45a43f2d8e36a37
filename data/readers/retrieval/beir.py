"""Test sets for search in the layout of BEIR (Thakur et al. 2021): a corpus, queries, and judgements in qrels/."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...io.files import MAX_LINE, open_binary
from ...io.paths import as_path
from ...types import Source
from ..documents import read_documents
from ..sources import as_paths
from ..tabular.records import has_records
from ..tabular.rows import Rows
from ..tabular.schemas import JUDGEMENTS
from ..tabular.values import as_name, is_numeric


class Judged(NamedTuple):
    id: str
    query: str
    relevance: dict[str, float]
    """By the document's id. Only the relevant ones are listed."""


def is_beir(data: Source) -> bool:
    return all(_file(data, name) for name in ("corpus", "queries"))


def corpus_of(data: Source, fields: Sequence[str] = ()) -> tuple[Source, Sequence[str]]:
    """The documents of a BEIR folder, each with its title before it. Any other corpus stays as it is."""
    if not (is_beir(data) and (path := _file(data, "corpus"))):
        return data, fields
    with open_binary(path) as file:  # Opening it as a table would read all of it.
        titled = b'"title":' in file.readline(MAX_LINE)
    return path, fields or ("title+text" if titled else "text", "id")


def read_judged(data: Source, splits: Sequence[str], encoding: str = "utf-8") -> list[Judged]:
    """The queries that have a relevant document, in the first of `splits` that the folder has."""
    if not (path := next(filter(None, (_file(data, f"qrels/{split}", "tsv") for split in splits)), None)):
        raise UserError(f"{as_paths(data)[0]} has a corpus and queries, but no qrels/{splits[0]}.tsv")
    ids, texts = read_documents(_file(data, "queries") or (), encoding, ("text", "id"))
    queries, relevance = dict(zip(ids, texts, strict=True)), defaultdict[str, dict[str, float]](dict)
    bad, count = BadRows(path), 0
    for count, (where, row) in enumerate(Rows(JUDGEMENTS, encoding, ("1", "2", "3")).of_paths([path]), 1):
        query, document, score = (as_name(value, where).strip() for value in row)
        if query not in queries or not is_numeric(score):
            bad.add(f"{where}: expected the id of a query, that of a document, and a number", count)
        elif (gain := float(score.replace(",", "."))) > 0:
            relevance[query][document] = gain
    bad.finish(count)
    if not relevance:
        raise UserError(f"{path} judges no document to be relevant")
    return [Judged(name, queries[name], documents) for name, documents in relevance.items()]


def _file(data: Source, stem: str, suffix: str = "jsonl") -> str | None:
    if len(paths := as_paths(data)) != 1 or has_records(paths[0]) or not (folder := as_path(paths[0])).is_dir():
        return None
    names = (folder / f"{stem}.{suffix}{packed}" for packed in ("", ".gz", ".xz", ".bz2", ".zst"))
    return next((str(path) for path in names if path.exists()), None)
