"""Numba's cache goes by a kernel's own file, so code from another file would go stale within it."""

import ast

from tests.conftest import ROOT

DECORATORS = {"kernel", "inner_kernel", "inlined", "intrinsic"}


def names_in(nodes):
    return {node.id for top in nodes for node in ast.walk(top) if isinstance(node, ast.Name)}


def compiled_imports(source):
    """The project's names that a module imports and its kernels use, directly or through its own helpers."""
    imported, uses, waiting = set(), {}, []
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("segrecord"):
            imported |= {alias.asname or alias.name for alias in node.names}
        elif isinstance(node, ast.Assign):
            uses.update(dict.fromkeys(names_in(node.targets), names_in([node.value])))
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            uses[node.name] = names_in(node.body)
            if names_in(node.decorator_list) & DECORATORS:
                waiting.append(node.name)
    reached = set()
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += uses.get(name, ())
    return reached & imported


def test_no_kernel_uses_code_or_constants_of_another_file():
    sources = {file: file.read_text("utf-8") for file in ROOT.glob("src/segrecord/**/*.py")}
    with_kernels = {file: source for file, source in sources.items() if "\n@kernel\n" in source}
    assert "pixel_kernels.py" in [file.name for file in with_kernels]
    assert {file: used for file, source in with_kernels.items() if (used := compiled_imports(source))} == {}


def test_the_check_finds_calls_and_constants_and_passes_over_annotations():
    source = """
from segrecord.elsewhere import LANES, Rect, unused, vectors
_STEP = 2 * LANES
def _helper(row): vectors.stream(row)
def caller(): unused()
@kernel
def draw(rect: Rect): _helper(_STEP)
"""
    assert compiled_imports(source) == {"LANES", "vectors"}
