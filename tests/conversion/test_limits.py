"""Input past a limit is refused under a cap on memory and processor time; input within them works."""

import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

import segrecord
from tests.coco_sets import TRIANGLE, converted, document, encoded, put, write_set

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from segrecord.cli.main import main
sys.exit(main(sys.argv[1:]))
"""
SIDE = 10_000


def claiming(width, height):
    """A PNG whose header claims this size."""
    data = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def huge_file(source, data):
    os.truncate(source / "train/1.jpg", 2**32)


def huge_image(source, data):
    put(source / "train/1.jpg", claiming(60_000, 60_000))


def huge_jpeg(source, data):
    whole = (source / "train/1.jpg").read_bytes()
    size = whole.index(b"\xff\xc0") + 5
    put(source / "train/1.jpg", whole[:size] + struct.pack(">HH", 60_000, 60_000) + whole[size + 4 :])


def huge_tiff(source, data):
    """Of five bands and 16 bits, and named so that it is looked at in advance too."""
    data["images"][0]["file_name"] = "1.tif"
    tifffile.imwrite(
        source / "train/1.tif", np.ones((8, 8, 5), "u2"), photometric="rgb", planarconfig="contig"
    )
    with tifffile.TiffFile(source / "train/1.tif", mode="r+b") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(60_000)
    (source / "train/1.jpg").unlink()


def many_objects(source, data):
    data["annotations"] = [{"image_id": 1, "category_id": 1}] * 100_001


def on_a_large_image(*objects):
    def make(source, data):
        (source / "train/1.jpg").unlink()  # Labels are checked at the stated size all the same.
        data["images"][0].update(height=SIDE, width=SIDE)
        data["annotations"] = [{"image_id": 1, "category_id": 1, **each()} for each in objects]

    return make


PAST = {
    "bytes of a file": (huge_file, "has 4,294,967,296 bytes"),
    "pixels": (huge_image, "more pixels than the limit of 250,000,000"),
    "pixels of a jpeg": (huge_jpeg, "more pixels than the limit"),
    "pixels of a tiff": (huge_tiff, "more pixels than the limit"),
    "objects": (many_objects, "100,001 objects, and the limit is 100,000"),
    "vertices": (on_a_large_image(lambda: {"segmentation": [[1, 1] * 1_000_001]}), "1,000,000 vertices"),
    "outline": (on_a_large_image(lambda: {"segmentation": [[0, 0, SIDE, SIDE] * 5000]}), "pixels of outline"),
    "parts": (on_a_large_image(lambda: {"segmentation": [TRIANGLE] * 100_001}), "100,001 parts"),
    "numbers": (on_a_large_image(lambda: {"segmentation": [[]] * 2_000_001}), "more numbers than the limit"),
    "stripes": (
        on_a_large_image(lambda: {"segmentation": {"counts": [SIDE] * SIDE}}),
        "outline is past the limit",
    ),
    "edges": (on_a_large_image(*[lambda: {"bbox": [1, 0, 5, SIDE]}] * 50_000), "limit of 32,000,000 pixels"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "edges" else name for name in PAST]
)
def test_past_a_limit(tmp_path, name):
    make, message = PAST[name]
    source, data = write_set(tmp_path / "source", count=1), document(1)
    make(source, data)
    put(source / "annotations/instances_train.json", data)
    command = [
        sys.executable,
        "-c",
        CAPPED,
        "convert",
        source,
        tmp_path / "out",
        "--dry-run",
        "--boxes-as-masks",
        "--box-form=xywh",
        "--workers",
        "1",
    ]
    result = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    )
    assert result.returncode == 1
    assert "over-limit (error): 1" in result.stdout, result.stderr
    assert message in result.stdout


@pytest.mark.slow
def test_a_hundred_megapixels_with_ten_thousand_objects(tmp_path):
    corners = [(x, y) for y in range(0, SIDE, 100) for x in range(0, SIDE, 100)]
    data = document(1)
    data["images"][0].update(height=SIDE, width=SIDE)
    data["annotations"] = [
        {"image_id": 1, "category_id": 2, "segmentation": [[x, y, x + 9, y, x + 9, y + 7, x, y + 7]]}
        for x, y in corners
    ]
    source = write_set(tmp_path / "source", data, count=1)
    put(source / "train/1.jpg", encoded(Image.new("L", (SIDE, SIDE), 128)))
    records = segrecord.open(converted(source, tmp_path / "out"))
    assert records[0].boxes.tolist() == [[x, y, x + 9, y + 7] for x, y in corners]
    assert set(records.record(0).objects.areas) == {63}
    image = records[0].image
    assert image.shape == (SIDE, SIDE, 3)
    assert np.all(image[::97, ::89] == 128)
