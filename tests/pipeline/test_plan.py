"""The Plan's geometry, which both engines share, against the same operations on arrays, one at a time."""

import cv2
import mmcv
import numpy as np

from segrecord.pipeline.plan import Plan
from tests.pipeline.sets import first_sample, make_record, noise, pad, render, sample_centres, tight_box


def one_move(rng, plan, array, filler):
    """A plan and [C, H, W] after the same random crop, pad, flip or turn."""
    kind = rng.integers(5)
    if kind == 0:
        (x0, x1), (y0, y1) = (sorted(rng.integers(0, side, 2).tolist()) for side in (plan.width, plan.height))
        return plan.cropped(x0, y0, x1 - x0 + 1, y1 - y0 + 1), array[:, y0 : y1 + 1, x0 : x1 + 1]
    if kind == 1:
        left, top, right, bottom = rng.integers(0, 9, 4).tolist()
        color = filler or int(rng.choice([0, 200]))
        padded = np.pad(array, ((0, 0), (top, bottom), (left, right)), constant_values=color)
        return plan.padded(left, top, padded.shape[2], padded.shape[1], (color,) * 3), padded
    if kind == 2:
        quarters = int(rng.integers(1, 4))
        return plan.turned(quarters), np.rot90(array, quarters, (1, 2))
    return plan.flipped(vertically=kind == 3), np.flip(array, kind - 2)


def test_labels_are_sampled_at_pixel_centres_whatever_comes_before_and_after_a_resize():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        height, width, new_height, new_width = rng.integers(1, 50, 4).tolist()
        expected = 256 + np.arange(height * width).reshape(1, height, width)
        plan = Plan.of([make_record(noise(rng, height, width), label_map=expected[0])])
        for _ in range(rng.integers(4)):
            plan, expected = one_move(rng, plan, expected, 255)
        plan, expected = plan.resized(new_width, new_height), sample_centres(expected, new_width, new_height)
        for _ in range(rng.integers(4)):
            plan, expected = one_move(rng, plan, expected, 255)
        np.testing.assert_array_equal(render(plan, "semantic")["label_map"], expected[0], str(seed))


def test_pixels_equal_mmcv_bit_for_bit_when_the_resize_comes_first():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        image = noise(rng, *(rng.integers(1, 70, 2) if seed else (427, 640)))
        size = tuple(rng.integers(1, 140, 2).tolist()) if seed else (1151, 768)
        plan, expected = (
            Plan.of([make_record(image)]).resized(*size),
            mmcv.imresize(image, size).transpose(2, 0, 1),
        )
        for _ in range(seed % 6):
            plan, expected = one_move(rng, plan, expected, None)
        np.testing.assert_array_equal(render(plan)["image"], expected, str(seed))


def test_a_whole_object_keeps_its_box_and_a_cut_one_gets_that_of_what_is_left():
    masks = np.zeros((3, 10, 20), bool)
    masks[0, 1:4, 6:9] = masks[2, 5:9, :3] = True
    masks[1] = np.eye(10, 20, dtype=bool)
    boxes = [[6.25, 1.5, 8.75, 4], [0, 0, 10, 10], [0, 5, 3, 9]]
    plan = Plan.of([make_record(np.zeros((10, 20, 3), np.uint8), masks, boxes=boxes)])
    plan = plan.cropped(4, 0, 16, 10).resized(32, 30)
    sample = render(plan.flipped())
    assert sample["label"][:3].tolist() == [1, 2, -1]
    assert sample["box"][:2].tolist() == [[22.5, 4.5, 27.5, 12], [20, 12, 32, 30]]
    assert render(plan.turned(1))["box"][:2].tolist() == [[4.5, 22.5, 12, 27.5], [12, 20, 30, 32]]


def test_what_was_cropped_away_stays_away_through_two_rotations():
    def turn(degrees):
        return np.vstack([cv2.getRotationMatrix2D((20, 20), degrees, 1), [0, 0, 1]])

    labels = np.arange(256, 1856).reshape(40, 40)
    plan = Plan.of([make_record(np.zeros((40, 40, 3), np.uint8), label_map=labels)])
    back = plan.warped(turn(45), 40, 40, (9, 9, 9)).warped(turn(-45), 40, 40, (7, 7, 7))
    y, x = abs(np.mgrid[:40, :40] - 19.5)
    kept, sample = x + y < 20 * np.sqrt(2), render(back, "semantic")
    np.testing.assert_array_equal(sample["label_map"], np.where(kept, labels, 255))
    np.testing.assert_array_equal(sample["image"][0], np.where(kept, 0, 7))


RANDOM_STEPS = [
    {"expand": {"prob": 0.7, "ratio": [1, 2]}},
    {"flip": {}},
    {"flip": {"direction": "vertical"}},
    {"affine": {"width": 120, "height": 90, "scale": [0.8, 1.5], "color": [0, 0, 0]}},
    {"scale": {"ratio": [0.7, 1.8]}},
    {"rescale": {"width": 131, "height": 97}},
    {"resize": {"width": 91, "height": 113}},
    {"resize_short_side": {"sizes": [60, 120], "sample": "range", "max_size": 170}},
    {"scale_jitter": {"width": 101, "height": 101, "ratio": [0.7, 2]}},
    {"crop": {"type": "relative_range", "width": 0.7, "height": 0.7}},
    {"center_crop": {"width": 83, "height": 71}},
    pad(99, 77),
    pad(110, 101, align="center"),
]


def test_image_mask_box_and_image_shape_stay_aligned_over_random_steps():
    source = np.zeros((61, 87), bool)
    source[17:45, 22:71] = True
    record = make_record(np.repeat(source[..., None], 3, 2).astype(np.uint8) * 255, [source])
    checked = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        steps = [RANDOM_STEPS[n] for n in rng.integers(len(RANDOM_STEPS), size=rng.integers(1, 6))]
        sample = first_sample(
            [record], [*steps, {"crop": {"width": 151, "height": 127}}, pad(151, 127)], seed=seed
        )
        mask, gray = sample["mask"][0], sample["image"][0]
        assert mask[gray > 128].all() and not mask[gray < 60].any(), seed  # A corner blends to a quarter.
        if mask.any():
            assert abs(sample["box"][0] - tight_box(mask)).max() <= 0.5 + 1e-4, seed
            height, width, scale_y, scale_x, offset_y, offset_x = sample["image_shape"]
            rows, columns = np.nonzero(mask)
            x, y = (columns + 0.5 - offset_x) / scale_x, (rows + 0.5 - offset_y) / scale_y
            assert (height, width) == (61, 87)
            assert x.min() > 21.999 and x.max() < 71.001 and y.min() > 16.999 and y.max() < 45.001, seed
            checked += 1
    assert checked > 90
