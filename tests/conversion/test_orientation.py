"""Which way round photos with an EXIF rotation are taken."""

import dataclasses
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import segrecord
from segrecord.conversion import run as conversion
from segrecord.core.errors import Stop
from tests.coco_sets import converted, document, encoded, pixels, problems, put, write_set
from tests.conversion.test_images import RGB, convert, tagged  # noqa: F401

# ruff: noqa: F811

# Photos whose labels are 40x30, and which only one way fits; and one that both fit.
STORED, UPRIGHT, EITHER = tagged(RGB, 6, "PNG"), tagged(np.rot90(RGB), 6, "PNG"), tagged(RGB, 3, "PNG")
WAYS = {"stored": RGB, "upright": RGB[::-1, ::-1]}


def photos(root, files, split="train"):
    write_set(root, count=len(files), split=split)
    for number, data in enumerate(files, 1):
        put(root / f"{split}/{number}.jpg", data)
    return root


def told(split):
    return [line for line in segrecord.open(split).manifest.description if line.startswith("exif")]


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
def test_where_both_fit_a_lone_photo_is_upright_unless_the_option_says_otherwise(convert, format, code):
    split = convert(tagged(RGB, code, format))
    assert np.array_equal(segrecord.open(split)[0].image, turned(RGB, code))
    assert problems(split) == [] and told(split)[0].endswith("(--exif upright)")
    assert np.array_equal(segrecord.open(convert(tagged(RGB, code, format), exif="stored"))[0].image, RGB)


def test_a_square_fits_both_ways(convert):
    data = document()
    data["images"][0].update(width=40, height=40)
    split = convert(tagged(pixels(0, 40, 40), 6, "PNG"), data)
    assert np.array_equal(segrecord.open(split)[0].image, np.rot90(pixels(0, 40, 40), -1))


def test_a_png_may_hold_its_rotation_after_its_pixels(convert):
    plain, exif = encoded(np.rot90(RGB), "PNG"), Image.Exif()
    exif[0x0112] = 6
    body = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    assert np.array_equal(segrecord.open(convert(plain[:-12] + chunk + plain[-12:]))[0].image, RGB)


@pytest.mark.parametrize(("proof", "way"), [(STORED, "stored"), (UPRIGHT, "upright")], ids=list(WAYS))
@pytest.mark.parametrize("shard_rows", [1, 9])
def test_it_follows_the_other_photos_wherever_they_come(tmp_path, proof, way, shard_rows):
    source = photos(tmp_path / "source", [EITHER, proof, proof, EITHER])
    split = converted(source, tmp_path / "out", shard_rows=shard_rows)
    images = [sample.image for sample in segrecord.open(split)]
    assert np.array_equal(images, [WAYS[way], RGB, RGB, WAYS[way]])
    assert told(split) == [
        f"exif: {way}, by the labels' size, for 2 of the rotated photos",
        f"exif: {way}, like the other photos, for 2 whose labels fit both ways (--exif {way})",
    ]
    (checked,) = conversion.convert_splits(source, tmp_path / "out", (), None, None, {"dry_run": True})
    assert checked.manifest.description == segrecord.open(split).manifest.description


def test_a_splits_own_photos_count_before_those_of_others(tmp_path):
    source = photos(tmp_path / "source", [STORED])
    converted(photos(source, [EITHER], "val"), tmp_path / "first")
    assert np.array_equal(segrecord.open(tmp_path / "first/val")[0].image, WAYS["stored"])
    converted(photos(source, [EITHER, UPRIGHT], "val"), tmp_path / "second")
    assert np.array_equal(segrecord.open(tmp_path / "second/val")[0].image, WAYS["upright"])


def test_photos_that_disagree_are_a_stop_only_for_one_that_fits_both_ways(tmp_path):
    assert len(segrecord.open(converted(photos(tmp_path / "plain", [STORED, UPRIGHT]), tmp_path / "a"))) == 2
    source = photos(tmp_path / "source", [EITHER, STORED, UPRIGHT])
    with pytest.raises(Stop, match="1 were labelled upright and 1 as stored") as raised:
        converted(source, tmp_path / "out")
    assert len(raised.value.readings) == 2
    for way in (flags.removeprefix("--exif ") for flags in raised.value.readings):
        images = [sample.image for sample in segrecord.open(converted(source, tmp_path / way, exif=way))]
        assert np.array_equal(images, [WAYS[way], RGB, RGB])


def test_a_resumed_run_forgets_a_proof_that_has_gone(tmp_path):
    source = photos(tmp_path / "source", [EITHER, STORED, b""])
    with pytest.raises(segrecord.Error, match="the file is empty"):
        converted(source, tmp_path / "out", shard_rows=1)
    for number in (2, 3):
        put(source / f"train/{number}.jpg", encoded(RGB))
    split = converted(source, tmp_path / "out", shard_rows=1)
    assert np.array_equal(segrecord.open(split)[0].image, WAYS["upright"])


@pytest.mark.parametrize(
    ("files", "way"), [([EITHER], "stored"), ([EITHER, UPRIGHT], "upright")], ids=list(WAYS)
)
def test_the_labelling_tool_counts_only_where_no_photo_tells(tmp_path, monkeypatch, files, way):
    def of_a_tool_that_ignores_exif(*arguments):
        (split,) = list_splits(*arguments)
        items = [dataclasses.replace(item, exif="stored") for item in split.listing.items]
        return [dataclasses.replace(split, listing=dataclasses.replace(split.listing, items=items))]

    list_splits = conversion.list_splits
    monkeypatch.setattr(conversion, "list_splits", of_a_tool_that_ignores_exif)
    split = converted(photos(tmp_path / "source", files), tmp_path / "out")
    assert np.array_equal(segrecord.open(split)[0].image, WAYS[way])


def test_write_stops_where_later_samples_contradict_how_earlier_ones_were_taken(tmp_path):
    labels = np.ones((30, 40), np.uint8)
    samples = [{"key": n, "image": data, "label_map": labels} for n, data in enumerate([EITHER, STORED])]
    with pytest.raises(Stop, match='exif="stored": '):
        segrecord.write(samples, tmp_path, classes=["road", "crack"])
    segrecord.write(samples, tmp_path, classes=["road", "crack"], exif="stored")
    assert np.array_equal([sample.image for sample in segrecord.open(tmp_path)], [RGB, RGB])
