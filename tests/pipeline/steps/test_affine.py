import cv2
import numpy as np
import pytest

from segrecord.pipeline.sampler import sample_rng
from tests.pipeline.sets import (
    first_sample,
    hwc,
    make_batches,
    make_record,
    samples_of,
    tight_box,
)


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
