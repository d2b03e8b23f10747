"""One layer's pixels against OpenCV, for each interpolation, under crops and flips."""

import tracemalloc

import cv2
import numpy as np
import pytest

from segrecord.pipeline import frames
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render.image import BYTES, prepare_layer
from segrecord.store import codecs
from tests.pipeline.sets import make_record, noise

METHODS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}


def drawn(plan):
    out = np.empty((3, plan.height, plan.width), np.uint8)
    prepare_layer(plan.layers[0], 0, BYTES, False)(out)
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
