"""A crop of a JPEG costs about its own pixels. The oracles are whole decodes, and libjpeg's complaints."""

import io
import os
import pickle
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import segrecord
from segrecord.core.record import Encoded, Record
from segrecord.formats import images
from segrecord.mindrecord.reader import MindRecordFile
from segrecord.store import codecs
from segrecord.store.codecs import jpeg_index
from tests.coco_sets import converted, encoded, pixels, put
from tests.remote.conftest import batches
from tests.remote.servers import WebServer
from tests.store.test_format import read_as_documented
from tests.store.test_tiles import cut


def picture(seed, height=259, width=277):
    """Blotches from black to white, which give large DC differences, and noise in half of it."""
    smooth = cv2.resize(pixels(seed, 9, 9) // 128 * 255, (width, height))
    smooth[:, ::2][height // 2 :] = pixels(seed, height, width)[height // 2 :, ::2]
    return smooth


def by_opencv(image, sampling, restarts=0):
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling, cv2.IMWRITE_JPEG_RST_INTERVAL, restarts]
    return cv2.imencode(".jpg", image, options)[1].tobytes()


WRITERS = {
    "4:2:0": lambda image: encoded(image),
    "4:2:2, optimised": lambda image: encoded(image, subsampling=1, optimize=True, quality=30),
    "4:4:4, finest": lambda image: encoded(image, subsampling=0, quality=100),
    "4:4:0": lambda image: by_opencv(image, 0x121111),
    "4:1:1": lambda image: by_opencv(image, 0x411111),
    "gray": lambda image: encoded(image[..., 0], optimize=True),
    "gray with sampling factors": lambda image: encoded(image[..., 0], subsampling=2),
    "RGB": lambda image: encoded(image, keep_rgb=True),
    "flat, optimised": lambda image: encoded(np.full_like(image, 250), optimize=True),
    "a restart for each row": lambda image: by_opencv(image, 0x221111, -(-image.shape[1] // 16)),
    "a restart for each MCU": lambda image: by_opencv(image, 0x211111, 1),
    "restarts amid rows": lambda image: by_opencv(image, 0x111111, 23),
    "fill bytes before its end": lambda image: encoded(image)[:-2] + b"\xff\xff\xff\xd9",
    "a second picture at its end": lambda image: encoded(image) + encoded(image[:50]),
}


def record_of(data, orientation=1, in_strips=False):
    size = images.turned_size(Image.open(io.BytesIO(data)).size[::-1], orientation)
    return Record(
        "cat", *size, Encoded(codecs.JPEG, data, jpeg_index.of_file(data, in_strips)), orientation=orientation
    )


def rectangles(rng, height, width, count):
    """Many of them touch an edge, or are one pixel thin."""
    for _ in range(count):
        x0, y0 = (int(np.clip(rng.integers(-30, side + 30), 0, side - 1)) for side in (width, height))
        wide, tall = rng.choice([1, 16, 70, 200], 2).tolist()
        yield x0, y0, min(x0 + wide, width), min(y0 + tall, height)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_part_has_the_pixels_of_the_whole(kind):
    rng = np.random.default_rng(0)
    for seed, (height, width) in enumerate([(259, 277), (257, 257), (272, 320), (1400, 50), (9, 7400)]):
        data = WRITERS[kind](picture(seed, height, width))
        record, whole = (
            record_of(data, in_strips=seed % 2 == 0),
            np.asarray(Image.open(io.BytesIO(data)).convert("RGB")),
        )
        assert record.image.jpeg_index
        areas = []
        for rect in rectangles(rng, height, width, 60):
            part = codecs.image_part(record, rect)
            assert np.array_equal(cut(part, rect), whole[rect[1] : rect[3], rect[0] : rect[2]]), (seed, rect)
            areas.append(part.pixels.size / whole.size)
        assert np.median(areas) < 0.15


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_part_of_a_turned_photograph(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture(0, 700, 660), exif=exif)
    record, whole = (
        record_of(data, orientation),
        np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))),
    )
    assert np.array_equal(codecs.decode_image(record), whole)
    for rect in rectangles(np.random.default_rng(1), record.height, record.width, 30):
        part = codecs.image_part(record, rect)
        assert np.array_equal(cut(part, rect), whole[rect[1] : rect[3], rect[0] : rect[2]])
        assert part.pixels.size < whole.size / 4


def test_other_files_get_no_index():
    image = picture(0)
    whole = encoded(image)
    others = [
        encoded(image, progressive=True),
        encoded(Image.fromarray(image).convert("CMYK")),
        encoded(image[:256, :256]),
        encoded(image, "PNG"),
        whole[:-2],
        whole[:-200] + whole[-2:],
        whole[:-2] + b"left over bytes" + whole[-2:],
        *(whole[:length] for length in range(0, 700, 7)),
    ]
    assert jpeg_index.of_file(whole, False) and not any(jpeg_index.of_file(data, False) for data in others)


def test_a_damaged_file_gets_an_index_only_where_libjpeg_finds_no_fault():
    """Such a file is not decoded again before it is stored."""
    rng, indexed = np.random.default_rng(2), 0
    for kind in ("4:2:0", "4:2:2, optimised", "gray", "restarts amid rows"):
        whole = WRITERS[kind](picture(3))
        for _ in range(500):
            data = bytearray(whole)
            at = int(rng.integers(2, 700 if rng.random() < 0.6 else len(data)))
            data[at : at + rng.choice([0, 1, 1, 1, 3])] = [data[at] ^ 1 << int(rng.integers(8))]
            if index := jpeg_index.of_file(data := bytes(data), False):
                assert images.jpeg_complaint(data) == ""
                decoded, indexed = images.decode_jpeg(data), indexed + 1
                record, rect = (
                    Record("", *decoded.shape[:2], Encoded(codecs.JPEG, data, index)),
                    (70, 90, 150, 200),
                )
                assert np.array_equal(cut(codecs.image_part(record, rect), rect), decoded[90:200, 70:150])
    assert 100 < indexed < 1500


