"""What each parameter does, told from its path. Sharding, Muon, adapters and int8 all ask here.

A new layer gets the right treatment by naming its parameters as `_RULES` has them.
"""

import re
from collections.abc import Callable
from enum import Enum, auto

import jax
from jaxtyping import Array, PyTree

from ..kernels.int8 import is_int8


class Role(Enum):
    QUERY = auto()
    KEY = auto()
    VALUE = auto()
    ATTENTION_OUTPUT = auto()
    FEED_FORWARD_INPUT = auto()
    FEED_FORWARD_OUTPUT = auto()
    OTHER_MATRIX = auto()
    """Any other dense, recurrent or convolution kernel."""
    WIDE_BIAS = auto()
    """The bias, or the adapter's second factor, of a query, a key, a value or a feed-forward input."""
    TOKEN_EMBEDDING = auto()
    """A table with a row for each token. It may also be the output layer."""
    STATIC_EMBEDDING = auto()
    """A token table that never trains."""
    POSITION_EMBEDDING = auto()
    RELATIVE_BIAS = auto()
    """T5's table of attention biases by distance."""
    OTHER = auto()
    """Norms, other biases and small tables."""


# The first pattern that matches the end of a path decides.
_RULES = {
    r"query/kernel": Role.QUERY,
    r"key/kernel": Role.KEY,
    r"value/kernel": Role.VALUE,
    r"output/kernel": Role.ATTENTION_OUTPUT,
    r"(expand|gate)/kernel": Role.FEED_FORWARD_INPUT,
    r"contract/kernel": Role.FEED_FORWARD_OUTPUT,
    r"kernel": Role.OTHER_MATRIX,
    r"(query|key|value|expand|gate)/(bias|up)": Role.WIDE_BIAS,
    r"position_embedding": Role.POSITION_EMBEDDING,
    r"bucket_biases": Role.RELATIVE_BIAS,
    r"static_embedding": Role.STATIC_EMBEDDING,
    r"embedding": Role.TOKEN_EMBEDDING,
}
MATRICES = {role for pattern, role in _RULES.items() if pattern.endswith("kernel")}
LAYER_MATRICES = MATRICES - {Role.OTHER_MATRIX}
"""Those of a Transformer layer."""
TASK_HEADS = "pooler", "classifier", "next_sentence", "spans"
"""Top-level names of the layers that belong to a task. They train beside adapters."""
MASKED_LM_HEAD = "words_transform", "words_norm", "words_bias"


def role_of(path: str) -> Role:
    """`path` is like `layers_0/self_attention/query/kernel`, and may have a prefix."""
    return next((role for pattern, role in _RULES.items() if re.search(f"{pattern}$", path)), Role.OTHER)


def map_with_roles[Result](function: Callable[[Role, Array], Result], tree: PyTree) -> PyTree:
    """`jax.tree.map`, for parameters or for an optimizer's state, whose paths end in theirs. int8 is one leaf."""
    return jax.tree.map_with_path(
        lambda path, leaf: function(role_of(jax.tree_util.keystr(path, simple=True, separator="/")), leaf),
        tree,
        is_leaf=is_int8,
    )
