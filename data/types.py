"""Types that the whole package shares."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:  # The aliases are lazy, and `lexax --help` must not wait for numpy.
    import numpy as np

type Json = Any
"""A parsed JSON value. Its shape is known only once it has been read."""
type PathLike = str | os.PathLike[str]
type Source = PathLike | Iterable[object]
"""What a user passes as `data`: paths, `tfds:NAME[:SPLIT]`, an iterable, a data frame or a `tf.data.Dataset`."""
type Arrays = dict[str, np.ndarray]
"""A batch on the host."""


class Message(TypedDict):
    """A turn of a conversation."""

    role: str
    content: str
