"""Opening a checkpoint by its name or its folder."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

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
from .peft import PeftAdapter
from .sentence_transformers import Pooling, read_pooling
from .tokenizer import read_tokenizer

type SizeCheck = Callable[[nn.Module, PyTree], None]
"""Takes a module and its abstract parameters, and refuses a model that is too large."""


class Origin(NamedTuple):
    """Where a checkpoint's files are."""

    folder: Path
    revision: str | None
    """NAME@COMMIT, if it came from the hub."""

    @classmethod
    def find(cls, name: str) -> Self:
        """Only the settings are fetched, so that nothing large is downloaded for a model that would be refused."""
        if Path(name).is_dir():
            return cls(Path(name), None)
        if Path(name).is_absolute() or name.startswith("."):
            raise UserError(f"the folder {name} does not exist")
        folder = files.download(name, files.SETTINGS)
        return cls(folder, f"{name.partition('@')[0]}@{folder.name}")

    @property
    def name(self) -> str:
        """It opens this same checkpoint from any working directory."""
        return self.revision or str(self.folder.absolute())

    def whole_folder(self) -> Path:
        return files.download(self.revision, files.SETTINGS + files.CONTENTS) if self.revision else self.folder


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
    origin: Origin | None
    """None for an adapter, whose weights come from two places."""

    def tokenizer(self, is_decoder: bool = False) -> tokenizers.Tokenizer:
        backend = read_tokenizer(self.folder, self.family.model_type, is_decoder)
        if (size := backend.get_vocab_size()) > self.module.vocab_size:
            raise UserError(f"its tokenizer has {size} tokens, and the model {self.module.vocab_size}")
        return backend


@contextmanager
def open_checkpoint(name: str, check_size: SizeCheck | None = None) -> Iterator[Checkpoint]:
    """An error within the block is reported as a fault of this checkpoint."""
    base = origin = Origin.find(name)
    adapter = None
    try:
        if (origin.folder / files.ADAPTER_CONFIG).exists():
            adapter = PeftAdapter.read(origin.whole_folder())
            base = _base_of(adapter)
        folder = base.folder
        theirs = files.read_settings(folder / "preprocessor_config.json") | read_json(folder / "config.json")
        if (family := FAMILIES.get(theirs.get("model_type"))) is None:
            raise UserError(f"its model_type is {theirs.get('model_type')!r}, and lexax opens {', '.join(FAMILIES)}")
        if adapter and family.takes_images:
            raise UserError("adapters for image encoders are not supported")
        theirs = adapter.adapt_settings(theirs, family) if adapter else theirs
        module, pooling = family.read_module(theirs), read_pooling(folder)
        if check_size:
            shapes = family.needed_shapes(module).items()
            check_size(module, unflatten_dict({path: jax.ShapeDtypeStruct(n, np.float32) for path, n in shapes}, "/"))
        weights = files.read_weights(folder := base.whole_folder())
        module = family.as_embedder(module, weights) if pooling else module
        params = adapter.read_params(family, weights, module) if adapter else family.read_params(weights, module)
        with ExitStack() as temporary:
            if adapter:
                folder = _overlaid(folder, adapter.folder, Path(temporary.enter_context(tempfile.TemporaryDirectory())))
            yield Checkpoint(
                folder, theirs, family, module, params, pooling, origin.revision, None if adapter else base
            )
    except (UserError, SettingError) as error:
        raise UserError(f"cannot open {name}: {error}") from error
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"cannot open {name}: its settings are not as transformers writes them ({error!r})") from error


def _base_of(adapter: PeftAdapter) -> Origin:
    try:
        base = Origin.find(adapter.base)
    except UserError as error:
        raise UserError(f"it is an adapter, and needs its base model: {error}") from error
    if (base.folder / files.ADAPTER_CONFIG).exists():
        raise UserError(f"its base model, {adapter.base}, is an adapter too")
    return base


def _overlaid(base: Path, adapter: Path, both: Path) -> Path:
    """Fill `both` with their small files. An adapter's own tokenizer and settings replace those of its base."""
    everything = files.SETTINGS + files.CONTENTS
    of_base = files.SETTINGS if (adapter / "tokenizer.json").exists() else everything
    for folder, patterns in (base, of_base), (adapter, everything):
        for file in [file for pattern in patterns for file in folder.glob(pattern) if file.suffix != ".safetensors"]:
            (copy := both / file.relative_to(folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
    return both
