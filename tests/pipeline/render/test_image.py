import cv2
import mmcv
import numpy as np
import pytest

from segrecord.core.record import Encoded, Record
from segrecord.pipeline.plan import Plan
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
