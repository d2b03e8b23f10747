"""The demo's dataset: images of overlapping shapes, with the visible part of each shape as its mask.

The same images are written twice, as a COCO instances set and as folders of label maps.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from segrecord.core import rle
from segrecord.core.record import BACKGROUND

CLASSES = ("circle", "square", "triangle", "star")
_MIN_VISIBLE = 0.7

SPLITS = {"train": 400, "val": 60}


@dataclass(frozen=True)
class Drawing:
    """An RGB image, and for each shape its index into CLASSES and its visible pixels."""

    image: np.ndarray
    kinds: list[int]
    masks: list[np.ndarray]


def _outline(kind: int, random: np.random.Generator) -> np.ndarray:
    """The corners of a shape of radius about 1, turned at random."""
    radii = (np.full(48, 0.85), np.full(4, 1.05), np.full(3, 1.15), np.tile([1.2, 0.55], 5))[kind]
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + random.uniform(-0.3, 0.3)
    angles += np.pi / 4 if CLASSES[kind] == "square" else 0
    return np.stack([np.sin(angles), -np.cos(angles)], 1) * radii[:, None]


def _color(kind: int, random: np.random.Generator) -> np.ndarray:
    """A bright color. Each class has its own band of hues, so that a minute of training shows results."""
    hsv = random.uniform([45 * kind, 130, 190], [45 * kind + 25, 255, 255]).astype(np.uint8)
    return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0]


def draw_shapes(random: np.random.Generator) -> Drawing:
    """One image, of its own size, with up to five shapes on a mottled ground."""
    width, height = (int(side) for side in random.integers([224, 192], [289, 257]))
    ground = random.uniform(20, 110, (4, 4, 3)).astype(np.float32)
    image = cv2.resize(ground, (width, height), interpolation=cv2.INTER_CUBIC)
    kinds: list[int] = []
    masks: list[np.ndarray] = []
    areas: list[int] = []
    for _ in range(random.integers(2, 6)):
        kind, radius = int(random.integers(len(CLASSES))), random.uniform(26, 52)
        centre = random.uniform(0.8 * radius, np.array([width, height]) - 0.8 * radius)
        corners = np.rint(centre + radius * _outline(kind, random)).astype(np.int32)
        mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [corners], (1,)).astype(bool)
        visible = [earlier & ~mask for earlier in masks]
        if any(left.sum() < _MIN_VISIBLE * area for left, area in zip(visible, areas)):
            continue
        image[mask] = _color(kind, random)
        kinds, masks, areas = [*kinds, kind], [*visible, mask], [*areas, int(mask.sum())]
    image += random.standard_normal(image.shape, np.float32) * 4
    return Drawing(image.clip(0, 255).astype(np.uint8), kinds, masks)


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
