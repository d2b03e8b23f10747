"""Reducing images to 8-bit RGB: on request, and where they lie among ordinary pictures."""

import io

import cv2
import numpy as np
import pytest
import tifffile

import segrecord
from segrecord.core.errors import Stop
from tests.coco_sets import converted, encoded, pixels, problems, put, write_set
from tests.conversion.test_images import CUT_OUT, RGB

BANDS = np.dstack([pixels(0), pixels(1)])[..., :5]


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **{"photometric": "minisblack", **options})
    return buffer.getvalue()


def by_opencv(suffix, values):
    return cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


def image_of(split):
    return segrecord.open(split)[0].image


def beside_a_picture(folder, data):
    source = write_set(folder / "source", count=2)
    put(source / "train/1.png", data)
    annotations = source / "annotations/instances_train.json"
    annotations.write_text(annotations.read_text().replace("1.jpg", "1.png"))
    return source


@pytest.fixture
def convert(tmp_path):
    return lambda data, **options: converted(
        beside_a_picture(tmp_path, data), tmp_path / "out", overwrite=True, **options
    )


@pytest.fixture
def answers(tmp_path, run):
    """The stop that an image causes, and the image that each of its readings gives on the command line."""

    def answers(data):
        source = beside_a_picture(tmp_path, data)
        with pytest.raises(Stop, match=r"train/1.png: image 1: ") as raised:
            converted(source, tmp_path / "stopped", on_error="skip")
        images = {}
        for flags in raised.value.readings:
            assert run("convert", source, tmp_path / "out", "--overwrite", *flags.split()).status == 0
            assert problems(tmp_path / "out/train") == []
            images[flags] = image_of(tmp_path / "out")
        return raised.value.cause, images

    return answers


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("image", [RGB, RGB[..., 2]], ids=["color", "grey"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bits_are_a_stop_that_offers_the_level_in_use(answers, suffix, image, bits):
    cause, images = answers(by_opencv(suffix, image.astype(np.uint16) << bits - 8))
    assert "16 bits" in cause and list(images) == [f"--white-level {2**bits - 1}"]
    assert np.abs(images.popitem()[1].astype(int) - np.atleast_3d(image)).max() <= 1


@pytest.mark.parametrize(("top", "level"), [(1, 1), (10, 10), (255, 255), (4095, 4095)])
def test_floats_are_a_stop(answers, top, level):
    cause, images = answers(tiff(np.float32(RGB[..., 0] / 255 * top)))
    assert "floating-point" in cause
    assert np.array_equal(images[f"--white-level {level}"], RGB[..., [0, 0, 0]]) and len(images) == 1


def test_no_level_is_offered_for_decibels(convert):
    with pytest.raises(segrecord.Error, match="below zero") as raised:
        convert(tiff(np.float32(RGB[..., 0]) / 10 - 22), on_error="skip")
    assert not isinstance(raised.value, Stop)


FIRST_THREE, FOUR = {"--bands 1,2,3": [0, 1, 2]}, BANDS[..., :4]
# A file of `BANDS`, the cause of its stop, and the bands that each reading gives.
MORE_BANDS = {
    "infrared": (tiff(FOUR, photometric="rgb", extrasamples=["unspecified"]), "4 bands", FIRST_THREE),
    "five": (tiff(BANDS, planarconfig="contig"), "5 bands", FIRST_THREE),
    "two": (
        tiff(BANDS[..., :2], planarconfig="contig"),
        "2 bands",
        {"--bands 1,1,1": [0, 0, 0]},
    ),
    "pages": (tiff(BANDS.transpose(2, 0, 1)), "5 bands", FIRST_THREE),
    "color pages": (tiff(np.stack([BANDS[..., :3], RGB]), photometric="rgb"), "6 bands", FIRST_THREE),
    "deep too": (
        tiff(BANDS.astype(np.uint16), planarconfig="contig"),
        "5 bands, and its values have 16 bits",
        {"--bands 1,2,3 --white-level 255": [0, 1, 2]},
    ),
    "alpha of a png": (encoded(FOUR, "PNG"), "alpha", FIRST_THREE),
    "alpha of a webp": (encoded(FOUR, "WEBP", lossless=True, exact=True), "alpha", FIRST_THREE),
    "alpha of a tiff": (tiff(FOUR, photometric="rgb", extrasamples=["unassalpha"]), "alpha", FIRST_THREE),
    "alpha of 16 bits": (
        cv2.imencode(".png", FOUR[..., [2, 1, 0, 3]] * np.uint16(257))[1].tobytes(),
        "alpha",
        FIRST_THREE,
    ),
    "alpha beside grey": (
        encoded(BANDS[..., :2], "PNG"),
        "alpha",
        {"--bands 1,2,3": [0, 0, 0]},
    ),
}


@pytest.mark.parametrize("name", MORE_BANDS)
def test_bands_that_would_be_lost_are_a_stop(answers, name):
    data, words, expected = MORE_BANDS[name]
    cause, images = answers(data)
    assert words in cause and list(images) == list(expected)
    assert all(np.array_equal(images[flags], BANDS[..., bands]) for flags, bands in expected.items())


@pytest.mark.parametrize("colors", [RGB, 0 * RGB], ids=["infrared", "a drawing in alpha alone"])
def test_alpha_that_holds_a_picture_in_every_image_may_be_kept(tmp_path, run, colors):
    image, source = np.dstack([colors, BANDS[..., 3] if colors.any() else CUT_OUT]), tmp_path / "source"
    put(source / "images/a.png", encoded(image, "PNG"))
    put(source / "masks/a.png", encoded(CUT_OUT // 255, "PNG"))
    with pytest.raises(Stop, match=r"holds a picture and not transparency\. Say") as raised:
        converted(source, tmp_path / "out")
    expected = {"--bands 1,2,3": [0, 1, 2], "--bands 1,2,3,4": [0, 1, 2, 3], "--bands 4": [3, 3, 3]}
    assert list(raised.value.readings) == list(expected)
    for flags, bands in expected.items():
        assert run("convert", source, tmp_path / "out", "--overwrite", *flags.split()).status == 0
        assert np.array_equal(image_of(tmp_path / "out"), image[..., bands])


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_one_deep_image_among_many_stops_before_any_work(tmp_path, suffix):
    for number in range(20):
        values = RGB * np.uint16([16]) if number == 18 else RGB
        put(tmp_path / f"source/images/{number}{suffix}", by_opencv(suffix, values))
        put(tmp_path / f"source/masks/{number}.png", encoded(CUT_OUT // 255, "PNG"))
    with pytest.raises(Stop, match=f"18{suffix}: .* Of the 20 images, 1 is of this form") as raised:
        converted(tmp_path / "source", tmp_path / "out")
    assert not (tmp_path / "out").exists() and list(raised.value.readings) == ["--white-level 4095"]
    records = segrecord.open(converted(tmp_path / "source", tmp_path / "out", white_level=4095))
    assert max(np.abs(sample.image.astype(int) - RGB).max() for sample in records) <= 1


def test_the_level_that_is_offered_suits_the_brightest_of_several_images(tmp_path):
    for number, factor in enumerate([np.uint16([1]), np.uint16([16]), np.uint16([4]), np.uint8([1])]):
        put(tmp_path / f"source/images/{number}.png", by_opencv(".png", RGB * factor))
        put(tmp_path / f"source/masks/{number}.png", encoded(CUT_OUT // 255, "PNG"))
    with pytest.raises(Stop, match="--white-level 4095: "):
        converted(tmp_path / "source", tmp_path / "out")


def test_a_stop_comes_back_from_a_worker(tmp_path):
    source = write_set(tmp_path / "source")
    put(source / "train/3.jpg", by_opencv(".png", RGB * np.uint16([16])))
    with pytest.raises(Stop, match=r"3.jpg: image 3: .*\n  --white-level 4095: "):
        converted(source, tmp_path / "out", workers=2, shard_rows=1)
    assert not (tmp_path / "out/train/manifest.json").exists()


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
    with pytest.raises(segrecord.Error, match=r"(?s)(floating-point|signed).*--white-level"):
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
    with pytest.raises(segrecord.Error, match=f"(?s)it has {count} bands.*--bands"):
        convert(data)
    with pytest.raises(segrecord.Error, match=f"it has {count} bands, and no band 6"):
        convert(data, bands=[6, 2, 1])
    assert np.array_equal(image_of(convert(data, bands=[4, 1, 2])), BANDS[..., [3, 0, 1]])


def test_chosen_bands_take_a_white_level(convert):
    data = tiff(BANDS.astype(np.uint16) * 4, planarconfig="contig")
    with pytest.raises(Stop, match="--white-level 1023: "):
        convert(data, bands=[3, 2, 1])
    assert np.array_equal(image_of(convert(data, bands=[3, 2, 1], white_level=1020)), BANDS[..., 2::-1])


def with_overview(values):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(values, photometric="rgb")
        writer.write(values[::2, ::2], photometric="rgb", subfiletype=1)
    return buffer.getvalue()


NOTHING_LOST = {
    "alpha": tiff(np.dstack([RGB, CUT_OUT]), photometric="rgb", extrasamples=["unassalpha"]),
    "unmarked and opaque": tiff(np.dstack([RGB, CUT_OUT | 255]), photometric="rgb", extrasamples=[0]),
    "evenly translucent": encoded(np.dstack([RGB, CUT_OUT * 0 + 99]), "PNG"),
    "three pages": tiff(RGB.transpose(2, 0, 1)),
    "three greys": tiff(RGB, planarconfig="contig"),
    "overview": with_overview(RGB),
}


@pytest.mark.parametrize("name", NOTHING_LOST)
def test_an_image_that_loses_nothing_converts_and_still_takes_bands(convert, name):
    split = convert(NOTHING_LOST[name])
    assert np.array_equal(image_of(split), RGB) and problems(split) == []
    assert np.array_equal(image_of(convert(NOTHING_LOST[name], bands=[3, 3, 1])), RGB[..., [2, 2, 0]])


@pytest.mark.parametrize("count", [3, 5])
def test_an_orientation_tag_applies(convert, count):
    stored = np.rot90(BANDS[..., :count]).astype(np.uint16) * 16
    data = tiff(stored, photometric="rgb", planarconfig="contig", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(image_of(convert(data, white_level=255 * 16, bands=[1, 2, 3])), BANDS[..., :3])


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
    "gray and alpha": (
        lambda by: tiff(np.dstack([GRAY, CUT_OUT | 255]) * np.uint16([by]), extrasamples=["unassalpha"]),
        GRAY,
    ),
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
    with pytest.raises(segrecord.Error, match=r"(?s)(floating-point|signed).*--white-level"):
        convert(data)


@pytest.mark.parametrize(
    "data", [tiff(BANDS[..., :2], planarconfig="contig"), tiff(BANDS[..., :2].transpose(2, 0, 1))]
)
def test_three_can_be_chosen_from_two_bands_or_pages(convert, data):
    assert np.array_equal(image_of(convert(data, bands=[2, 1, 2])), BANDS[..., [1, 0, 1]])


@pytest.mark.parametrize(("type", "no_data"), [("u2", 65535), ("i2", 32767), ("f4", 3.4e38), ("f4", np.nan)])
def test_outliers_do_not_raise_the_level_that_is_offered(convert, type, no_data):
    values = RGB[..., 0].astype(type) * 16
    values[:2], values[20, 20] = no_data, 30000
    with pytest.raises(Stop, match="--white-level 4095: "):
        convert(tiff(values))


@pytest.mark.parametrize(("level", "looks"), [(65535, "black"), (1, "mostly white")])
def test_a_white_level_that_does_not_suit_an_image_is_warned_of(convert, caplog, level, looks):
    (problem,) = problems(convert(by_opencv(".png", RGB.astype(np.uint16)), white_level=level))
    assert problem["cause"].endswith(f"looks {looks}") and f"with --white-level {level}" in caplog.text