def marks_that_do_not_fit_are_an_error_or_give_some_picture():
    """A checksum keeps such an index from the kernels, which must stay within their arrays all the same."""
    rng, refused = np.random.default_rng(4), 0
    for kind in ("4:2:0", "a restart for each MCU", "restarts amid rows"):
        data = WRITERS[kind](picture(5))
        whole = jpeg_index.of_file(data, False)
        for rect in rectangles(rng, 259, 277, 400):
            index = bytearray(whole)
            for at in rng.integers(len(index) - 8 * 17 * 5, len(index), 30):
                index[at] ^= 1 << int(rng.integers(8))
            try:
                jpeg_index.part(data, bytes(index), rect)
            except ValueError:
                refused += 1
    assert refused > 100


@pytest.mark.slow
def test_the_kernels_stay_in_bounds(tmp_path):
    checked = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = """
import tests.conftest, tests.store.test_jpeg_index as t
list(map(t.test_a_part_has_the_pixels_of_the_whole, t.WRITERS))
t.test_other_files_get_no_index()
t.test_a_damaged_file_gets_an_index_only_where_libjpeg_finds_no_fault()
t.marks_that_do_not_fit_are_an_error_or_give_some_picture()
"""
    subprocess.run([sys.executable, "-c", program], env=checked, check=True)


PHOTOGRAPH = encoded(picture(6, 2100, 2000), quality=60)  # of over 4 megapixels
PIXELS = np.asarray(Image.open(io.BytesIO(PHOTOGRAPH)))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    put(folder / "source/images/a.jpg", PHOTOGRAPH)
    put(folder / "source/masks/a.png", encoded(np.eye(2100, 2000, dtype=np.uint8), "PNG"))
    put(folder / "source/classes.txt", b"road\nsky\n")
    return converted(folder / "source", folder / "out")


def test_only_the_rows_under_a_crop_of_a_large_photograph_are_read(split, monkeypatch):
    records, sizes, pread = segrecord.open(split), [], os.pread
    records.check_files()
    monkeypatch.setattr(os, "pread", lambda *where: sizes.append(where[1]) or pread(*where))
    rect = 530, 1270, 700, 1330
    assert np.array_equal(cut(codecs.image_part(records.record(0), rect), rect), PIXELS[1270:1330, 530:700])
    assert sum(sizes) < len(PHOTOGRAPH) / 8


@pytest.mark.slow
def test_its_file_comes_back_from_exports_and_from_the_documented_program(split, tmp_path, run):
    for format in ("folders", "tfrecord"):
        assert run("export", split, tmp_path / format, "--to", format).status == 0
        assert any(
            PHOTOGRAPH in file.read_bytes() for file in (tmp_path / format).rglob("*") if file.is_file()
        )
    assert np.array_equal(read_as_documented(split)[0][1], PIXELS)
    record = segrecord.open(split).through_minddataset().record(0)
    assert np.array_equal(codecs.decode_image(record), PIXELS)


@pytest.mark.parametrize(("place", "fails_a_crop"), [(len(PHOTOGRAPH) - 5000, True), (10, False)])
def test_damage_fails_the_crops_that_need_it_and_whatever_reads_the_file(
    split, tmp_path, run, place, fails_a_crop
):
    shard = shutil.copytree(split, tmp_path / "train") / "shard-00000.mindrecord"
    data = bytearray(shard.read_bytes())
    data[MindRecordFile(shard).locate(0)["image"].start + place] ^= 1
    shard.write_bytes(data)
    records, rect = segrecord.open(shard), (0, 0, 500, 500)
    assert np.array_equal(cut(codecs.image_part(records.record(0), rect), rect), PIXELS[:500, :500])
    attempts = [lambda: records[0], lambda: codecs.decode_image(records.record(0))]
    attempts += [lambda: codecs.image_part(records.record(0), (0, 2000, 100, 2100))] * fails_a_crop
    for attempt in attempts:
        with pytest.raises(segrecord.Error, match=r"shard-00000.mindrecord is damaged.*'a'.*checksum"):
            attempt()
    for command in (["verify", shard], ["export", shard, tmp_path / "out", "--to", "folders"]):
        assert "the image fails its checksum" in run(*command).err


def test_a_sample_outlives_its_file(split, tmp_path):
    sample = segrecord.open(shutil.copytree(split, tmp_path / "train"))[0]
    os.truncate(tmp_path / "train/shard-00000.mindrecord", 0)
    assert np.array_equal(pickle.loads(pickle.dumps(sample)).image, PIXELS)


def test_tiles_are_the_same_from_a_cache_and_from_a_server_which_sends_only_their_rows(split):
    config = {"train": {"tiles": {"width": 1000, "height": 300}, "steps": [{"flip": {}}]}}
    expected = batches(config, split.parent, "cache_mb=50")
    assert batches(config, split.parent) == expected
    with WebServer(split.parent) as web:
        assert batches(config, web.url) == expected
        assert sum(web.sent) < 3 * len(PHOTOGRAPH)  # Two tiles lie side by side, and there are 14.
