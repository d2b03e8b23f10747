"""The steps that change pixels and no label, against mmcv and OpenCV by way of the plain engine."""

import cv2
import numpy as np
import pytest

from segrecord.pipeline import plain
from segrecord.pipeline.steps.color import BoxBlur, ColorChanges, Distortion, HsvGains, SsdChanges
from tests.pipeline.sets import hwc, make_batches, make_record, noise, pad, samples_of


def some_changes():
    rng = np.random.default_rng(5)
    for made in np.ndindex(2, 2, 2, 2, 2):
        drawn = rng.uniform(-32, 32), rng.uniform(0.5, 1.5), rng.uniform(0.5, 1.5), rng.uniform(-18, 18)
        yield ColorChanges(*np.where(made[:4], drawn, [0, 1, 1, 0]).tolist(), bool(made[4]))


def recolored(change, image):
    pixels = image.reshape(-1, 3).T.copy()
    change(pixels)
    return pixels.T.reshape(image.shape).astype(int)


# Every third level, so that grays, ties between channels and both ends are among the colors.
COLORS = np.mgrid[:256:3, :256:3, :256:3].reshape(3, -1, 86).transpose(1, 2, 0).astype(np.uint8, order="C")


def test_photometric_differs_from_mmcv_only_where_rounding_ties():
    for changes in some_changes():
        distortion = Distortion(changes, [2, 0, 1])
        difference = abs(recolored(distortion, COLORS) - plain.recolor(COLORS, [distortion]))
        assert difference.max() <= 1 and difference.mean() < 0.001


def test_ssd_color_differs_from_opencv_only_where_rounding_ties():
    for changes in some_changes():
        difference = abs(
            recolored(SsdChanges(changes), COLORS) - plain.recolor(COLORS, [SsdChanges(changes)])
        )
        assert difference.max() <= np.ceil(changes.contrasts()[1]) and difference.mean() < 0.01


@pytest.mark.parametrize("gains", [(1.012, 1.6, 0.7), (0.987, 0.35, 1.38), (1.93, 1, 1), (0, 0, 2)])
def test_hsv_differs_from_opencv_only_where_rounding_ties(gains):
    difference = abs(recolored(HsvGains(*gains), COLORS) - plain.recolor(COLORS, [HsvGains(*gains)]))
    assert difference.max() <= 1 and difference.mean() < 0.01


def test_hsv_draws_each_gain_from_its_own_range():
    record = make_record(np.full((1, 1, 3), (60, 120, 120), np.uint8))  # hue 90, saturation 128, value 120
    steps = [pad(1, 1), {"hsv": {"hue": 0.1, "saturation": 0.5, "value": 0.25}}]
    pixels = np.hstack([hwc(each) for each in samples_of(make_batches([record] * 300, steps))])
    gains = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)[0] / [90, 128, 120]
    np.testing.assert_allclose(gains.min(axis=0), [0.9, 0.5, 0.75], atol=0.03)
    np.testing.assert_allclose(gains.max(axis=0), [1.1, 1.5, 1.25], atol=0.03)


@pytest.mark.parametrize("step", ["photometric", "ssd_color", "hsv"])
def test_color_steps_change_what_is_on_the_canvas_and_no_later_pad(step):
    record = make_record(np.full((4, 4, 3), (90, 140, 60), np.uint8), [np.eye(4, dtype=bool)])
    steps = [pad(6, 4, color=[90, 140, 60]), step, pad(8, 4, color=[1, 2, 3])]
    samples = samples_of(make_batches([record] * 40, steps))
    for sample in samples:
        assert abs(hwc(sample)[:, :6].astype(int) - hwc(sample)[0, 0]).max() <= 1
        assert (hwc(sample)[:, 6:] == [1, 2, 3]).all()
        np.testing.assert_array_equal(sample["mask"][0], np.eye(4, 8, dtype=bool))
    assert len({hwc(sample)[0, 0].tobytes() for sample in samples}) > 25


@pytest.mark.parametrize("size", [1, 3, 9, 99])
def test_the_box_blur_is_opencvs(size):
    for height, width in [(1, 1), (2, 5), (7, 1), (33, 120)]:
        image = noise(np.random.default_rng(size), height, width)
        difference = abs(BoxBlur(size)(image).astype(int) - cv2.blur(image, (size, size)))
        assert difference.max() <= (size > 9)  # With large squares, OpenCV's quotient is a little off.


def test_blur_takes_each_odd_size_and_spares_a_later_pad():
    image = noise(np.random.default_rng(0), 12, 15)
    steps = [{"blur": {"prob": 0.75, "size": [2, 7]}}, pad(18, 12)]
    sizes = []
    for sample in samples_of(make_batches([make_record(image)] * 200, steps)):
        (size,) = [n for n in (1, 3, 5, 7) if np.array_equal(hwc(sample)[:, :15], cv2.blur(image, (n, n)))]
        assert not hwc(sample)[:, 15:].any()
        sizes.append(size)
    np.testing.assert_allclose(np.bincount(sizes)[1::2] / 200, 0.25, atol=0.1)
