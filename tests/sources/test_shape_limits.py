"""Oversized files of labelling tools are refused under a cap on memory and processor time."""

import base64
import json
import subprocess
import sys

import pytest
from PIL import Image

from tests.coco_sets import encoded
from tests.conversion.test_limits import CAPPED
from tests.sources import instance_sets as sets

MARK = [[123, 456]]


def repeated(document, count, item="[11,12]"):
    return json.dumps(document).replace(json.dumps(MARK), f"[{f'{item},' * count}{item}]")


def cvat(shape):
    return {"annotations.xml": sets.cvat_file(sets.cvat_image("a.jpg", shape))}


def via(count):
    shape = {"name": "polygon", "all_points_x": MARK, "all_points_y": MARK}
    return {"via.json": repeated(sets.via_file(a=[{"shape_attributes": shape}]), count, "11")}


def huge_masks():
    png = base64.b64encode(encoded(Image.new("1", (15_000, 15_000)), "PNG")).decode()
    shape = sets.labelme_shape("cat", [[1, 1], [9, 9]], "mask", mask=png)
    return {"a.json": sets.labelme_file([shape] * 100)}


def polygon(count):
    return cvat(f'<polygon label="cat" points="{"11.5,12.5;" * count}1,1"/>')


def labelme(count):
    return {"a.json": repeated(sets.labelme_file([sets.labelme_shape("cat", MARK)]), count)}


PAST = {
    "cvat's vertices": (lambda: polygon(10**7), "a tag is past the limit"),
    "fewer of cvat's vertices": (lambda: polygon(1_900_000), "1,000,000 vertices"),
    "cvat's nesting": (lambda: cvat("<a>" * 2_000_000), "past the limit of 1,000,000 elements"),
    "labelme's vertices": (lambda: labelme(10**7), "more numbers than the limit"),
    "fewer of labelme's vertices": (lambda: labelme(1_300_000), "1,000,000 vertices"),
    "labelme's masks": (huge_masks, "its mask is 15000x15000"),
    "labelme's shapes": (
        lambda: {"a.json": repeated(sets.labelme_file(MARK), 10**6, "{}")},
        "limit is 100,000",
    ),
    "via's vertices": (lambda: via(10**7), "more numbers than the limit"),
    "isat's vertices": (
        lambda: {"a.json": repeated(sets.isat_file([sets.isat_object("cat", MARK)]), 10**7)},
        "more numbers than the limit",
    ),
    "isat's nesting": (lambda: {"a.json": repeated(sets.isat_file(MARK), 0, "[" * 10**6)}, "nesting is past"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAST)
def test_past_a_limit(tmp_path, name):
    files, message = PAST[name]
    source = sets.write(tmp_path / "source", {**files(), "a.jpg": sets.PHOTO})
    command = [sys.executable, "-c", CAPPED, "convert", source, tmp_path / "out", "--workers", "1"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert message in result.stderr
