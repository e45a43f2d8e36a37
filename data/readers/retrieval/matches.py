"""What an embedder learns from: texts that belong together, pairs with ratings, or texts with labels."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from ...errors import UserError
from ...io.bad_rows import BadRows
from ...types import Source
from ..documents import read_documents
from ..labelled import Labelled, read_labelled
from ..sources import as_paths
from ..tabular.columns import recording_columns
from ..tabular.rows import Rows
from ..tabular.schemas import MATCHING
from ..tabular.tables import is_table
from ..tabular.values import as_list, as_name, as_text, is_numeric, mean_words
from .beir import corpus_of, is_beir, read_judged

log = logging.getLogger("lexax")

type Kind = Literal["pairs", "ratings", "labels"]

_INFERENCE = {"entailment", "neutral", "contradiction", "not_entailment"}


class Matches(NamedTuple):
    kind: Kind
    texts: list[tuple[str, ...]]
    """For `pairs`: an anchor, its positive, and perhaps a negative. For `ratings` two texts, and for `labels` one."""
    values: Sequence[str] | Sequence[float] = ()
    """Each example's rating or label."""


@recording_columns()
def read_matches(
    data: Source, kind: Kind | None, encoding: str = "utf-8", fields: Sequence[str] = (), split: str = "train"
) -> Matches:
    """If `kind` is None, it is told from the data. `split` is the one to take from a BEIR folder."""
    name = ", ".join(as_paths(data)) or "the data"
    if is_beir(data):
        return _from_beir(data, split, encoding)
    if kind == "labels" or (kind is None and not fields and not all(map(is_table, as_paths(data)))):
        return _of_labelled(read_labelled(data, encoding, fields))
    rows = _rows(data, name, encoding, fields)
    last = [row[-1] for _, row in rows]
    if len(rows[0][1]) == 2:
        kind = kind or _pairs_or_labels(last, name)
    elif set(map(str.lower, last)) - {"-"} <= _INFERENCE:
        if kind == "ratings":
            raise UserError(f"{name}: --learn ratings needs numbers, and its pairs have labels such as {last[0]!r}")
        return _triples((row for _, row in rows), name)
    else:
        kind = kind or ("ratings" if sum(map(is_numeric, last)) > len(last) / 2 else "pairs")
        if kind == "pairs" and len(set(last)) < min(len(last) / 4, 20) and mean_words(last) < 3:
            raise UserError(f"{name}: its pairs have labels such as {last[0]!r}. Give them a rating, such as 0 or 1")
    if kind == "ratings" and len(rows[0][1]) < 3:
        raise UserError(f"{name}: --learn ratings needs two texts and a number in each row")
    examples, bad = [], BadRows(name)
    for where, row in rows:
        if not all(row[:2]) or (kind == "ratings" and not is_numeric(row[2])):
            bad.add(f"{where}: a text is blank" if not all(row[:2]) else f"{where}: {row[2][:40]!r} is not a number")
        else:
            examples.append(row)
    bad.finish(len(rows))
    if kind == "pairs":
        return Matches(kind, [tuple(filter(None, row)) for row in examples])
    if kind == "labels":
        return _of_labelled(read_labelled(examples))
    ratings = [float(row[2].replace(",", ".")) for row in examples]
    if len(set(ratings)) < 2:
        raise UserError(f"{name}: every rating is {ratings[0]}. To learn from the pairs alone, name them with --fields")
    return Matches(kind, [row[:2] for row in examples], ratings)


def _rows(data: Source, name: str, encoding: str, fields: Sequence[str]) -> list[tuple[str, tuple[str, ...]]]:
    rows, lists = list[tuple[str, tuple[str, ...]]](), 0
    for number, (where, row) in enumerate(Rows(MATCHING, encoding, fields).of_source(data, as_paths(data)), 1):
        where = where or f"the data, item {number}"
        if not isinstance(row, list | tuple) or len(row) not in (2, 3) or (rows and len(row) != len(rows[0][1])):
            raise UserError(f"{where}: every item must have two parts, or every item three, but one is {row!r:.80}")
        # An anchor may have a list of positives, and one of negatives.
        positives, negatives = as_list(row[1]), (as_list(row[2]) or [""]) if len(row) > 2 else []
        lists += len(negatives) > len(positives)
        for place, positive in enumerate(positives):
            others = [positive, *([negatives[place % len(negatives)]] if negatives else [])]
            rows.append((where, (as_text(row[0], where).strip(), *(as_name(each, where).strip() for each in others))))
    if lists:
        log.info(f"{name}: taking one negative for each positive. {lists:,} rows have more")
    if not rows:
        raise UserError(f"{name} is empty")
    return rows


def _pairs_or_labels(seconds: list[str], name: str) -> Kind:
    """Labels are short, and they repeat."""
    repeats, short = len(set(seconds)) <= len(seconds) / 2, mean_words(seconds[:1000]) <= 4
    if short and (repeats or all(map(is_numeric, seconds))):
        return "labels"
    if mean_words(seconds[:1000]) < 2 and not any(re.search(r"[.!?]$", each) for each in seconds):
        raise UserError(f"{name}: {seconds[0]!r} could be a label or a text. Add --learn labels or --learn pairs")
    return "pairs"


def _of_labelled(labelled: Labelled) -> Matches:
    if len(labelled.parts) > 1:
        raise UserError(f"{labelled.name} holds pairs, and --learn labels takes single texts; name one with --fields")
    if not 1 < len(set(labelled.labels)) < len(labelled.labels):
        raise UserError(f"{labelled.name} needs at least two labels, and two texts that share one")
    return Matches("labels", [(text.strip(),) for text in labelled.parts[0]], labelled.labels)


def _triples(rows: Iterable[tuple[str, ...]], name: str) -> Matches:
    """From inference pairs (Gao et al. 2021): a premise, what it entails, and what contradicts it."""
    hypotheses = defaultdict[tuple[str, str], list[str]](list)
    for premise, hypothesis, label in rows:
        hypotheses[premise, label.lower()].append(hypothesis)
    texts = [
        (premise, positive, *hypotheses.get((premise, "contradiction"), [])[:1])
        for (premise, label), found in hypotheses.items()
        for positive in found
        if label == "entailment" and premise and positive
    ]
    if not texts:
        raise UserError(f"{name} has no pair with the label entailment")
    log.info(
        f"{name}: taking its {len(texts):,} entailments as matches, and the same premises' contradictions as negatives"
    )
    return Matches("pairs", texts)


def _from_beir(data: Source, split: str, encoding: str) -> Matches:
    corpus, fields = corpus_of(data)
    judged, (ids, texts) = read_judged(data, [split], encoding), read_documents(corpus, encoding, fields)
    wanted = {name for each in judged for name in each.relevance}
    documents = {name: text.strip() for name, text in zip(ids, texts, strict=True) if name in wanted}
    if not documents:
        raise UserError(f"{corpus} has none of the documents that qrels/{split}.tsv names")
    if lacking := wanted - documents.keys():
        log.warning(f"{corpus} lacks {len(lacking):,} documents that are judged, such as {min(lacking)!r}")
    return Matches(
        "pairs", [(each.query, documents[name]) for each in judged for name in each.relevance if name in documents]
    )
