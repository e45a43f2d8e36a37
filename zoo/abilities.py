"""What a loaded model can do. Commands, evaluation and reports ask for an ability, with `isinstance` or `require`.

These are protocols: a class has an ability if it has the members, whether or not it inherits them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, Self, TypedDict, Unpack, runtime_checkable

import numpy as np

from ..data.errors import UserError
from ..data.types import Json, Message, PathLike
from .configs.search import SearchOptions
from .formats.saved_run import SavedRun

type TextOrPair = str | Sequence[str]
type Keys = str | np.ndarray | Iterable[str | np.ndarray]
"""Words or vectors."""
type Neighbours = list[tuple[str, float]]
type Predictions = list[str] | list[list[str]] | list[float]
type Precision = Literal["float32", "bfloat16", "int8"]


class Pipeline:
    """The base of everything that `load` returns."""

    fields: Sequence[str] = ()
    """The columns that it was trained on."""
    revision: str | None = None
    """NAME@COMMIT, if it came from the Hugging Face Hub."""
    cross_validation: dict[str, Json] | None = None
    """Its settings' scores, if it came from `fit` with `folds`."""

    @classmethod
    def from_run(cls, run: SavedRun) -> Self:
        raise NotImplementedError

    def to_devices(self, precision: Precision, mesh: str | None) -> None:
        """The last step of `load`."""
        if mesh:
            raise UserError(f"--mesh is for networks, and this is a {type(self).__name__} model")
        if precision != "float32":
            self.set_precision(precision)

    def set_precision(self, precision: Precision) -> None:
        """Of its matrix products. Tables of vectors have none, and stay as they are."""
        if precision == "int8":
            raise UserError(f"int8 is for Transformers that generate text, and this is a {type(self).__name__} model")


class Output(NamedTuple):
    text: str
    score: float
    """The log-probability, with the penalties of beam search."""
    truncated: bool = False
    """Whether it reached the length limit before its end token."""


class MaskPrediction(NamedTuple):
    word: str
    probability: float


class Span(NamedTuple):
    text: str
    start: int
    end: int
    """In characters of the context."""
    score: float
    """The sum of the start and end logits."""


class Entity(TypedDict):
    start: int
    end: int
    """In characters, so that `text[start:end]` is the entity."""
    text: str
    label: str
    score: float
    """The mean probability of its words' tags."""


class Hit(TypedDict):
    id: str
    score: float
    text: str


class SearchSettings(NamedTuple):
    prompts: tuple[str, str] = "", ""
    """The texts that go before a query and before a document."""
    similarity: str = "cosine"


class Inspection(NamedTuple):
    """The result of `all_layers` for one text, with no batch axis."""

    tokens: list[str]
    states: np.ndarray
    weights: np.ndarray


@runtime_checkable
class Generates(Protocol):
    def generate(self, lines: Iterable[object], **search: Unpack[SearchOptions]) -> list[str]:
        """One output for each input, in order."""

    def n_best(
        self, lines: Iterable[object], n: int | None = None, *, first_line: int = 0, **search: Unpack[SearchOptions]
    ) -> list[list[Output]]:
        """The `n` best outputs for each input, with their scores."""

    def stream(self, line: object, *, first_line: int = 0, **search: Unpack[SearchOptions]) -> Iterator[str]:
        """The output for one input, in pieces as it is generated."""


class ChatSession(Protocol):
    messages: list[Message]

    def send(self, text: str) -> Iterator[str]:
        """The reply to a user's message, in pieces as it is generated. Both are added to `messages`."""


@runtime_checkable
class Chats(Protocol):
    def chat(self, system: str | None = None, **search: Unpack[SearchOptions]) -> ChatSession:
        """Start a conversation."""


@runtime_checkable
class Embeds(Protocol):
    def embed(self, lines: Iterable[str]) -> np.ndarray:
        """One vector for each input."""


@runtime_checkable
class Classifies(Protocol):
    labels: Sequence[str] | None
    """None if it predicts a number."""
    pairs: bool | None
    """Whether it takes pairs of texts, if that is known."""

    def classify(self, inputs: Iterable[TextOrPair]) -> Predictions:
        """Each input's label, its list of labels, or its number."""

    def probabilities(self, inputs: Iterable[TextOrPair]) -> np.ndarray:
        """A row for each input, in the order of `labels`."""


@runtime_checkable
class Tags(Protocol):
    def tag(self, texts: Iterable[str | Sequence[str]]) -> list[list[Entity]]:
        """The labelled spans of each text. A list of words stands for those words with a space between them."""


@runtime_checkable
class FillsMasks(Protocol):
    def fill(self, lines: Iterable[str]) -> list[list[str]]:
        """For each line, the best word for each of its masks."""

    def guesses(self, lines: Iterable[str], top: int = 5) -> list[list[list[MaskPrediction]]]:
        """For each line and each of its masks, the `top` most probable words."""


@runtime_checkable
class Answers(Protocol):
    def answer(self, inputs: Iterable[TextOrPair]) -> list[str]:
        """For each (question, context), the part of the context that answers it."""

    def spans(self, inputs: Iterable[TextOrPair]) -> list[Span]:
        """The answers with their places and scores."""


@runtime_checkable
class FindsNeighbours(Protocol):
    def most_similar(
        self, positive: Keys = (), negative: Keys = (), topn: int = 10, restrict_vocab: int | None = None
    ) -> Neighbours:
        """The nearest words or documents, with their cosines."""

    def nearest_to_lines(self, lines: Sequence[str], negative: Keys = (), topn: int = 10) -> list[Neighbours]:
        """The neighbours of each line."""


@runtime_checkable
class Inspects(Protocol):
    def inspect(self, text: TextOrPair) -> Inspection:
        """The tokens of a text, with every layer's states and attention weights."""


@runtime_checkable
class Saves(Protocol):
    def save(self, path: PathLike, format: str = ...) -> None:
        """Write it in a format that other tools read."""


def require[Ability](model: object, ability: type[Ability], name: str = "this") -> Ability:
    """`model`, if it has the ability. `name` says where it came from."""
    if not isinstance(model, ability):
        raise UserError(f"{name} holds a {type(model).__name__} model, which this command does not apply to")
    return model
