"""COCO sets of a few flat images with squares on them. An image's gray level is its id."""

import json

import numpy as np
from PIL import Image

SIDE = 32


def square(category, x=2, y=8, side=8):
    corners = [x, y, x + side, y, x + side, y + side, x, y + side]
    box = {"bbox": [x, y, side, side], "area": side**2, "iscrowd": 0}
    return {"category_id": category, "segmentation": [corners], **box}


def write_split(root, split, objects, names=("cat", "dog"), ids=None):
    """`objects` has each image's squares by its id, and `ids` those of the categories, from 1 by default."""
    (root / split).mkdir(parents=True, exist_ok=True)
    (root / "annotations").mkdir(exist_ok=True)
    for level in objects:
        Image.fromarray(np.full((SIDE, SIDE, 3), level, np.uint8)).save(root / split / f"{level}.png")
    listed = [{**each, "image_id": level} for level, own in objects.items() for each in own]
    data = {
        "images": [{"id": n, "file_name": f"{n}.png", "height": SIDE, "width": SIDE} for n in objects],
        "annotations": [{**each, "id": n} for n, each in enumerate(listed, 1)],
        "categories": [{"id": id, "name": name} for id, name in zip(ids or range(1, len(names) + 1), names)],
    }
    file = root / f"annotations/instances_{split}.json"
    file.write_text(json.dumps(data))
    return file


def cats(*levels):
    return {level: [square(1)] for level in levels}
