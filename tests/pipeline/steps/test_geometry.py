"""The steps that resize, crop, pad, flip and turn."""

import cv2
import numpy as np
import pytest

from segrecord.core.errors import ConfigError
from segrecord.pipeline.sampler import sample_rng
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


def drawn_matrix(position, source, size, degrees, scale, shear, translate):
    """The map of a sample as YOLO builds it, from OpenCV's rotation and the sample's random numbers."""
    turn, zoom, *shears, across, down = sample_rng(0, 0, position).uniform(-1, 1, 6)
    centre, rotation, shearing, shift = (np.eye(3) for _ in range(4))
    centre[:2, 2] = -np.array(source) / 2
    rotation[:2] = cv2.getRotationMatrix2D((0, 0), turn * degrees, np.interp(zoom, [-1, 1], scale))
    shearing[0, 1], shearing[1, 0] = np.tan(np.radians(np.array(shears) * shear))
    shift[:2, 2] = (0.5 + np.array([across, down]) * translate) * size
    return shift @ shearing @ rotation @ centre


def by_opencv(array, matrix, size, interpolation, border):
    """OpenCV has the centre of pixel 0 at 0, and not at ½."""
    shifted = np.c_[matrix[:2, :2], matrix[:2, :2] @ [0.5, 0.5] + matrix[:2, 2] - 0.5]
    return cv2.warpAffine(array, shifted, size, flags=interpolation, borderValue=border)


@pytest.mark.parametrize(("degrees", "shear"), [(0, 0), (170, 0), (0, 20), (30, 10)])
def test_image_masks_and_boxes_follow_the_matrix(degrees, shear):
    y, x = np.mgrid[:60, :80]
    ramp = np.dstack([3 * x, 4 * y, x + y]).astype(np.uint8)
    ring = (np.hypot(x - 30, y - 30) < 20) & (np.hypot(x - 30, y - 30) > 9) | (x > 70) & (y < 12)
    options = {"degrees": degrees, "scale": [0.6, 1.4], "shear": shear, "translate": 0.2}
    steps = [{"affine": {"width": 97, "height": 71, **options}}]
    for position, sample in enumerate(samples_of(make_batches([make_record(ramp, [ring])] * 12, steps))):
        matrix = drawn_matrix(position, (80, 60), (97, 71), **options)
        share = by_opencv(np.ones((60, 80)), matrix, (97, 71), cv2.INTER_LINEAR, 0)
        expected = by_opencv(ramp, matrix, (97, 71), cv2.INTER_LINEAR, (114, 114, 114))
        assert abs(hwc(sample).astype(int) - expected)[(share == 0) | (share == 1)].max() <= 1
        mask = by_opencv(ring.astype(np.uint8), matrix, (97, 71), cv2.INTER_NEAREST, 0)
        assert (sample["mask"][0] != mask).sum() <= 3  # OpenCV rounds the points to 1/1024 of a pixel.
        assert sample["box"][0].tolist() == tight_box(sample["mask"][0])
        upright = [60, 80, matrix[1, 1], matrix[0, 0], matrix[1, 2], matrix[0, 2]]
        np.testing.assert_allclose(
            sample["image_shape"], [71, 97, 1, 1, 0, 0] if degrees or shear else upright, 1e-6
        )


def test_an_object_that_covers_the_canvas_has_the_canvas_as_its_box():
    record = make_record(np.zeros((50, 50, 3), np.uint8), [np.ones((50, 50), bool)])
    sample = first_sample([record], [{"affine": {"width": 20, "height": 16, "scale": [2, 3], "degrees": 45}}])
    assert sample["box"][0].tolist() == [0, 0, 20, 16] and sample["mask"][0].all()


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [1, 2, 3, 4]),
        ({"min_side": 2}, [1, 3, 4]),
        ({"max_aspect": 5}, [1, 2, 4]),
        ({"min_area": 0.25}, [1, 2, 3]),
    ],
)
def test_objects_of_which_too_little_is_left_lose_only_their_labels(options, labels):
    masks = np.zeros((4, 40, 40), bool)
    masks[0, 12:16, 12:16] = masks[1, 17:18, 12:14] = masks[2, 19:21, 12:22] = masks[3, 22:26, :13] = True
    record = make_record(np.repeat(masks.any(axis=0)[..., None], 3, 2).astype(np.uint8) * 255, masks)
    step = {"width": 40, "height": 40, "scale": [2, 2], "translate": 0}
    sample = first_sample(
        [record], [{"affine": {**step, **options}}], output={"masks": "index", "mask_stride": 1}
    )
    assert sample["label"][sample["valid_num"]].tolist() == labels
    expected = np.tensordot(np.arange(1, len(labels) + 1), masks[np.array(labels) - 1, 10:30, 10:30], 1)
    np.testing.assert_array_equal(sample["mask"], expected.repeat(2, 0).repeat(2, 1))
    np.testing.assert_array_equal(sample["image"], first_sample([record], [{"affine": step}])["image"])
