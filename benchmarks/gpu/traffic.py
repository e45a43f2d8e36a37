"""The kernels of a program that XLA has optimized for a GPU, with the bytes that each reads and writes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(ROOT )?(%\S+) = (\(.*?\)|\S+) ([a-z-]+)\((.*?)\)(.*)")
_NO_KERNEL = re.compile(r"parameter|constant|bitcast|tuple|get-tuple-element|after-all|add-dependency|.*-done")
_PARTIAL_READS = "slice", "dynamic-slice", "gather"
# These change their first operand in place. Each maps to the place of its update among the operands.
_PARTIAL_WRITES = {"dynamic-update-slice": 1, "scatter": 2}


class Instruction(NamedTuple):
    name: str
    shape: str
    kind: str
    arguments: str
    attributes: str
    root: bool

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%[\w.-]+", self.arguments)

    @property
    def called(self) -> list[str]:
        return re.findall(r"(?:condition|body|calls|to_apply)=(%[\w.-]+)", self.attributes)


class Kernel(NamedTuple):
    instruction: Instruction
    launches: int
    moved: float
    """Bytes, over all its launches."""


type Computation = dict[str, Instruction]


def kernels(program: str, unknown_trips: int = 1) -> list[Kernel]:
    """A loop's body counts as often as it runs, or `unknown_trips` times if the program does not say."""
    computations = _parse(program)

    def walk(name: str, times: int) -> Iterator[Kernel]:
        computation = computations[name]
        for instruction in computation.values():
            if instruction.kind in ("while", "call", "async-start"):
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction.attributes)
                trips = 1 if instruction.kind != "while" else int(known[1]) if known else unknown_trips
                for inner in instruction.called:
                    yield from walk(inner, times * trips)
            elif instruction.kind == "fusion":
                yield Kernel(instruction, times, times * _fusion_bytes(computations[instruction.called[0]]))
            elif not _NO_KERNEL.fullmatch(instruction.kind):
                read = sum(_read(instruction, name, computation) for name in instruction.operands)
                yield Kernel(instruction, times, times * (read + _written(instruction, computation)))

    return list(walk("ENTRY", 1))


def size(shape: str) -> float:
    """Bytes, of `f32[8,64]` or of a tuple of such."""
    arrays = re.findall(r"\b[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) / 8 * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays)


def _parse(program: str) -> dict[str, Computation]:
    computations: dict[str, Computation] = defaultdict(dict)
    for line in program.splitlines():
        if header := re.match(r"ENTRY|%\S+", line):
            computation = computations[header[0]]
        elif parts := _INSTRUCTION.match(line):
            computation[parts[2]] = Instruction(*parts.groups()[1:], root=bool(parts[1]))
    return computations


def _fusion_bytes(fused: Computation) -> float:
    """Only its parameters and its results touch memory."""
    users = defaultdict(list)
    for instruction in fused.values():
        for name in set(instruction.operands):
            users[name].append(instruction)

    def read(instruction: Instruction) -> float:
        parts = (
            read(user) if user.kind == "bitcast" and not user.root else _read(user, instruction.name, fused)
            for user in users[instruction.name]
        )
        return min(sum(parts), size(instruction.shape))

    (root,) = (instruction for instruction in fused.values() if instruction.root)
    return sum(read(each) for each in fused.values() if each.kind == "parameter") + _written(root, fused, fused=True)


def _read(user: Instruction, operand: str, computation: Computation) -> float:
    whole = size(computation[operand].shape)
    if user.operands[0] != operand:
        return whole
    if user.kind in _PARTIAL_READS:
        return size(user.shape)
    if user.kind in _PARTIAL_WRITES:  # A scatter adds to what is there.
        return _written(user, computation) * (user.kind == "scatter")
    return whole


def _written(instruction: Instruction, computation: Computation, fused: bool = False) -> float:
    operands = [computation[name] for name in instruction.operands]
    if instruction.kind in _PARTIAL_WRITES:
        return size(operands[_PARTIAL_WRITES[instruction.kind]].shape)
    if fused and instruction.kind in ("tuple", "bitcast"):
        return sum(_written(operand, computation, fused) for operand in operands)
    # A library call's last result is its scratch space.
    return size(
        re.sub(r"[su]8\[\d+\]", "", instruction.shape) if instruction.kind == "custom-call" else instruction.shape
    )
