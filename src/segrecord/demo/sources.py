"""Writes drawn shapes to disk, as a COCO instances set and as folders of label maps."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from segrecord.core import rle
from segrecord.core.record import BACKGROUND
from segrecord.demo.shapes import CLASSES, Drawing, draw_shapes

SPLITS = {"train": 400, "val": 60}


def write_sources(coco: Path, semantic: Path, splits: Mapping[str, int] = SPLITS) -> None:
    """The same images in both layouts. They are the same on every run."""
    categories = [{"id": kind + 1, "name": name} for kind, name in enumerate(CLASSES)]
    image_id = 0
    for split, count in splits.items():
        image_folder, masks = semantic / "images" / split, semantic / "masks" / split
        for folder in (coco / "annotations", coco / split, image_folder, masks):
            folder.mkdir(parents=True, exist_ok=True)
        images, objects = [], []
        for _ in range(count):
            image_id += 1
            drawing, name = draw_shapes(np.random.default_rng(image_id)), f"{image_id:04}.jpg"
            Image.fromarray(drawing.image).save(coco / split / name, quality=90)
            (image_folder / name).write_bytes((coco / split / name).read_bytes())
            Image.fromarray(_label_map(drawing)).save((masks / name).with_suffix(".png"))
            height, width = drawing.image.shape[:2]
            images.append({"id": image_id, "file_name": name, "height": height, "width": width})
            objects += [_annotation(image_id, *shape) for shape in zip(drawing.kinds, drawing.masks)]
        annotations = [{"id": number, **entry} for number, entry in enumerate(objects, 1)]
        content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (coco / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    (semantic / "classes.txt").write_text("\n".join((BACKGROUND, *CLASSES, "")))


def _label_map(drawing: Drawing) -> np.ndarray:
    labels = np.zeros(drawing.image.shape[:2], np.uint8)
    for kind, mask in zip(drawing.kinds, drawing.masks):
        labels[mask] = kind + 1
    return labels


def _annotation(image_id: int, kind: int, mask: np.ndarray) -> dict[str, Any]:
    edges = rle.from_mask(mask)
    left, top, right, bottom = rle.bounds(edges, mask.shape[1])
    return {
        "image_id": image_id,
        "category_id": kind + 1,
        "bbox": [left, top, right - left, bottom - top],
        "area": rle.area(edges),
        "iscrowd": 0,
        "segmentation": rle.to_coco(edges, *mask.shape),
    }
