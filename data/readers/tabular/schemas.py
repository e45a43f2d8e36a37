"""The columns that each kind of input needs: their usual names, and how to find them under other names."""

from collections.abc import Callable
from itertools import permutations, product

from .columns import ColumnFinder, Reading, Schema

type Readings = Callable[[ColumnFinder], list[Reading]]
type Given = Callable[[Reading], Reading | None]

TEXT = "text", "document", "content", "body", "review", "sentence", "abstract", "article"
_SHORT_TEXT = "description", "message", "comment", "tweet", "comment text", "review text", "tweet text", "utterance"
_ID = "id", "doc id", "document id"
_LABEL = (
    *("label", "labels", "class", "category", "sentiment", "target", "score", "gold label", "label-coarse", "quality"),
    *("is duplicate", "stance", "intent", "polarity", "rating", "stars", "relatedness score", "entailment judgment"),
)
_FIRST = "sentence1", "#1 string", "question1", "premise", "sentence A", "text1", "text A", "question", "claim"
_SECOND = "sentence2", "#2 string", "question2", "hypothesis", "sentence B", "text2", "text B"
_CONTEXT = "context", "passage", "paragraph", "evidence"
_SOURCE = "source", "src", "input", "article", "document", "dialogue", "prompt", "question", "text"
_TARGET = "target", "tgt", "output", "summary", "highlights", "response", "reply", "completion", "answer", "answers"
_CHAT = "messages", "conversations", "conversation", "chat"
SPEAKER = "role", "from", "agent", "speaker"
SPEECH = "content", "value", "message", "text"
"""The keys of a conversation's messages."""
_IMAGE = "image", "file name", "image name", "image path", "file", "path", "photo", "img"
_CAPTION = "caption", "captions", "text", "comment", "description", "sentence"
_TOKENS = "tokens", "words", "token", "word"
_TAGS = "ner tags", "ner", "ner tag", "tags", "tag", "labels", "label", "word labels"
_SPANS = "spans", "entities", "annotations"
_SENTENCE = "sentence", "sentence id", "sent id", "sentence idx"
_ANCHOR = "anchor", "query", "question"
_POSITIVE = "positive", "pos", *_CONTEXT, "document", "answer", "response"
_NEGATIVE = "negative", "neg", "hard negative", "negatives"
_RATED = (
    ("sentence1", "sentence A", "word1", "text1"),
    ("sentence2", "sentence B", "word2", "text2"),
    ("score", "relatedness score", "similarity", "rating", "SimLex999", "Human (mean)"),
)
# Sets whose task needs more columns than a pair has: MultiRC, WinoGrande and COPA.
_LAYOUTS = "question+answer paragraph", "sentence option1+option2", "premise+question choice1+choice2"


def _layout(find: ColumnFinder, layout: str) -> Reading | None:
    groups = [[find.named(name) for name in group.split("+")] for group in layout.split()]
    return [[found[0] for found in group] for group in groups] if all(map(all, groups)) else None


def _one_text(find: ColumnFinder, *taken: int, strict: bool = False) -> list[Reading]:
    """With `strict`, a column named `text` does not win over other likely names."""
    if named := (find.named if strict else find.candidates)(*TEXT):
        return [[[index]] for index in named]
    if in_two_parts := _layout(find, "title+description"):  # As AG News has it.
        return [in_two_parts]
    others = find.others(*taken)
    found = (
        find.named(*_SHORT_TEXT)
        or find.texts(*taken)
        or (others if len(others) == 1 and not find.is_numeric(others[0]) else [])
    )
    return [[[index]] for index in found] + ([[found]] if len(found) > 1 else [])


def _corpus(find: ColumnFinder) -> list[Reading]:
    return _one_text(find, strict=True)


def _documents(find: ColumnFinder) -> list[Reading]:
    ids = find.named(*_ID)
    texts = _one_text(find, *ids, strict=True)
    return [[*text, [name]] for text, name in product(texts, ids)] or texts


def _inputs(find: ColumnFinder, *taken: int) -> list[Reading]:
    """The one text or two that a label is for."""
    if layout := next(filter(None, (_layout(find, layout) for layout in _LAYOUTS)), None):
        return [layout]
    firsts, contexts, seconds = (find.named(*names) for names in (_FIRST, _CONTEXT, _SECOND))
    texts = [] if firsts and seconds else find.candidates(*TEXT) or find.named(*_SHORT_TEXT)
    if not firsts + contexts + seconds:
        return _one_text(find, *taken)
    choices = product(*filter(None, (firsts, contexts, seconds, texts)))
    return [[list(parts[:-1]), [parts[-1]]] if len(parts) > 1 else [[parts[0]]] for parts in choices]


