import io
import os
import random
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import segrecord
from tests.coco_sets import converted, document, encoded, kinds, pixels, problems, put, write_set

Y, X = np.mgrid[:30, :40]
RGB = np.dstack([X * 6, Y * 8, X * 3 + Y * 4]).astype(np.uint8)
GREY = np.dstack([RGB[..., 2]] * 3)
DEEP = RGB.astype(np.uint16) * 256 + 77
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
    "alpha": (encoded(np.dstack([RGB, RGB[..., 0]]), "PNG"), RGB, 0),
    "grey with alpha": (encoded(RGB[..., [2, 0]], "PNG"), GREY, 0),
    "16-bit grey png": (cv2.imencode(".png", DEEP[..., 2])[1].tobytes(), GREY, 0),
    "16-bit grey tiff": (cv2.imencode(".tif", DEEP[..., 2])[1].tobytes(), GREY, 0),
    "16-bit color png": (cv2.imencode(".png", DEEP[..., ::-1])[1].tobytes(), RGB, 0),
    "16-bit color tiff": (cv2.imencode(".tif", DEEP[..., ::-1])[1].tobytes(), RGB, 0),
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
    if tolerance or "16-bit" in name:  # Recoding these would lose something.
        assert bytes(records.record(0).image.data) == data


def test_lossless_files_are_recoded_unless_their_bytes_are_to_be_kept(convert):
    data = encoded(RGB, "BMP")
    assert segrecord.open(convert(data)).record(0).image.codec == "tiles"
    assert bytes(segrecord.open(convert(data, keep_bytes=True)).record(0).image.data) == data


def tagged(rgb, code, format):
    exif = Image.Exif()
    exif[0x0112] = code
    return encoded(rgb, format, exif=exif, lossless=True)


def turned(rgb, code):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(rgb, code, "PNG")))))


@pytest.mark.parametrize(
    ("format", "code"),
    [*(("JPEG", n) for n in (5, 6, 7, 8)), ("PNG", 6), ("WEBP", 8), ("TIFF", 6), ("TIFF", 7)],
)
def test_a_quarter_turn_follows_the_annotated_size(convert, format, code):
    for stored in (RGB, RGB.swapaxes(0, 1)):
        split = convert(tagged(stored, code, format))
        if format == "JPEG":
            stored = np.asarray(Image.open(io.BytesIO(encoded(stored))))
        expected = stored if stored.shape == RGB.shape else turned(stored, code)
        assert np.array_equal(segrecord.open(split)[0].image, expected)
        assert problems(split) == []


@pytest.mark.parametrize(("format", "code"), [("PNG", 2), ("PNG", 3), ("PNG", 4), ("TIFF", 3)])
def test_where_both_fit_the_option_decides_with_a_warning(convert, caplog, format, code):
    split = convert(tagged(RGB, code, format))
    assert np.array_equal(segrecord.open(split)[0].image, turned(RGB, code))
    assert kinds(split) == ["exif-guess"]
    assert "--exif upright|stored decides" in caplog.text
    assert np.array_equal(segrecord.open(convert(tagged(RGB, code, format), exif="stored"))[0].image, RGB)


def test_a_square_is_a_guess_too(convert):
    data = document()
    data["images"][0].update(width=40, height=40)
    split = convert(tagged(pixels(0, 40, 40), 6, "PNG"), data)
    assert np.array_equal(segrecord.open(split)[0].image, np.rot90(pixels(0, 40, 40), -1))
    assert kinds(split) == ["exif-guess"]


def test_a_png_may_hold_its_rotation_after_its_pixels(convert):
    plain, exif = encoded(np.rot90(RGB), "PNG"), Image.Exif()
    exif[0x0112] = 6
    body = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    assert np.array_equal(segrecord.open(convert(plain[:-12] + chunk + plain[-12:]))[0].image, RGB)


def test_a_jpeg_with_stray_bytes_is_kept_and_noted(convert):
    split = convert(JPEG[:-2] + b"\1\2\3" * 9 + JPEG[-2:])
    assert np.array_equal(segrecord.open(split)[0].image, Image.open(io.BytesIO(JPEG)))
    assert kinds(split) == ["odd-jpeg"]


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
    "floats": (encoded(np.float32(X / 40), "TIFF"), "bad-image", "floating-point"),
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
    records = segrecord.open(converted(tmp_path / "source", tmp_path / "out", on_error="skip"))
    assert {sample.image.shape for sample in records} == {(30, 40, 3)}
    assert 50 < len(records) < count - 50
