"""The suite's own rules: which tests each tier runs, and which ones CI may skip."""

import os
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

TESTS = """
import pytest
from tests.conftest import unavailable
from tests.dropins.clients import client_folder

def test_quick(): pass
@pytest.mark.slow
def test_slow(): pass
def test_client(): client_folder("deeplabv3")
def test_oracle(): unavailable("an oracle")
def test_stray(): pytest.skip("any other reason")
@pytest.mark.skip
def test_marked(): pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ci", "flags", "counts"),
    [
        ("", [], "1 passed, 5 skipped, 1 deselected"),
        ("true", ["--slow"], "2 failed, 2 passed, 1 skipped, 2 errors"),
    ],
)
def test_slow_tests_need_the_flag_and_ci_skips_only_for_the_clients(tmp_path, ci, flags, counts):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    options = ["-q", "-p", "tests.conftest", "--continue-on-collection-errors", *flags]
    environment = {**os.environ, "CI": ci, "SEGRECORD_CLIENTS": ""}
    command = [sys.executable, "-m", "pytest", tmp_path, *options]
    output = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"\d+ (?!warning)[a-z]+", output.splitlines()[-1]) == counts.split(", "), output
