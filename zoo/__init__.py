"""Pure Flax modules, kernels and decoding, and trained models ready for use."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported on first use so that `lexax --help` stays instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
