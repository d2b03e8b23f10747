"""Converted sets whose images are flat grays, so that a batch's pixels tell which image it shows."""

import numpy as np
from PIL import Image

import segrecord
from tests.coco_sets import encoded, put

SIDE = 8
STEPS = {"steps": [{"resize": {"width": SIDE, "height": SIDE}}]}


def gray(level):
    return encoded(np.full((SIDE, SIDE, 3), level, np.uint8), "PNG")


def instances(folder, label=1, classes=("cat", "dog"), **splits):
    """Each split is its images' levels, or their levels by file name. An image's key is its place, from 1."""
    source = folder.with_name(f"{folder.name}-source")
    for split, levels in splits.items():
        files = levels if isinstance(levels, dict) else {f"gray{level}.png": level for level in levels}
        data = {"images": [], "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)]}
        for n, (name, level) in enumerate(files.items(), 1):
            put(source / split / name, gray(level))
            data["images"].append({"id": n, "file_name": name, "height": SIDE, "width": SIDE})
            if label:
                shape = {"image_id": n, "category_id": label, "segmentation": [[1, 1, 7, 1, 7, 7, 1, 7]]}
                data.setdefault("annotations", []).append(shape)
        put(source / f"annotations/instances_{split}.json", data)
    segrecord.convert(source, folder, workers=1)
    return folder


def label_maps(folder, label=1, **splits):
    """Each split is its images' levels. The left half of an image has `label`, and the rest is background."""
    source, mask = folder.with_name(f"{folder.name}-source"), np.zeros((SIDE, SIDE), np.uint8)
    mask[:, : SIDE // 2] = label
    for split, levels in splits.items():
        for level in levels:
            put(source / f"images/{split}/{level:03}.png", gray(level))
            put(source / f"masks/{split}/{level:03}.png", encoded(mask, "PNG"))
    put(source / "classes.txt", b"background\ncat\ndog\n")
    segrecord.convert(source, folder, workers=1)
    return folder


def videos(folder, split="train", **levels):
    """Each video is its frames' levels."""
    source, mask = folder.with_name(f"{folder.name}-{split}-source"), Image.new("P", (SIDE, SIDE), 1)
    mask.putpalette([0, 0, 0, 128, 0, 0])
    for name, frames in levels.items():
        for n, level in enumerate(frames):
            put(source / f"JPEGImages/480p/{name}/{n:05}.png", gray(level))
            put(source / f"Annotations/480p/{name}/{n:05}.png", encoded(mask, "PNG"))
    put(source / f"ImageSets/2017/{split}.txt", "\n".join(levels).encode())
    segrecord.convert(source, folder, workers=1)
    return folder


def config(records, *overrides, **keys):
    usual = {"batch_size": 1, "workers": 1, "train": STEPS, "eval": STEPS, "clip": {"frames": 1}}
    return segrecord.load_config(
        {"records": records, **usual, "output": {"dtype": "uint8"}, **keys}, overrides
    )


def levels(config, mode="train"):
    """The level of each sample of an epoch, in rising order."""
    return sorted(int(batch["image"].flat[0]) for batch in segrecord.create_loader(config, mode))


def labels(config, mode="train"):
    """The level and the first object's label of each sample of an epoch."""
    batches = segrecord.create_loader(config, mode)
    return sorted((int(batch["image"].flat[0]), int(batch["label"][0, 0])) for batch in batches)
