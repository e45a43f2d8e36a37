"""BLEU and chrF from sacreBLEU, and ROUGE from rouge-score. Both are imported on first use, to start faster."""

import functools
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import regex

from ...data.readers.prose import first_sentence
from ...data.scripts import UNSPACED, split_unspaced
from ...data.types import Json

References = Sequence[Sequence[str]]
"""One or more untokenized references for each output."""

_LENGTH_GROUPS, _SMALLEST_GROUP = 6, 20
_ROUGES = "rouge1", "rouge2", "rougeL"


def bleu_tokenizer_for(references: References) -> str:
    """13a would take a whole sentence for one word in a script that has no spaces."""
    sample = "".join(each for several in references[:: len(references) // 1000 + 1] for each in several)
    letters, unspaced, han = (len(regex.findall(f"[{kind}]", sample)) for kind in (r"\p{L}", UNSPACED, r"\p{Han}"))
    return "13a" if unspaced <= letters / 4 else "zh" if han > 0.95 * unspaced else "char"


def overlap_scores(
    outputs: Sequence[str], references: References, lowercase: bool = False, tokenize: str | None = None
) -> dict[str, Json]:
    """BLEU with its parts, and chrF. `precisions` are for 1- to 4-grams, in percent and unsmoothed."""
    import sacrebleu

    tokenize = tokenize or bleu_tokenizer_for(references)
    bleu, streams = sacrebleu.BLEU(lowercase, force=True, tokenize=tokenize), _streams(references)
    score = bleu.corpus_score(outputs, streams)
    return {
        "bleu": score.score,
        "precisions": [100 * found / max(total, 1) for found, total in zip(score.counts, score.totals, strict=True)],
        "brevity_penalty": score.bp,
        "chrf": sacrebleu.CHRF(lowercase=lowercase).corpus_score(outputs, streams).score,
        "signature": str(bleu.get_signature()),
    }


def bleu_by_length(
    sources: Sequence[str], outputs: Sequence[str], references: References, lowercase: bool, tokenize: str
) -> list[tuple[float, float]]:
    """The mean source length in words and the BLEU of each of a few groups of about equal size, shortest first."""
    import sacrebleu

    bleu = sacrebleu.BLEU(lowercase, force=True, tokenize=tokenize)
    lengths = np.array([len(source.split()) for source in sources])
    count = max(1, min(_LENGTH_GROUPS, len(sources) // _SMALLEST_GROUP))
    group = np.searchsorted(np.quantile(lengths, np.arange(1, count) / count), lengths)
    return [
        (
            float(lengths[chosen].mean()),
            bleu.corpus_score([outputs[i] for i in chosen], _streams([references[i] for i in chosen])).score,
        )
        for chosen in (np.flatnonzero(group == number).tolist() for number in np.unique(group))
    ]


def rouge_scores(outputs: Sequence[str], references: References) -> dict[str, float]:
    """Mean F1 in percent, each against the output's best reference, ignoring case and with English words stemmed."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(_ROUGES, tokenizer=_UnicodeTokenizer())
    scores = [scorer.score_multi(several, output) for output, several in zip(outputs, references, strict=True)]
    return {name: 100 * float(np.mean([score[name].fmeasure for score in scores])) for name in _ROUGES}


def baseline_scores(
    sources: Sequence[str], references: References, lowercase: bool, tokenize: str | None = None, rouge: bool = True
) -> dict[str, float]:
    """The scores of copying each source's first sentence. A model that does not beat them has learned little."""
    copies = list(map(first_sentence, sources))
    overlap = overlap_scores(copies, references, lowercase, tokenize)
    return {name: overlap[name] for name in ("bleu", "chrf")} | (rouge_scores(copies, references) if rouge else {})


def with_baseline(scores: dict[str, Json], baseline: dict[str, float]) -> dict[str, Json]:
    """Each of the baseline's scores comes right after the model's."""
    both: dict[str, Json] = {}
    for name, score in scores.items():
        both |= {name: score} | ({f"{name}_first_sentence": baseline[name]} if name in baseline else {})
    return both


class _UnicodeTokenizer:
    """rouge-score's own tokenizer drops every letter outside ASCII."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = functools.cache(PorterStemmer().stem)

    def tokenize(self, text: str) -> list[str]:
        words = [piece for word in regex.findall(r"[\p{L}\p{M}\p{N}]+", text.lower()) for piece in split_unspaced(word)]
        return [self._stem(word) if len(word) > 3 and word.isascii() else word for word in words]


def _streams(references: References) -> list[Sequence[str]]:
    """sacreBLEU takes all first references, then all second ones, with None where an output has fewer."""
    return list(zip_longest(*([each for each in several if each.strip()] or [""] for several in references)))
