"""Images with more than 8 bits, or more than three bands."""

import io

import cv2
import numpy as np
import pytest
import tifffile

import segrecord
from tests.coco_sets import encoded, kinds, pixels, problems
from tests.conversion.test_images import RGB, convert  # noqa: F401

# ruff: noqa: F811

BANDS = np.dstack([pixels(0), pixels(1)])[..., :5]


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **{"photometric": "minisblack", **options})
    return buffer.getvalue()


def by_opencv(suffix, values):
    return cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


def image_of(split):
    return segrecord.open(split)[0].image


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("image", [RGB, RGB[..., 2]], ids=["color", "grey"])
@pytest.mark.parametrize("factor", [1, 16, 64])
def test_a_dim_16_bit_image_is_warned_of_and_a_white_level_restores_it(
    convert, caplog, suffix, image, factor
):
    data = by_opencv(suffix, image.astype(np.uint16) * factor)
    (problem,) = problems(convert(data))
    assert problem["kind"] == "dim-image" and f"{int(image.max()) * factor:,} of 65,535" in problem["cause"]
    assert "--white-level" in caplog.text
    split = convert(data, white_level=255 * factor)
    assert (image_of(split) == np.atleast_3d(image)).all() and not problems(split)


def test_a_white_level_clips_serves_floats_and_leaves_8_bit_images_alone(convert):
    values = np.resize(np.float32([-1, 0, 0.2, 1, 7, np.nan, np.inf, 0.4]), (30, 40))
    assert image_of(convert(tiff(values), white_level=1))[0, :8, 1].tolist() == [
        0,
        0,
        51,
        255,
        255,
        0,
        255,
        102,
    ]
    with pytest.raises(segrecord.Error, match=r"floating-point.*--white-level"):
        convert(tiff(values))
    assert np.array_equal(image_of(convert(encoded(RGB, "PNG"), white_level=4095)), RGB)


LAYOUTS = {
    "interleaved": lambda values: tiff(values, planarconfig="contig"),
    "planar": lambda values: tiff(values.transpose(2, 0, 1), planarconfig="separate", compression="zlib"),
    "tiled, big-endian": lambda values: tiff(values, planarconfig="contig", tile=(16, 16), byteorder=">"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("count", "scale"), [(4, np.uint16(257)), (5, np.uint8(1))])
def test_many_bands_are_counted_and_three_can_be_chosen(convert, layout, count, scale):
    data = LAYOUTS[layout](BANDS[..., :count].astype(scale.dtype) * scale)
    with pytest.raises(segrecord.Error, match=f"it has {count} bands.*--bands"):
        convert(data)
    with pytest.raises(segrecord.Error, match=f"it has {count} bands, and no band 6"):
        convert(data, bands=[6, 2, 1])
    assert np.array_equal(image_of(convert(data, bands=[4, 1, 2])), BANDS[..., [3, 0, 1]])


def test_chosen_bands_take_a_white_level(convert):
    data = tiff(BANDS.astype(np.uint16) * 4, planarconfig="contig")
    assert kinds(convert(data, bands=[3, 2, 1])) == ["dim-image"]
    assert np.array_equal(image_of(convert(data, bands=[3, 2, 1], white_level=1020)), BANDS[..., 2::-1])


@pytest.mark.parametrize(
    ("data", "expected", "warned"),
    [
        (tiff(BANDS[..., :4], photometric="rgb", extrasamples=["unassalpha"]), [0, 1, 2], ""),
        (tiff(BANDS[..., :3], planarconfig="contig"), [0, 1, 2], ""),
        (tiff(BANDS[..., :4], photometric="rgb", extrasamples=["unspecified"]), [0, 1, 2], "4 bands"),
        (tiff(BANDS.transpose(2, 0, 1)), [0, 0, 0], "5 pages"),
    ],
    ids=["alpha", "three greys", "infrared", "pages"],
)
def test_a_tiff_that_has_a_natural_reading_converts_and_still_takes_bands(convert, data, expected, warned):
    split = convert(data)
    assert np.array_equal(image_of(split), BANDS[..., expected])
    assert [warned in each["cause"] for each in problems(split)] == [True] * bool(warned)
    assert np.array_equal(image_of(convert(data, bands=[3, 3, 1])), BANDS[..., [2, 2, 0]])


@pytest.mark.parametrize("count", [3, 5])
def test_an_orientation_tag_applies(convert, count):
    stored = np.rot90(BANDS[..., :count]).astype(np.uint16) * 16
    data = tiff(stored, photometric="rgb", planarconfig="contig", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(image_of(convert(data, white_level=255 * 16)), BANDS[..., :3])


def test_a_cut_file_of_many_bands_is_an_error(convert):
    with pytest.raises(segrecord.Error, match="damaged or truncated"):
        convert(tiff(BANDS, planarconfig="contig")[:3000], bands=[1, 2, 3])


def planar(values, **options):
    return tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)


GRAY = RGB[..., :1]
# Each writes values from 0 to 255 times a factor, and has the picture that they show.
DEEP = {
    "planar": (lambda by: planar(RGB * np.uint16([by])), RGB),
    "planar, compressed": (lambda by: planar(RGB * np.uint16([by]), compression="zlib"), RGB),
    "gray and alpha": (lambda by: tiff(RGB[..., :2] * np.uint16([by]), extrasamples=["unassalpha"]), GRAY),
    "zero is white": (lambda by: tiff(~GRAY[..., 0] * np.uint16([by]), photometric="miniswhite"), GRAY),
}


@pytest.mark.parametrize("name", DEEP)
def test_every_layout_of_a_16_bit_tiff_gives_its_picture(convert, name):
    write, expected = DEEP[name]
    assert (image_of(convert(write(257))) == expected).all()
    assert (image_of(convert(write(16), white_level=255 * 16)) == expected).all()


@pytest.mark.parametrize("type", ["<i1", "<i2", ">i2", "<u4", "<f2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_a_white_level_serves_every_type_of_value(convert, type, photometric):
    values = (RGB if photometric == "rgb" else RGB[..., 0]) // 3
    data = tiff(values.astype(type), photometric=photometric, byteorder=type[0], compression="zlib")
    assert (image_of(convert(data, white_level=85)) == np.atleast_3d(values) * 3).all()
    with pytest.raises(segrecord.Error, match=r"floating-point.*--white-level"):
        convert(data)


@pytest.mark.parametrize(
    "data", [tiff(BANDS[..., :2], planarconfig="contig"), tiff(BANDS[..., :2].transpose(2, 0, 1))]
)
def test_three_can_be_chosen_from_two_bands_or_pages(convert, data):
    assert np.array_equal(image_of(convert(data, bands=[2, 1, 2])), BANDS[..., [1, 0, 1]])


def test_outliers_do_not_hide_that_an_image_is_dim(convert):
    values = RGB[..., 0].astype(np.uint16) * 16
    values[:10], values[20, 20] = 65535, 40000
    assert kinds(convert(by_opencv(".png", values))) == ["dim-image"]


@pytest.mark.parametrize(("level", "looks"), [(65535, "black"), (1, "mostly white")])
def test_a_white_level_that_does_not_suit_an_image_is_warned_of(convert, caplog, level, looks):
    (problem,) = problems(convert(by_opencv(".png", RGB.astype(np.uint16)), white_level=level))
    assert problem["cause"].endswith(f"looks {looks}") and f"with --white-level {level}" in caplog.text
