import io
import os
import random

import numpy as np
import pytest
from PIL import Image

import segrecord
from tests.coco_sets import converted, document, encoded, kinds, pixels, problems, put, write_set

Y, X = np.mgrid[:30, :40]
RGB = np.dstack([X * 6, Y * 8, X * 3 + Y * 4]).astype(np.uint8)
GREY = np.dstack([RGB[..., 2]] * 3)
CUT_OUT = np.uint8(np.clip((X - Y) * 60, 0, 255))  # transparency, with a soft edge
PALETTE = Image.fromarray(RGB).quantize(16)
JPEG = encoded(pixels(), quality=95)


@pytest.fixture
def convert(tmp_path):
    """Converts a set whose first image, 1.jpg, holds these bytes."""

    def convert(data, annotations=None, **options):
        source = write_set(tmp_path / "source", annotations)
        put(source / "train/1.jpg", data)
        return converted(source, tmp_path / "out", overwrite=True, **options)

    return convert


# A file, the image in it, and how far a lossy format may be from that.
FORMS = {
    "grey jpeg": (encoded(RGB[..., 2], quality=98), GREY, 2),
    "progressive": (encoded(RGB, progressive=True, quality=98, subsampling=0), RGB, 4),
    "cmyk": (encoded(Image.fromarray(RGB).convert("CMYK"), quality=98), RGB, 4),
    "bytes after the end": (encoded(RGB, quality=98, subsampling=0) + bytes(99), RGB, 4),
    "png": (encoded(RGB, "PNG"), RGB, 0),
    "grey png": (encoded(RGB[..., 2], "PNG"), GREY, 0),
    "one bit": (encoded(Image.fromarray(X > Y), "PNG"), np.dstack([(X > Y) * 255] * 3), 0),
    "palette": (
        encoded(PALETTE, "PNG", transparency=bytes(16)),
        np.reshape(PALETTE.getpalette(), (-1, 3))[PALETTE],
        0,
    ),
    "alpha": (encoded(np.dstack([RGB, CUT_OUT]), "PNG"), RGB, 0),
    "grey with alpha": (encoded(np.dstack([RGB[..., 2], CUT_OUT]), "PNG"), GREY, 0),
    "bmp": (encoded(RGB, "BMP"), RGB, 0),
    "tiff": (encoded(RGB, "TIFF", compression="tiff_lzw"), RGB, 0),
    "webp": (encoded(RGB, "WEBP", lossless=True), RGB, 0),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_right_rgb_image(convert, name):
    data, expected, tolerance = FORMS[name]
    split = convert(data)
    records = segrecord.open(split)
    image = records[0].image
    assert (image.dtype, image.shape, problems(split)) == (np.uint8, (30, 40, 3), [])
    assert np.abs(image.astype(int) - expected).max() <= tolerance
    if tolerance:  # Recoding these would lose something.
        assert bytes(records.record(0).image.data) == data


def test_lossless_files_are_recoded_unless_their_bytes_are_to_be_kept(convert):
    data = encoded(RGB, "BMP")
    assert segrecord.open(convert(data)).record(0).image.codec == "tiles"
    assert bytes(segrecord.open(convert(data, keep_bytes=True)).record(0).image.data) == data


def tagged(rgb, code, format):
    exif = Image.Exif()
    exif[0x0112] = code
    return encoded(rgb, format, exif=exif, lossless=True)


@pytest.mark.parametrize(
    "data",
    [
        JPEG[:-2] + b"\1\2\3" * 9 + JPEG[-2:],
        JPEG[:-2] + bytes(500) + JPEG[-2:],
        JPEG.replace(b"\xff\xdb", bytes(range(1, 99)) + b"\xff\xdb", 1),
    ],
    ids=["a filler", "zeros", "in the header"],
)
def test_a_jpeg_with_stray_bytes_is_kept_and_noted(convert, data):
    split = convert(data)
    assert np.array_equal(segrecord.open(split)[0].image, Image.open(io.BytesIO(JPEG)))
    assert kinds(split) == ["odd-jpeg"]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_flat_jpeg_may_hold_many_zeros(tmp_path, optimize, progressive):
    image = np.zeros((600, 800, 3), np.uint8)
    image[-8:] = pixels(0, 8, 800)
    data = encoded(image, optimize=optimize, progressive=progressive)
    assert (bytes(64) in data) == (optimize or progressive)
    segrecord.write([{"key": "a", "image": data, "label_map": None}], tmp_path, classes=["any"])
    assert problems(tmp_path / "train") == []


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("damage", "most_missed"), [("zeros", 0), ("noise", 25)])
def test_a_jpeg_with_a_damaged_stretch_is_an_error(tmp_path, damage, most_missed, optimize):
    """Noise that decodes to the right number of blocks cannot be seen."""
    whole, generator = encoded(pixels(0, 128, 128), optimize=optimize), np.random.default_rng(0)
    files = {"whole": whole}
    for start in range(1000, 8000, 70):
        stretch = bytes(64) if damage == "zeros" else generator.integers(0, 255, 200, np.uint8).tobytes()
        files[str(start)] = whole[:start] + stretch + whole[start + len(stretch) :]
    samples = [{"key": key, "image": data, "label_map": None} for key, data in files.items()]
    segrecord.write(samples, tmp_path, classes=["any"], on_error="skip")
    kept = segrecord.open(tmp_path).column("key")
    assert kept[0] == "whole" and len(kept) - 1 <= most_missed
    assert all(
        "damaged" in each["cause"] for each in problems(tmp_path / "train") if each["item"][6:] not in kept
    )


