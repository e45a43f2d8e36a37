"""Rematerialization for any Flax module, from outside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import flax.linen as nn
from flax.linen.module import InterceptorContext

from ...zoo.layers.stack import REMATERIALIZING


@contextmanager
def rematerialized_layers() -> Iterator[None]:
    """Within it, each child of a model keeps only its inputs for the backward pass, and computes the rest again."""
    inside = False

    def intercept(
        call: Callable[..., object],
        arguments: tuple[object, ...],
        keywords: dict[str, object],
        context: InterceptorContext,
    ) -> object:
        nonlocal inside
        layer = context.module
        if inside or context.method_name != "__call__" or layer.scope is None or len(layer.path) != 1:
            return call(*arguments, **keywords)

        # Flags such as `train` must not be traced. What a checkpointed function closes over is kept, as its inputs are.
        def again(layer: nn.Module) -> object:
            return layer(*arguments, **keywords)

        inside = True
        try:
            return nn.remat(again)(layer)
        finally:
            inside = False

    token = REMATERIALIZING.set(True)
    try:
        with nn.intercept_methods(intercept):
            yield
    finally:
        REMATERIALIZING.reset(token)
