"""Tiny generated COCO datasets, and independent ways to say what their records must hold."""

import io
import json

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

import segrecord

HEIGHT, WIDTH = 30, 40
TRIANGLE = [4.5, 3.25, 30.0, 6.0, 12.0, 25.5]
SQUARE = [20, 10, 32, 10, 32, 22, 20, 22]


def pixels(seed=0, height=HEIGHT, width=WIDTH):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(opened, format="JPEG", **settings):
    opened = Image.fromarray(opened) if isinstance(opened, np.ndarray) else opened
    data = io.BytesIO()
    opened.save(data, format, **settings)
    return data.getvalue()


def document(count=3):
    """Image n has the id n + 1, the file `<id>.jpg`, a triangle that is a cat and a square that is a dog."""
    ids = range(1, count + 1)
    shapes = [(1, TRIANGLE, [4.5, 3.25, 25.5, 22.25], 273.375), (2, SQUARE, [20, 10, 12, 12], 144)]
    return {
        "info": {},
        "licenses": [],
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": HEIGHT, "width": WIDTH} for n in ids],
        "annotations": [
            {
                "id": 10 * n + category,
                "image_id": n,
                "category_id": category,
                "segmentation": [list(polygon)],
                "bbox": list(box),
                "area": area,
                "iscrowd": 0,
            }
            for n in ids
            for category, polygon, box, area in shapes
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def put_images(folder, count=3, first_seed=1):
    for n in range(count):
        put(folder / f"{n + 1}.jpg", encoded(pixels(first_seed + n)))


def write_set(root, data=None, count=3, split="train"):
    """The official layout. `data` is a document, or a file's bytes."""
    put(root / f"annotations/instances_{split}.json", document(count) if data is None else data)
    put_images(root / split, count)
    return root


def coco_masks(segmentation, height=HEIGHT, width=WIDTH):
    """What pycocotools makes of one annotation's segmentation."""
    if isinstance(segmentation, list):
        rle = coco_mask.merge(coco_mask.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        rle = coco_mask.frPyObjects(segmentation, height, width)
    else:
        rle = segmentation
    return coco_mask.decode(rle).astype(bool)


def contents(path):
    """Everything that a reader can see of a split, in a form that compares."""
    records = segrecord.open(path)
    return [
        (
            sample.key,
            sample.image.tobytes(),
            sample.boxes.tolist(),
            [records.classes[label] for label in sample.labels],
            sample.crowd.tolist(),
            np.packbits(sample.masks).tobytes(),
        )
        for sample in records
    ]


def problems(split):
    return [json.loads(line) for line in (split / "problems.jsonl").read_bytes().splitlines()]


def converted(source, out, **options):
    """Converts in this process, and returns the folder of the split `train`."""
    segrecord.convert(source, out, **{"workers": 1, **options})
    return out / "train"


def kinds(split):
    return [problem["kind"] for problem in problems(split)]