BAD = {
    "wrong size": (encoded(pixels(0, 15, 20)), "wrong-size", "is 20x15, but its annotations say 40x30"),
    "swapped, with no exif": (
        encoded(pixels(0, 40, 30)),
        "wrong-size",
        "is 30x40, but its annotations say 40x30",
    ),
    "empty": (b"", "bad-image", "the file is empty"),
    "a web page": (b"<html>404</html>", "bad-image", "not a JPEG, PNG"),
    "cut jpeg": (JPEG[:1000], "bad-image", "truncated"),
    "cut in its header": (JPEG[:200], "bad-image", "truncated"),
    "no end marker": (JPEG[:-2], "bad-image", "truncated"),
    "cut, with an end marker": (JPEG[:1000] + JPEG[-2:], "bad-image", "truncated"),
    "zeroed tail": (JPEG[:1000].ljust(len(JPEG), b"\0"), "bad-image", "truncated"),
    "cut png": (encoded(pixels(), "PNG")[:2000], "bad-image", "truncated"),
    "tiff of no pages": (b"II*\0\xff\xff\xff\x7f", "bad-image", "it has no image"),
    "cut bmp": (encoded(pixels(), "BMP")[:2000], "bad-image", "truncated"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_is_an_error_or_is_skipped(convert, name):
    data, kind, cause = BAD[name]
    with pytest.raises(segrecord.Error, match=f"train/1.jpg: image 1: .*{cause}"):
        convert(data)
    split = convert(data, on_error="skip")
    assert (segrecord.open(split).column("key"), kinds(split)) == (["2", "3"], [kind])


@pytest.mark.parametrize(
    "stand_in", [lambda path: None, os.mkfifo, os.mkdir, lambda path: path.symlink_to("gone")]
)
def test_an_image_that_is_missing_or_not_a_file(tmp_path, stand_in):
    source = write_set(tmp_path / "source")
    (source / "train/2.jpg").unlink()
    stand_in(source / "train/2.jpg")
    with pytest.raises(segrecord.Error, match=r"image 2: .*(missing|not a file)"):
        converted(source, tmp_path / "out")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fuzzed_image_is_refused_or_decodes_at_its_size(tmp_path):
    count, generator = 400, random.Random(0)
    files = [*(form[0] for form in FORMS.values()), *(tagged(RGB, 3, each) for each in ("JPEG", "TIFF"))]
    put(tmp_path / "source/result.json", document(count))
    for number in range(count):
        data = bytearray(generator.choice(files))
        data[generator.randrange(min(generator.choice([60, 300, 9999]), len(data)))] ^= (
            1 << generator.randrange(8)
        )
        put(tmp_path / f"source/images/{number + 1}.jpg", bytes(data))
    options = {"on_error": "skip", "white_level": 65535, "bands": [1, 2, 3], "exif": "upright"}
    records = segrecord.open(converted(tmp_path / "source", tmp_path / "out", **options))
    assert {sample.image.shape for sample in records} == {(30, 40, 3)}
    assert 50 < len(records) < count - 50
