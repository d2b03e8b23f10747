"""A crop costs only the tiles under it."""

import copy
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import segrecord
from segrecord.conversion import images
from segrecord.core.record import Record
from segrecord.mindrecord.reader import MindRecordFile
from segrecord.store import codecs
from tests.coco_sets import converted, encoded, pixels, put
from tests.pipeline.sets import as_tiles

HEIGHT, WIDTH = 1100, 1500
IMAGE = pixels(0, HEIGHT, WIDTH) // 16 + (np.arange(WIDTH) // 8).astype(np.uint8)[:, None]
LABELS = pixels(1, HEIGHT, WIDTH)[..., 0] % 3


def cut(part, rect):
    x0, y0, x1, y1 = rect
    assert part.pixels.flags.c_contiguous
    return part.pixels[y0 - part.top : y1 - part.top, x0 - part.left : x1 - part.left]


@settings(max_examples=60)
@given(st.integers(1, 300), st.sampled_from([1, 7, 8, 255, 256, 257, 601, 2900]), st.booleans(), st.data())
def test_any_rectangle_comes_back(height, width, wide_labels, data):
    image = pixels(height * width, height, width) // data.draw(st.sampled_from([1, 128]))
    labels = image[..., 0].astype(np.int32) * (-70001 if wide_labels else 1)
    record = Record("", height, width, as_tiles(image), label_map=codecs.encode_label_map(labels, True))
    assert np.array_equal(codecs.decode_image(record), image)
    assert np.array_equal(codecs.decode_label_map(record), labels)
    x0, y0 = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    rect = _, _, x1, y1 = (
        x0,
        y0,
        data.draw(st.integers(x0, width + 9)),
        data.draw(st.integers(y0, height + 9)),
    )
    scratch = np.empty(data.draw(st.sampled_from([1, 2**22])), np.uint8)
    assert np.array_equal(cut(codecs.image_part(record, rect, scratch), rect), image[y0:y1, x0:x1])
    assert np.array_equal(cut(codecs.label_map_part(record, rect), rect), labels[y0:y1, x0:x1])


@pytest.mark.slow
def test_the_kernels_stay_in_bounds(tmp_path):
    checked = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = "import tests.conftest, tests.store.test_tiles as t; t.test_any_rectangle_comes_back()"
    subprocess.run([sys.executable, "-c", program], env=checked, check=True)


def test_a_flipped_bit_in_tiles_that_are_in_memory_is_an_error_or_harmless():
    image, rng = pixels(0, 130, 260), np.random.default_rng(0)
    whole = as_tiles(image)
    for at in [*range(80), *rng.integers(80, len(whole.data), 50)]:
        data = bytearray(whole.data)
        data[at] ^= 1 << int(rng.integers(8))
        try:
            assert np.array_equal(
                codecs.decode_image(Record("cat", 130, 260, whole._replace(data=data))), image
            )
            assert at < 80  # The last tile may be said to end past the data.
        except segrecord.Error as error:
            assert "in the sample 'cat'" in str(error)


def write_pair(root, data, suffix):
    put(root / f"images/a.{suffix}", data)
    put(root / "masks/a.png", encoded(LABELS, "PNG", compress_level=1))
    put(root / "classes.txt", b"road\nsky\ntree\n")
    return root


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    return converted(
        write_pair(folder / "source", encoded(IMAGE, "PNG", compress_level=1), "png"), folder / "out"
    )


def test_only_the_tiles_under_a_crop_are_read(split, monkeypatch):
    records, sizes, pread = segrecord.open(split), [], os.pread
    records.check_files()
    monkeypatch.setattr(os, "pread", lambda *where: sizes.append(where[1]) or pread(*where))
    record, rect = records.record(0), (530, 270, 700, 380)
    assert np.array_equal(cut(codecs.image_part(record, rect), rect), IMAGE[270:380, 530:700])
    assert np.array_equal(cut(codecs.label_map_part(record, rect), rect), LABELS[270:380, 530:700])
    assert sum(sizes) < records.manifest.shards[0].bytes / 30


