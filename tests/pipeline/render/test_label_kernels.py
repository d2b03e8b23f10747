import numpy as np
import pytest

from segrecord.pipeline.render.label_maps import count_by_runs


@pytest.mark.parametrize(("dtype", "divisor"), [(np.uint8, 1), (np.int32, 1000)])
def test_counting_by_runs_equals_counting_pixels(dtype, divisor):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        values = rng.integers(0, 7 * divisor, 300).astype(dtype)
        source = np.resize(values.repeat(rng.integers(1, 2 + seed, 300)), (20, 150))
        rows, columns = (np.sort(rng.integers(0, n, rng.integers(1, 2 * n), np.uint32)) for n in source.shape)
        columns = columns[::-1].copy() if seed % 2 else columns
        expected = np.bincount(source[rows][:, columns].ravel() // divisor, minlength=7)[:5]
        assert count_by_runs(source, columns, rows, divisor, 5).tolist() == expected.tolist()
