"""The type that `zoo.load` and `train.fit` are declared to return. It exists for editors and type checkers only."""

from ..abilities import Answers, Chats, Classifies, FillsMasks, Generates, Inspects, Tags
from ..vectors.documents import DocumentVectors
from .encoders.encoder import Encoder
from .generation.translator import Translator
from .image_encoder import ImageEncoder
from .phrase_classifier import PhraseClassifier


class AnyPipeline(  # type: ignore[misc]
    DocumentVectors,
    Translator,
    PhraseClassifier,
    Encoder,
    ImageEncoder,
    Generates,
    Chats,
    Classifies,
    FillsMasks,
    Answers,
    Inspects,
    Tags,
):
    """Which model a path holds is known only at run time, so this has the methods of all of them.

    Narrow it with `isinstance`, against a class such as `zoo.Translator` or an ability such as `zoo.Generates`.
    """
