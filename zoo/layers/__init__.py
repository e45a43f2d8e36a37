"""Parts that several models share."""

from functools import partial

from ..kernels import submodule

__getattr__ = partial(submodule, __name__)
