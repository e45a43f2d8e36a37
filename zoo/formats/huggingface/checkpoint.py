"""Opening a checkpoint by its name or its folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import tokenizers
from flax.traverse_util import unflatten_dict
from jaxtyping import PyTree

from ....data.errors import UserError
from ....data.types import Json
from ...configs.checks import SettingError
from ..run_folder import read_json
from . import families, files  # noqa: F401  Importing the families registers them.
from .family import FAMILIES, CheckpointFamily
from .sentence_transformers import Pooling, read_pooling
from .tokenizer import read_tokenizer

type SizeCheck = Callable[[nn.Module, PyTree], None]
"""Takes a module and its abstract parameters, and refuses a model that is too large."""


class Checkpoint(NamedTuple):
    folder: Path
    settings: Json
    """Its config.json."""
    family: CheckpointFamily
    module: nn.Module
    params: PyTree
    """Mapped from the files, in the type that they have there."""
    pooling: Pooling | None
    revision: str | None
    """NAME@COMMIT, if it came from the hub."""

    def tokenizer(self, is_decoder: bool = False) -> tokenizers.Tokenizer:
        backend = read_tokenizer(self.folder, self.family.model_type, is_decoder)
        if (size := backend.get_vocab_size()) > self.module.vocab_size:
            raise UserError(f"its tokenizer has {size} tokens, and the model {self.module.vocab_size}")
        return backend


@contextmanager
def open_checkpoint(name: str, check_size: SizeCheck | None = None) -> Iterator[Checkpoint]:
    """An error within the block is reported as a fault of this checkpoint."""
    local = Path(name).is_dir()
    # The settings come first, so that nothing large is downloaded for a model that would be refused.
    folder = Path(name) if local else files.download(name, files.SETTINGS)
    revision = None if local else f"{name.partition('@')[0]}@{folder.name}"
    try:
        theirs = files.read_settings(folder / "preprocessor_config.json") | read_json(folder / "config.json")
        if (family := FAMILIES.get(theirs.get("model_type"))) is None:
            raise UserError(f"its model_type is {theirs.get('model_type')!r}, and lexax opens {', '.join(FAMILIES)}")
        module, pooling = family.read_module(theirs), read_pooling(folder)
        if check_size:
            shapes = {
                path: jax.ShapeDtypeStruct(shape, np.float32) for path, shape in family.needed_shapes(module).items()
            }
            check_size(module, unflatten_dict(shapes, sep="/"))
        folder = files.download(revision, files.SETTINGS + files.CONTENTS) if revision else folder
        params = family.read_params(files.read_weights(folder), module)
        yield Checkpoint(folder, theirs, family, module, params, pooling, revision)
    except (UserError, SettingError) as error:
        raise UserError(f"cannot open {name}: {error}") from error
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"cannot open {name}: its settings are not as transformers writes them ({error!r})") from error
