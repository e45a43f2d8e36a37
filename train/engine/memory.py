"""How many microbatches a step needs to fit in a device's memory."""

from collections.abc import Iterable

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

_USABLE = 0.9  # of a device's memory. Validation and fragmentation take the rest.


def microbatches_to_fit(jaxpr: Jaxpr, state_bytes: int, parts: int, rows: int, limit: int) -> int:
    """A power of two, or at most one for each of a device's rows. `jaxpr` is the step on a whole batch.

    `state_bytes` is what one device holds of the state, and `parts` the number of devices that share the rows.
    """
    # Gradients, their running sum and narrow copies of the weights come to about as much as the state.
    room, needed, microbatches = _USABLE * limit - 2 * state_bytes, activation_bytes(jaxpr) / parts, 1
    while needed / microbatches > room and microbatches < rows // parts:
        microbatches *= 2
    return min(microbatches, max(rows // parts, 1))


def activation_bytes(jaxpr: Jaxpr) -> int:
    """The peak size of a program's intermediate arrays, if none is fused away. A compiler needs less."""
    owner: dict[Var, Var] = {}  # A reshaped array shares the memory of its owner.

    def buffers(atoms: Iterable[Var | Literal]) -> list[Var]:
        return [owner.get(atom, atom) for atom in atoms if not isinstance(atom, Literal)]

    last_use: dict[Var, int] = {}
    for index, step in enumerate(jaxpr.eqns):
        last_use |= dict.fromkeys(buffers(step.invars), index)
        if step.primitive.name in ("reshape", "name"):
            owner |= zip(step.outvars, buffers(step.invars), strict=False)
    last_use |= dict.fromkeys(buffers(jaxpr.outvars), len(jaxpr.eqns))

    live: dict[Var, int] = {}
    total = most = 0
    for index, step in enumerate(jaxpr.eqns):
        inner = inner_jaxprs(step)
        # The body of a shard_map has the shapes of one device.
        copies = step.params["mesh"].size if step.primitive.name == "shard_map" else 1
        stored = step.primitive.name not in ("broadcast_in_dim", "iota")
        made = {name: _bytes(name.aval) for name in step.outvars if stored and name in last_use}
        most = max(most, total + max([sum(made.values()), *(copies * activation_bytes(part) for part in inner)]))
        live |= made
        total += sum(made.values())
        total -= sum([live.pop(name, 0) for name in buffers(step.invars) if last_use[name] == index])
    return most


def inner_jaxprs(equation: JaxprEqn) -> list[Jaxpr]:
    found = [value for value in equation.params.values() if isinstance(value, Jaxpr | ClosedJaxpr)]
    return [each.jaxpr if isinstance(each, ClosedJaxpr) else each for each in found]


def _bytes(array: object) -> int:
    return array.size * array.dtype.itemsize if isinstance(array, jax.core.ShapedArray) else 0
