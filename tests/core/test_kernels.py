"""Numba's cache goes by a kernel's own file, so code from another file would go stale. Ranks share it."""

import ast
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

DECORATORS = {"kernel", "brief_kernel", "inner_kernel", "helper", "inlined", "intrinsic"}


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


_RANK = """
import numpy as np
from segrecord.core.kernels import load_numba, look_up
load_numba()
input("ready\\n")
assert look_up(np.array([5, 7]), np.array([1, 0], np.uint8)).tolist() == [7, 5]
print(sum(look_up.stats.cache_misses.values()))
"""


def compiled_by(ranks, **variables):
    """For ranks that call a kernel at the same moment: how often each compiled it, and what they said."""
    options = {
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        "env": {**os.environ, **variables},
    }
    processes = [subprocess.Popen([sys.executable, "-c", _RANK], text=True, **options) for _ in range(ranks)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * ranks
    for process in processes:
        print(file=process.stdin, flush=True)
    counts, messages = zip(*(process.communicate() for process in processes))
    return sorted(map(int, counts)), "".join(messages)


@pytest.mark.slow
def test_one_of_the_ranks_compiles_and_says_so_and_later_starts_are_silent(tmp_path):
    counts, said = compiled_by(4, NUMBA_CACHE_DIR=str(tmp_path))
    assert counts == [0, 0, 0, 1] and said.count("\n") == 1
    assert said.startswith("segrecord: compiling kernels") and "Later starts load them" in said
    assert compiled_by(1, NUMBA_CACHE_DIR=str(tmp_path)) == ([0], "")


def test_with_numba_switched_off_the_error_names_the_variable():
    command, variables = [sys.executable, "-c", _RANK], {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    said = subprocess.run(command, env=variables, capture_output=True, text=True).stderr
    assert "UsageError: NUMBA_DISABLE_JIT is set" in said
