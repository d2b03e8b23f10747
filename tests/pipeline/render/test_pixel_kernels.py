"""`test_kernels` runs this again, as on a processor that has no half floats."""

import numpy as np

from segrecord.pipeline.render import pixel_kernels


def test_rounding_equals_numpy_at_every_magnitude():
    values, out = np.arange(256, dtype=np.uint8), np.empty(256, np.float16)
    rng = np.random.default_rng(3)
    for gain in [*2.0 ** np.arange(-30, 8), *(2.0 ** rng.uniform(-30, 7, 500))]:
        levels = np.array([rng.choice([0, 127.5, 1 / 64, rng.uniform(0, 255)]), gain], np.float32)
        pixel_kernels.place_planes(
            values[None, None], (0, 0, 256, 1), (0,), levels[None], out.view(np.uint16)[None, None]
        )
        expected = ((values - levels[:1]) * levels[1:]).astype(np.float16)
        np.testing.assert_array_equal(out.view(np.uint16), expected.view(np.uint16))
