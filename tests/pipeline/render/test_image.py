"""The rendered image against NumPy and OpenCV, for each interpolation, under crops and flips."""

import tracemalloc

import cv2
import mmcv
import numpy as np
import pytest

from segrecord.config.output import OutputOptions
from segrecord.core.record import Encoded, Record
from segrecord.pipeline import frames
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.rgb import RgbPainter
from segrecord.store import codecs
from tests.pipeline.sets import hwc, make_record, noise, render


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_normalising_equals_mmcv(dtype, channels):
    image = noise(np.random.default_rng(2), 33, 47)
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    plan = Plan.of([make_record(image)]).resized(61, 39).padded(0, 0, 64, 40, (10, 20, 30))
    padded = mmcv.impad(mmcv.imresize(image, (61, 39)), shape=(40, 64), pad_val=(10, 20, 30))
    expected = mmcv.imnormalize(padded, np.array(mean), np.array(std), to_rgb=channels == "bgr")
    result = hwc(render(plan, dtype=dtype, channels=channels, mean=mean, std=std))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=2**-11 if dtype == "float16" else 1e-6, atol=1e-6)


@pytest.mark.parametrize("shrink", [1.5, 2.3, 4.1, 9])
def test_reduced_decoding_keeps_the_image_in_place(shrink):
    y, x = np.mgrid[:203, :245]
    ramp = np.dstack([x, y, x // 2 + y // 2]).astype(np.uint8)
    data = cv2.imencode(".jpg", ramp[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    plan = (
        Plan.of([Record("ramp", 203, 245, Encoded(codecs.JPEG, data))]).scaled(1 / shrink, "linear").flipped()
    )
    difference = hwc(render(plan, reduced_decode=True)).astype(int) - hwc(render(plan))
    # The ramp climbs one level a source pixel, so a shift would show as a bias.
    assert abs(difference.mean(axis=(0, 1))).max() < 0.5
    assert difference.any() == (shrink > 2)


METHODS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}


def drawn(plan):
    out = np.empty((3, plan.height, plan.width), np.uint8)
    RgbPainter(OutputOptions()).draw_upright(plan.layers[0], 0, out)
    return out.transpose(1, 2, 0)


def resized(image, width, height, interpolation):
    if interpolation != "nearest":
        return cv2.resize(image, (width, height), interpolation=METHODS[interpolation])
    rows, columns = ((2 * np.arange(n) + 1) * was // (2 * n) for n, was in zip((height, width), image.shape))
    return image[rows][:, columns]


@pytest.fixture
def asked(monkeypatch):
    """Gives the renderer exactly the parts that it asks for, and lists them."""
    rects = []

    def part(record, rect):
        x0, y0, x1, y1 = rect
        rects.append(rect)
        return codecs.ImagePart(codecs.decode_image(record)[y0:y1, x0:x1].copy(), x0, y0)

    monkeypatch.setattr(frames, "image_part", part)
    return rects


@pytest.mark.parametrize("interpolation", ["nearest", *METHODS])
def test_crops_of_each_interpolation_are_those_of_the_whole_resized_image(interpolation, asked):
    different = total = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        width, height = rng.integers(4, 60, 2).tolist()
        source = rng.integers(4, 90, 2) if seed % 4 else rng.integers(1, 4, 2) * (height, width)
        image = noise(rng, *source)
        (x0, x1), (y0, y1) = (sorted(rng.choice(side + 1, 2, False).tolist()) for side in (width, height))
        plan = Plan.of([make_record(image)]).resized(width, height, interpolation)
        plan, expected = plan.cropped(x0, y0, x1 - x0, y1 - y0), resized(image, width, height, interpolation)
        expected = expected[y0:y1, x0:x1]
        if seed % 2 and interpolation != "linear":
            plan, expected = plan.flipped(), expected[:, ::-1]
        difference = abs(drawn(plan).astype(int) - expected)
        assert difference.max() <= 1, seed
        different, total = different + np.count_nonzero(difference), total + difference.size
    # OpenCV's own cubic filter is in fixed point where it lacks Intel's library.
    allowed = {"cubic": 1e-4 if cv2.ipp.useIPP() else 0.1, "area": 1e-4, "linear": 0, "nearest": 0}
    assert different <= allowed[interpolation] * total


@pytest.mark.parametrize("interpolation", ["nearest", *METHODS])
@pytest.mark.parametrize("factor", [0.4, 2])
def test_a_crop_reads_and_computes_only_what_it_covers(interpolation, factor, asked):
    plan = Plan.of([make_record(np.zeros((2000, 3000, 3), np.uint8))]).scaled(factor, interpolation)
    plan = plan.cropped(400, 300, 40, 20)
    drawn(plan)
    tracemalloc.start()
    drawn(plan)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(np.array(asked[0]) - np.array([400, 300, 440, 320]) / factor).max() <= 3
    assert peak < 200_000  # The resized image has 2.9 MB or more.
