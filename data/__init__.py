"""Files, TFDS and tf.data in; batches of arrays out. Nothing here knows a model."""

import importlib.util
import os

import lazy_loader

# etils reads this once, at the first use of any path. It makes `gs://` paths use gcsfs, not TensorFlow's own client.
if importlib.util.find_spec("gcsfs"):
    os.environ.setdefault("EPATH_USE_TF", "0")

# The names are listed in __init__.pyi, and each is imported on first use so that `lexax --help` stays instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
