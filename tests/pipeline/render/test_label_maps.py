"""How much of a label map is decoded, and the counting of its classes."""

import dataclasses

import numpy as np
import pytest

from segrecord.pipeline import frames
from segrecord.pipeline.render.label_maps import count_by_runs
from segrecord.store import codecs
from tests.pipeline.sets import (
    InMemory,
    first_sample,
    make_record,
)


@pytest.fixture
def decoded(monkeypatch):
    """The pixels of each part of a label map that is decoded."""
    sizes, label_map_part = [], codecs.label_map_part

    def spy(record, rect):
        sizes.append((part := label_map_part(record, rect)).pixels.size)
        return part

    monkeypatch.setattr(frames, "_label_map_part", spy)
    return sizes


def crop(side, steps, tiled=True):
    record = make_record(np.zeros((side, side, 3), np.uint8))
    record = dataclasses.replace(
        record, label_map=codecs.encode_label_map(np.ones((side, side), np.uint8), tiled)
    )
    assert (first_sample(InMemory([record], "semantic"), steps)["label_map"] == 1).all()


@pytest.mark.parametrize("step", [{"crop": {}}, {"affine": {"scale": [1, 1], "degrees": 45}}])
def test_a_crop_decodes_only_what_it_covers(step, decoded):
    crop(1000, [{name: {"width": 32, "height": 32, **options} for name, options in step.items()}])
    assert len(decoded) == 1 and decoded[0] <= 49 * 49


@pytest.mark.parametrize(
    ("side", "tiled", "expected"),
    [(1000, True, [32**2] * 10), (100, True, [32**2, 100**2]), (1000, False, [10**6] * 2)],
)
def test_ten_tries_of_a_crop_do_not_decode_a_map_ten_times(side, tiled, expected, decoded):
    crop(side, [{"crop": {"width": 32, "height": 32, "single_category_max_area": 0.5}}], tiled)
    assert decoded == expected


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