def _labelled(find: ColumnFinder) -> list[Reading]:
    # In a set of stances, the target is the topic. In BoolQ, the answer is the label.
    labels = find.named("label") or find.named("stance") or find.named("gold label") or find.named(*_LABEL)
    if not labels:
        labels = [index for index in find.named("answer") if find.words(index) < 2]
    if labels:
        return [[*texts, [label]] for label in labels for texts in _inputs(find, *labels)]
    if not find.table.header and len(texts := find.texts()) > 1:
        # A label before its texts is a title and a body, as in AG News. After two, it is for a pair, as in STS-B.
        pair, whole = [[index] for index in texts], [texts]
        return [[*(pair if len(texts) == 2 and label > texts[0] else whole), [label]] for label in find.values()]
    readings = _inputs(find)
    found: list[Reading] = []
    for inputs in readings:
        labels = find.values(*(index for group in inputs for index in group))
        flags = [label for label in labels if {str(row[label]) for row in find.table.sample} <= {"0", "1"}]
        # Several columns of 0 and 1 may be one for each label.
        found += [[*inputs, flags]] * (len(flags) > 1) + [[*inputs, [label]] for label in labels]
    return found


def _tagged(find: ColumnFinder) -> list[Reading]:
    if (words := find.named(*_TOKENS)) and (tags := find.named(*_TAGS[:3]) or find.named(*_TAGS)):
        # With a row for each word, a column says which sentence it is in.
        rows_are_words = find.words(words[0]) < 1.5 and isinstance(find.table.sample[0][words[0]], str)
        sentences = [[index] for index in find.named(*_SENTENCE)[:1] if rows_are_words]
        return [[[word], [tag], *sentences] for word, tag in product(words, tags)]
    return [[*text, [spans]] for spans in find.named(*_SPANS, *_TAGS) for text in _one_text(find, spans)]


def _matching(find: ColumnFinder) -> list[Reading]:
    """Texts that belong together, by their usual names; or else what a classifier would read; or else any texts."""
    if (anchors := find.named(*_ANCHOR)) and (positives := find.named(*_POSITIVE)):
        negatives = [[index] for index in find.named(*_NEGATIVE)[:1]]
        if negatives or not find.named(*_LABEL):
            return [[[anchor], [positive], *negatives] for anchor, positive in product(anchors, positives[:1])]
    if find.named(*_LABEL) or len(texts := find.texts()) not in (2, 3):
        return _rated(find) if find.named(*_RATED[2]) and _rated(find) else _labelled(find)
    return (not find.table.header and _labelled(find)) or [[[index] for index in texts]]


def _sources(find: ColumnFinder) -> list[Reading]:
    """An instruction comes before its input, and a context after its question."""
    before, after, sources = find.named("instruction"), find.named(*_CONTEXT), find.candidates(*_SOURCE)
    found = [[before + [source] + after] for source in sources]  # noqa: RUF005
    return found or ([[before + after]] if before + after else [])


def _pairs(find: ColumnFinder) -> list[Reading]:
    if (named := [find.named(name) for name in find.table.suggested]) and all(named) and not find.named(*_CONTEXT):
        return [named]
    sources, targets = _sources(find), find.candidates(*_TARGET)
    if sources or targets:
        taken = [*targets, *(index for (group,) in sources for index in group)]
        sources, targets = sources or [[[i]] for i in find.texts(*taken)], targets or find.texts(*taken)
        return [[*source, [target]] for source, target in product(sources, targets)]
    texts = (
        find.texts()
        if len(find.texts()) > 1
        else [i for i in sorted(find.texts() + find.values()) if not find.is_numeric(i)]
    )
    if len(texts) == 2 and find.table.ordered:
        return [[[texts[0]], [texts[1]]]]
    return [[[source], [target]] for source, target in permutations(texts[:3], 2)]


def names_pairs(find: ColumnFinder) -> bool:
    """Whether columns are named as a source and its target. Beside `text` alone, a `summary` may be metadata."""
    sources = {index for (group,) in _sources(find) for index in group} - set(find.named(*TEXT))
    return bool(sources and find.named(*_TARGET))


def _conversations(find: ColumnFinder) -> list[Reading]:
    """A column of lists of messages. If there are several, a usual name decides."""
    found = [
        index
        for index, name in enumerate(find.table.columns)
        if all(find.named(*(f"{name}/{key}" for key in keys)) for keys in (SPEAKER, SPEECH))
    ]
    return [[[index]] for index in [index for index in find.named(*_CHAT) if index in found] or found]