def test_a_damaged_tile_fails_the_crops_that_need_it_and_the_whole_sample(split, tmp_path, run):
    shard = shutil.copytree(split, tmp_path / "train") / "shard-00000.mindrecord"
    data = bytearray(shard.read_bytes())
    data[MindRecordFile(shard).blob_span(0).start + 10_000] ^= 1  # in the first tile
    shard.write_bytes(data)
    records, rect = segrecord.open(shard), (256, 0, 900, 500)
    assert np.array_equal(cut(codecs.image_part(records.record(0), rect), rect), IMAGE[:500, 256:900])
    attempts = [
        lambda: codecs.image_part(records.record(0), (255, 0, 900, 500)),
        lambda: records[0],
        lambda: records.through_minddataset().record(0),
    ]
    for attempt in attempts:
        with pytest.raises(segrecord.Error, match=r"shard-00000.mindrecord is damaged.*checksum"):
            attempt()
    assert "a tile fails its checksum" in run("verify", shard).err


def test_samples_and_copies_of_records_outlive_their_files(split, tmp_path):
    records = segrecord.open(shutil.copytree(split, tmp_path / "train"))
    sample, record = records[0], pickle.loads(pickle.dumps(records.record(0)))
    os.truncate(tmp_path / "train/shard-00000.mindrecord", 0)
    for each in (copy.deepcopy(sample), pickle.loads(pickle.dumps(sample)), sample):
        assert np.array_equal(each.image, IMAGE) and np.array_equal(each.label_map, LABELS)
    assert np.array_equal(codecs.decode_image(record), IMAGE)


def test_a_relabelled_map_is_decoded_in_parts_and_pickles(split):
    record = segrecord.open(split).record(0)
    doubled = codecs.relabelled(record.label_map, np.square)
    record = pickle.loads(pickle.dumps(Record("", HEIGHT, WIDTH, record.image, label_map=doubled)))
    assert np.array_equal(codecs.label_map_part(record, (5, 6, 70, 80)).pixels, LABELS[6:80, 5:70] ** 2)


@pytest.mark.slow
@pytest.mark.parametrize(("format", "image"), [("JPEG", IMAGE), ("PNG", IMAGE[..., 0] // 64)])
def test_a_huge_image_with_no_index_becomes_tiles_of_the_same_pixels(
    tmp_path, monkeypatch, caplog, format, image
):
    monkeypatch.setattr(images, "HUGE_PIXELS", HEIGHT * WIDTH - 1)
    source = write_pair(tmp_path / "source", encoded(image, format, progressive=True), format.lower())
    tiled, kept = (
        segrecord.open(converted(source, tmp_path / str(keep), keep_bytes=keep)) for keep in (False, True)
    )
    assert (tiled.record(0).image.codec, tiled.record(0).label_map.codec) == ("tiles", "tiles-uint8")
    assert kept.record(0).image.data == (source / f"images/a.{format.lower()}").read_bytes()
    assert np.array_equal(tiled[0].image, Image.open(source / f"images/a.{format.lower()}").convert("RGB"))
    assert tiled.column("image_hash") == kept.column("image_hash")
    assert caplog.text.count("stored as lossless tiles") == (format == "JPEG")


@pytest.mark.parametrize(("height", "codec"), [(2000, "zstd-uint8"), (2001, "tiles-uint8")])
def test_a_large_label_map_is_tiled_beside_a_jpeg(tmp_path, height, codec):
    labels = np.zeros((height, 2000), np.uint8)
    labels[300:900, 700:] = 1
    put(tmp_path / "source/images/a.jpg", encoded(np.dstack([labels] * 3)))
    put(tmp_path / "source/masks/a.png", encoded(labels, "PNG"))
    records = segrecord.open(converted(tmp_path / "source", tmp_path / "out"))
    assert (records.record(0).image.codec, records.record(0).label_map.codec) == ("jpeg", codec)
    assert np.array_equal(records[0].label_map, labels)
