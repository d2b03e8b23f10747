"""The steps that resize, crop, pad, flip and turn."""

import numpy as np
import pytest

from segrecord.core.errors import ConfigError
from tests.pipeline.sets import (
    InMemory,
    blobs,
    first_sample,
    hwc,
    make_batches,
    make_record,
    noise,
    pad,
    samples_of,
    tight_box,
)


def sizes_after(step, width=100, height=60, count=60):
    """The (width, height) that a step leaves, read from a label map padded with ignore."""
    record = make_record(np.zeros((height, width, 3), np.uint8), label_map=np.zeros((height, width), int))
    samples = samples_of(make_batches(InMemory([record] * count, "semantic"), [step, pad(256, 256)]))
    return {tuple(tight_box(sample["label_map"] == 0)[2:]) for sample in samples}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"rescale": {"width": 200, "height": 200}}, {(200, 120)}),
        ({"rescale": {"width": 200, "height": 50}}, {(83, 50)}),
        ({"resize": {"width": 31, "height": 77}}, {(31, 77)}),
        ({"resize_short_side": {"sizes": [30, 90]}}, {(50, 30), (150, 90)}),
        ({"resize_short_side": {"sizes": [30, 32], "sample": "range"}}, {(50, 30), (52, 31), (53, 32)}),
        ({"resize_short_side": {"sizes": [120], "max_size": 150}}, {(150, 90)}),
        ({"scale": {"ratio": [0.5, 0.5]}}, {(50, 30)}),
        ({"scale_jitter": {"width": 200, "height": 200, "ratio": [0.1, 0.1]}}, {(20, 12)}),
        ({"crop": {"width": 40, "height": 90}}, {(40, 60)}),
        ({"crop": {"type": "relative", "width": 0.5, "height": 0.25}}, {(50, 15)}),
        ({"center_crop": {"width": 40, "height": 90}}, {(40, 60)}),
    ],
)
def test_sizes(step, expected):
    assert sizes_after(step) == expected


def test_relative_range_crop_draws_each_side_from_its_share_to_all():
    widths, heights = zip(*sizes_after({"crop": {"type": "relative_range", "width": 0.5, "height": 0.9}}))
    assert 50 <= min(widths) < 60 and 90 < max(widths) <= 100
    assert 54 <= min(heights) < max(heights) <= 60


def test_center_crop_takes_the_middle():
    image = noise(np.random.default_rng(0), 11, 20)
    sample = first_sample([make_record(image)], [{"center_crop": {"width": 6, "height": 5}}])
    np.testing.assert_array_equal(hwc(sample), image[3:8, 7:13])


def test_expand_and_flip_follow_their_options():
    record = make_record(np.full((40, 40, 3), 255, np.uint8))
    steps = [
        {"expand": {"prob": 0.25, "ratio": [2, 3]}},
        {"resize": {"width": 40, "height": 40}},
        {"flip": {"prob": 0.75}},
    ]
    shapes = np.array([each["image_shape"] for each in samples_of(make_batches([record] * 600, steps))])
    expanded = shapes[shapes[:, 2] < 1]
    assert len(expanded) / 600 == pytest.approx(0.25, abs=0.06)
    assert (shapes[:, 3] < 0).mean() == pytest.approx(0.75, abs=0.06)
    assert 2 <= 1 / expanded[:, 2].max() < 2.1 and 2.9 < 1 / expanded[:, 2].min() <= 3
    assert expanded[:, 4].min() >= 0 and (expanded[:, 4] + 40 * expanded[:, 2]).max() <= 40.001


@pytest.mark.slow
@pytest.mark.parametrize(("task", "divisor"), [("semantic", None), ("panoptic", 1000)])
def test_crop_tries_ten_times_for_a_window_that_no_class_fills(task, divisor):
    labels = np.zeros((4, 108), int)
    labels[:, 54:] = 1
    labels[0] = 255  # Ignored pixels are no class.
    if divisor:
        labels = labels * divisor + (labels != 255) * np.arange(108) % 7  # Nor are instances.
    records = InMemory(
        [make_record(np.zeros((4, 108, 3), np.uint8), label_map=labels)] * 800, task, divisor=divisor
    )
    step = {"crop": {"width": 12, "height": 4, "single_category_max_area": 0.75}}
    shares = [
        (each["label_map"][1] // (divisor or 1)).mean() for each in samples_of(make_batches(records, [step]))
    ]
    # 5 of the 97 windows hold more than 3 of their 12 columns of each class.
    assert np.mean([0.25 < share < 0.75 for share in shares]) == pytest.approx(1 - (92 / 97) ** 10, abs=0.05)


def test_a_sample_that_ends_at_another_size_is_named():
    with pytest.raises(ConfigError, match=r"sample 'image' at 9x8, not 8x8.*rescale or crop"):
        first_sample([make_record(np.zeros((5, 9, 3), np.uint8))], [pad(8, 8)])


def test_a_centred_pad_and_a_vertical_flip_show_in_image_shape():
    image = noise(np.random.default_rng(0), 4, 7)
    steps = [pad(12, 9, align="center"), {"flip": {"prob": 1, "direction": "vertical"}}]
    sample = first_sample([make_record(image)], steps, mode="eval")
    np.testing.assert_array_equal(hwc(sample), np.pad(image, ((2, 3), (2, 3), (0, 0)))[::-1])
    assert sample["image_shape"].tolist() == [4, 7, -1, 1, 7, 2]


def test_rot90_makes_the_four_orientations_equally_likely():
    rng = np.random.default_rng(0)
    image, (mask,) = noise(rng, 9, 9), blobs(rng, 1, 9, 9)
    turns = []
    for sample in samples_of(make_batches([make_record(image, [mask])] * 400, [pad(9, 9), "rot90"])):
        (turn,) = [k for k in range(4) if np.array_equal(hwc(sample), np.rot90(image, k))]
        np.testing.assert_array_equal(sample["mask"][0], np.rot90(mask, turn))
        assert sample["box"][0].tolist() == tight_box(np.rot90(mask, turn))
        turns.append(turn)
    np.testing.assert_allclose(np.bincount(turns) / 400, 0.25, atol=0.07)
