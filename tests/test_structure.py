"""The shape of the source: which way imports run, the size of folders, and how much is typed."""

import ast
import re
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for part in ("data", "zoo", "train")
    for path in [*ROOT.glob(f"{part}/**/*.py"), *ROOT.glob(f"{part}/*.pyi")]
}
# Each may import only those before it.
LEVELS = [
    f"{part}.{name}"
    for part, names in {
        "data": "errors tallies types ragged scripts io batching tokenizers readers writers examples",
        "zoo": "configs kernels layers models decoding adapters inspection formats abilities retrieval vectors "
        "pipelines architectures loading",
        "train": "recipes distributed optim metrics engine tasks evaluation reports fitting custom_loop "
        "tokenizing registration cli __main__",
    }.items()
    for name in names.split()
]
PURE = "zoo.configs", "zoo.kernels", "zoo.layers", "zoo.models", "zoo.decoding"


def imports_of(module):
    """Those inside functions count too."""
    package = ".".join(["lexax", *SOURCES[module].relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package).removeprefix("lexax.")
            yield from (name if (name := f"{parent}.{alias.name}") in SOURCES else parent for alias in node.names)


IMPORTS = {module: set(imports_of(module)) for module in SOURCES}


def level(module):
    return LEVELS.index(".".join(module.split(".")[:2]))


def test_imports_run_downward():
    upward = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names & SOURCES.keys()
        if "." in module and ("." not in name or level(name) > level(module))
    ]
    assert not upward


def test_there_are_no_import_circles():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) > len(SOURCES)


def test_data_needs_no_jax_and_models_need_little_else():
    for module, names in IMPORTS.items():
        if module.startswith("data"):
            assert not [name for name in names if name.startswith(("jax", "flax"))], module
        if module.startswith(PURE):
            outside = {name.split(".")[0] for name in names if not name.startswith(PURE)}
            assert outside <= {"jax", "flax", "numpy", "jaxtyping", *sys.stdlib_module_names}, module


def test_no_private_part_of_a_library_is_used():
    for module, path in SOURCES.items():
        assert not re.search(
            r"\b(jax|flax|orbax|ocp|epath)[\w.]*\._[a-z]|[\"/](_CHECKPOINT)?_METADATA", path.read_text()
        ), module


def test_folders_are_small():
    sizes = Counter(path.parent for path in SOURCES.values() if path.stem != "__init__")
    assert max(sizes.values()) <= 15, sizes.most_common(1)


def test_any_is_rare():
    assert sum(len(re.findall(r"\bAny\b", path.read_text())) for path in SOURCES.values()) < 100
