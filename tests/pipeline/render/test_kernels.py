"""The kernels, compiled afresh under other settings."""

import os
import subprocess
import sys

from tests.conftest import ROOT


def run_again(tests, cache, **environment):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *(f"tests/pipeline/{each}" for each in tests),
    ]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), **environment}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_no_kernel_goes_out_of_bounds(tmp_path):
    tests = ["test_engines.py", "steps/test_colors.py::test_the_box_blur_is_opencvs"]
    run_again(tests, tmp_path, NUMBA_BOUNDSCHECK="1", NUMBA_OPT="0")  # which compiles sooner


def test_a_processor_without_half_floats(tmp_path):
    tests = ["render/test_image.py::test_float16_rounding_equals_numpy_at_every_magnitude"]
    run_again(tests, tmp_path, NUMBA_CPU_NAME="generic")
