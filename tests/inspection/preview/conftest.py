import json

import numpy as np
import pytest

import segrecord
from tests import coco_sets

MARKUP = '<img src=x onerror="window.hacked=1"></script>&amp;{{7*7}}'
CHINESE = "行人"
ODD_KEY = '"><b id="odd">'
HEIGHT, WIDTH = 32, 64  # A preview shows these images 16 times as large.
ZOOM = 16
BACKDROP = (200, 90, 10)


def rectangle(image_id, category, x, y, width, height, crowd=0):
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return {"image_id": image_id, "category_id": category, "segmentation": [corners], "iscrowd": crowd}


def plain_image(level=BACKDROP):
    return coco_sets.encoded(np.full((HEIGHT, WIDTH, 3), level, np.uint8), "PNG")


def write_config(path, steps=({"flip": {"prob": 1}}, {"pad": {"width": 128, "height": 64}}), **keys):
    config = {"train": {"steps": steps}, "eval": {"steps": [{"resize": {"width": 32, "height": 16}}]}, **keys}
    path.write_text(json.dumps(config))
    return path


@pytest.fixture(scope="package")
def instances(tmp_path_factory):
    """Image 1 has an L of class 1 and a crowd; 2 has two of class 2; the odd one both; 4 has nothing."""
    root = tmp_path_factory.mktemp("instances")
    ell = {"image_id": 1, "category_id": 1, "segmentation": [[4, 4, 12, 4, 12, 20, 20, 20, 20, 28, 4, 28]]}
    document = {
        "images": [{"id": key, "file_name": f"{n}/plain.png"} for n, key in enumerate((1, 2, ODD_KEY, 4))],
        "categories": [{"id": n, "name": name} for n, name in enumerate([MARKUP, CHINESE, "unused"], 1)],
        "annotations": [
            ell,
            rectangle(1, 2, 32, 8, 24, 16, crowd=1),
            rectangle(2, 2, 2, 4, 4, 4),
            rectangle(2, 2, 40, 10, 16, 16),
            rectangle(ODD_KEY, 1, 2, 2, 8, 8),
            rectangle(ODD_KEY, 2, 60, 20, 8, 8),  # It overhangs, which conversion lists.
        ],
    }
    for split, level in (("train", BACKDROP), ("val", 0)):
        coco_sets.put(root / f"source/annotations/instances_{split}.json", document)
        for n in range(4):
            coco_sets.put(root / f"source/{split}/{n}/plain.png", plain_image(level))
    segrecord.convert(root / "source", root / "records", workers=1)
    return root / "records"


def video_mask(frame):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[8:24, 4 * frame : 4 * frame + 16], mask[28:] = 3, 255
    return mask


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    """In `long` (7 frames) and `short` (2), object 3 moves to the right above a void strip."""
    root = tmp_path_factory.mktemp("videos")
    for name, frames in (("long", 7), ("short", 2)):
        for frame in range(frames):
            coco_sets.put(root / f"source/JPEGImages/480p/{name}/{frame:05d}.png", plain_image())
            mask = coco_sets.encoded(video_mask(frame), "PNG")
            coco_sets.put(root / f"source/Annotations/480p/{name}/{frame:05d}.png", mask)
    segrecord.convert(root / "source", root / "records", workers=1)
    return root / "records"