def _rated(find: ColumnFinder) -> list[Reading]:
    firsts, seconds, ratings = (find.named(*names) for names in _RATED)
    # The `label` of a table is more often a class beside the rating.
    ratings = ratings or [index for index in find.named("label") if find.is_numeric(index)]
    if firsts and seconds and ratings:
        return [[[index] for index in each] for each in product(firsts, seconds, ratings)]
    words = [index for index in find.others() if not find.is_numeric(index)]
    if len(texts := words if len(words) == 2 else find.texts()) != 2:
        return []
    numbers = [index for index in find.others() if find.is_numeric(index)]
    fractions = [index for index in numbers if any("." in str(row[index]) for row in find.table.sample)]
    return [[[texts[0]], [texts[1]], [rating]] for rating in fractions or numbers]


def _questions(find: ColumnFinder) -> list[Reading]:
    answers = find.named("answers/text") or find.named("answer", "answer text", "answers")
    starts = find.named("answers/answer start", "answer start")
    choices = product(find.named("question"), find.named(*_CONTEXT), answers, *([starts] if starts else []))
    return [[[index] for index in each] for each in choices]


def _captions(find: ColumnFinder) -> list[Reading]:
    images, captions = (find.named(names[0]) or find.named(*names) for names in (_IMAGE, _CAPTION))
    if not images and len(find.others()) == 2:
        images = find.others(*(captions or find.texts()))
    return [[[image], [caption]] for image in images for caption in captions or find.texts(image)]


def _queries(find: ColumnFinder) -> list[Reading]:
    return _sources(find) or [[[index]] for index in find.named(*_IMAGE)] or _one_text(find)


def _two_texts(find: ColumnFinder) -> list[Reading]:
    named = [reading for reading in _inputs(find) if len(reading) == 2]
    texts = find.others() if len(find.others()) == 2 else find.texts()
    return named or ([[[texts[0]], [texts[1]]]] if len(texts) == 2 else [])


def _texts_or_pairs(find: ColumnFinder) -> list[Reading]:
    return _inputs(find) if find.table.header else _two_texts(find) or _one_text(find)


def _joined(groups: Reading) -> Reading:
    return [[index for group in groups for index in group]]


def _schema(usage: str, readings: Readings, *names: tuple[str, ...], given: Given | None = None) -> Schema:
    """In `usage`, each role is a word, and one in brackets is optional."""
    parts = usage.split()
    required = [part for part in parts if not part.startswith("[")]

    def roles(count: int) -> list[str]:
        return [part.strip("[].").lower() for part in (parts if count == len(parts) else required)]

    def as_given(groups: Reading) -> Reading | None:
        return groups if len(required) <= len(groups) <= len(parts) else None

    return Schema(usage, readings, given or as_given, roles, names)


_ANY_TEXT = *TEXT, *_SHORT_TEXT
_ANY_INPUT = *_ANY_TEXT, *_FIRST, *_SECOND, *_CONTEXT, *_SOURCE, "instruction", "title"

CORPUS = _schema("TEXT...", _corpus, _ANY_TEXT, given=_joined)
DOCUMENTS = _schema("TEXT [ID]", _documents, _ANY_TEXT)
LABELLED = _schema("TEXT [SECOND] LABEL", _labelled, _ANY_INPUT, (*_LABEL, "answer"))
PAIRS = _schema(
    "SOURCE... TARGET",
    _pairs,
    _ANY_INPUT,
    _TARGET,
    given=lambda groups: [*_joined(groups[:-1]), groups[-1]] if len(groups) > 1 else None,
)
CONVERSATIONS = _schema("MESSAGES", _conversations, _CHAT)
RATED = _schema("FIRST SECOND RATING", _rated, *_RATED[:2])
QUESTIONS = _schema("QUESTION CONTEXT ANSWER [START]", _questions, ("question",), _CONTEXT)
CAPTIONS = _schema("IMAGE CAPTION", _captions, _IMAGE, _CAPTION)
TAGGED = _schema("TEXT TAGS [SENTENCE]", _tagged, (*_TOKENS, *_ANY_TEXT), (*_TAGS, *_SPANS))
MATCHING = _schema("FIRST SECOND [THIRD]", _matching, (*_ANY_INPUT, *_ANCHOR), (*_LABEL, *_POSITIVE, *_SECOND))
JUDGEMENTS = _schema("QUERY DOCUMENT SCORE", lambda _: [], ("query id",), ("corpus id",))
# Inputs for a trained model.
ONE_TEXT = _schema("TEXT...", _one_text, _ANY_TEXT, given=_joined)
SEARCHES = _schema(
    "QUERY...",
    lambda find: [[[index]] for index in find.named(*_ANCHOR)] or _one_text(find),
    (*_ANCHOR, *_ANY_TEXT),
    given=_joined,
)
QUERIES = _schema("SOURCE...", _queries, (*_ANY_INPUT, *_IMAGE), given=_joined)
TWO_TEXTS = _schema("FIRST SECOND", _two_texts, _ANY_INPUT)
TEXTS_OR_PAIRS = _schema("TEXT [SECOND]", _texts_or_pairs, _ANY_INPUT)
