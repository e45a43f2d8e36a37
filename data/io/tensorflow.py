"""Importing TensorFlow lazily, and keeping it off the accelerators."""

import functools
import importlib.util
import os
import sys
from contextlib import suppress
from types import ModuleType

from ..errors import UserError


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@functools.cache
def import_tensorflow() -> ModuleType:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Else it asks Google's metadata server where it is running.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Unused here, and it announces itself on import.
    import tensorflow as tf

    # This fails only if the user's own code has already started TensorFlow.
    with suppress(RuntimeError):
        for kind in "GPU", "TPU":
            tf.config.set_visible_devices([], kind)
    return tf


def require_tensorflow(source: str) -> ModuleType:
    if not has_tensorflow():
        if sys.version_info >= (3, 15):
            raise UserError(f"{source} needs TensorFlow, which has no build for this Python: use Python 3.14")
        raise UserError(f"{source} needs TensorFlow: pip install tensorflow-cpu tensorflow-datasets")
    return import_tensorflow()
