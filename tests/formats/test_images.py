"""The size and orientation of image files, held to Pillow's own turning."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from segrecord.formats import images
from tests.coco_sets import encoded, pixels

STORED = pixels(0, 6, 8)


def tagged(format, code):
    exif = Image.Exif()
    exif[0x0112] = code
    return encoded(STORED, format, exif=exif, lossless=True)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("code", range(1, 9))
def test_a_probe_turns_the_decoded_pixels_either_way(format, code):
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged("PNG", code)))))
    data = tagged(format, code)
    probe = images.probe(data)
    assert (probe.orientation, probe.upright_size) == (code, upright.shape[:2])
    for decoded in (images.decode(data), np.asarray(images.open_image(data))):
        assert decoded.shape[:2] == probe.size
        assert np.array_equal(images.orient(decoded, probe.to_upright), upright)
        assert np.array_equal(images.orient(decoded, probe.to_stored), STORED)


def test_a_tiff_that_pillow_has_no_mode_for_is_probed_too():
    file = io.BytesIO()
    tifffile.imwrite(file, np.zeros((6, 8), "f8"), extratags=[(274, "H", 1, 6)])
    assert images.probe(file.getvalue()) == ((8, 6), 6, True)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "PPM"])
def test_the_limit_that_a_process_sets_for_pillow_does_not_apply(monkeypatch, format):
    data = encoded(STORED, format)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(images.open_image(data), expected)
