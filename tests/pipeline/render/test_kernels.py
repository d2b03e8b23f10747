"""The kernels, compiled with bounds checks and for a processor that has no half floats.

That takes a process of its own, which runs this file. Nearly all of its time is compiling.
"""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from segrecord.pipeline.render import pixel_kernels
from segrecord.pipeline.render.label_maps import _end_of_run
from segrecord.pipeline.steps.color import BoxBlur
from tests.conftest import ROOT
from tests.pipeline import test_bands
from tests.pipeline.render import test_pixel_kernels
from tests.pipeline.sets import make_batches, noise, samples_of
from tests.pipeline.test_engines import ANY_TASK, COLORS, END, STEPS, random_records, random_steps

pytestmark = pytest.mark.slow

SETTINGS = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_OPT": "0"}  # which compiles sooner


def test_no_kernel_goes_out_of_bounds_and_float16_needs_no_instruction(tmp_path):
    environment = {**os.environ, **SETTINGS, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", __name__]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def kernels():
    for file in ROOT.glob("src/segrecord/pipeline/render/[!_]*.py"):
        module = importlib.import_module(f"segrecord.pipeline.render.{file.stem}")
        yield from (each for each in vars(module).values() if "nogil" in getattr(each, "targetoptions", ()))


def render_random_samples():
    """Cases like those of `test_engines`, which checks their values."""
    for seed in range(400):
        rng, task = np.random.default_rng(seed), ["instance", "semantic", "instance", "video"][seed % 4]
        steps = random_steps(rng, [*STEPS.get(task, ANY_TASK), *COLORS])
        if interpolation := rng.choice(["", "", "nearest", "cubic", "area"]):
            steps.append({"scale": {"ratio": [0.4, 2], "interpolation": str(interpolation)}})
        output = {
            "dtype": ["uint8", "float16", "float32"][seed % 3],
            "masks": str(rng.choice(["dense", "packed", "roi", "index"])),
            "max_instances": 64,
            "roi_size": 14,
            "mask_stride": 1 + seed % 5,
        }
        samples_of(
            make_batches(random_records(rng, task, tiled=True), [*steps, *END], seed=seed, output=output)
        )
    for size in (1, 3, 9, 99):
        for height, width in [(1, 1), (2, 5), (7, 1), (33, 120)]:
            BoxBlur(size)(noise(rng, height, width))


def render_random_bands():
    """The same for `test_bands`. Its tiles go through the codec's kernels too."""
    for seed in range(150):
        rng, (count, dtype) = np.random.default_rng(seed), [(1, "uint8"), (5, "float32")][seed % 2]
        steps = [
            test_bands.with_color_for(step, count)
            for step in random_steps(rng, [*STEPS["instance"], {"band_jitter": {}}])
        ]
        interpolation = str(rng.choice(["linear", "nearest", "cubic", "area"]))
        steps += [{"scale": {"ratio": [0.4, 2], "interpolation": interpolation}}] * (seed % 3 == 0)
        records = test_bands.random_records(rng, "instance", count, dtype)
        output = {"dtype": "float16" if seed % 2 else "uint8", "max_instances": 64}
        samples_of(make_batches(records, [*steps, *END], seed=seed, output=output))


if __name__ == "__main__":
    with pytest.raises(IndexError):
        _end_of_run(np.zeros(1, np.uint8), 1)
    assert "f16c" not in pixel_kernels.resample.targetctx.codegen().magic_tuple()[2]
    test_pixel_kernels.test_rounding_equals_numpy_at_every_magnitude()
    render_random_samples()
    render_random_bands()
    unused = [each for each in kernels() if not each.signatures]
    assert len(list(kernels())) > 40 and not unused, unused
