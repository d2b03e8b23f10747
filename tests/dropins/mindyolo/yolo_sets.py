"""COCO sets in MindYOLO's layout, and MindYOLO's own loader to read them."""

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import random
import shutil
import sys
import types
from unittest import mock

import numpy as np
import yaml

from tests.conftest import unavailable
from tests.dropins.clients import Client, client_folder, guide_block, sides

CONFIG = "configs/yolov8/seg/yolov8n-seg.yaml"


def changed_client(folder, train_set, val_set):
    """A copy of MindYOLO with every change that the guide gives."""
    client = Client("mindyolo", folder)
    for script in ("train.py", "test.py"):
        client.replace(script, *sides(guide_block("mindyolo.md", f"Change {script}")))
    client.replace(
        "mindyolo/data/albumentations.py", *sides(guide_block("mindyolo.md", "Current setuptools"))
    )
    client.replace("mindyolo/utils/trainer_factory.py", *sides(guide_block("mindyolo.md", "The last step")))
    sets = f"data: {{train_set: {train_set}, val_set: {val_set}}}\n"
    (client.folder / CONFIG).write_text(guide_block("mindyolo.md", "A small network") + sets)
    return client


def write_list(root, out, split="train2017"):
    """Each object becomes its longest polygon, and crowds are left out. Returns the list of images."""
    data = json.loads((root / f"annotations/instances_{split}.json").read_text())
    classes = sorted(each["id"] for each in data["categories"])
    shutil.copytree(root / split, out / "images" / split, copy_function=shutil.copyfile)
    (out / "labels" / split).mkdir(parents=True)
    for image in data["images"]:
        lines = []
        for each in data["annotations"]:
            if each["image_id"] == image["id"] and not each["iscrowd"]:
                points = np.reshape(max(each["segmentation"], key=len), (-1, 2)) / (
                    image["width"],
                    image["height"],
                )
                lines.append(
                    " ".join([str(classes.index(each["category_id"])), *map("{:.6f}".format, points.ravel())])
                )
        (out / "labels" / split / image["file_name"]).with_suffix(".txt").write_text("\n".join(lines))
    (out / f"{split}.txt").write_text(
        "".join(f"./images/{split}/{each['file_name']}\n" for each in data["images"])
    )
    return out / f"{split}.txt"


def shipped_transforms(file="seg/hyp.scratch.high.seg.yaml"):
    """The two stages of training, and the transforms of testing, from one of MindYOLO's configs."""
    data = yaml.safe_load((client_folder("mindyolo") / "configs/yolov8" / file).read_text())["data"]
    return (*data["train_transforms"]["trans_list"], data["test_transforms"])


def own_transforms(paste=0.25):
    """Three such lists that need no config of MindYOLO's, and use every step that segmentation can."""

    def step(name, **options):
        return {"func_name": name, **options}

    outlines, warp = step("resample_segments"), step("random_perspective", translate=0.15, scale=0.7)
    combined = [outlines, step("mosaic"), step("copy_paste", prob=paste), warp]
    pixels = [step("image_norm", scale=255.0), step("image_transpose", bgr2rgb=True, hwc2chw=True)]
    ending = [
        step("albumentations", random_resized_crop=False),
        step("hsv_augment", hgain=0.02, sgain=0.5, vgain=0.3),
        step("fliplr", prob=0.4),
        step("segment_poly2mask", mask_overlap=True, mask_ratio=4),
        step("label_norm", xyxy2xywh_=True),
        step("label_pad", padding_size=150, padding_value=-1),
        *pixels,
    ]
    return (
        [*combined, step("mixup", alpha=24.0, beta=24.0, prob=0.2, pre_transform=combined), *ending],
        [outlines, step("letterbox", scaleup=True), warp, *ending],
        [step("letterbox", scaleup=False), *pixels],
    )


@functools.cache
def original():
    """The package `mindyolo.data`, imported without its networks, from the clients or else as installed."""
    package = types.ModuleType("mindyolo")
    if os.environ.get("SEGRECORD_CLIENTS"):
        package.__path__ = [str(client_folder("mindyolo") / "mindyolo")]
    else:
        installed = importlib.util.find_spec("mindyolo") or unavailable("the package mindyolo")
        package.__path__ = list(installed.submodule_search_locations)
    sys.modules["mindyolo"] = package
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(sys, "dont_write_bytecode", True))
        if not importlib.util.find_spec("pkg_resources"):
            sys.modules["pkg_resources"] = types.ModuleType("pkg_resources")
            stack.callback(sys.modules.pop, "pkg_resources")
        return importlib.import_module("mindyolo.data")


def loader_of(module, path, steps, size, batch_size=1, training=True, dataset=(), **options):
    """A loader, made as the scripts make it."""
    settings = {"is_training": training, "augment": training, "return_segments": training, **dict(dataset)}
    data = module.COCODataset(path if isinstance(path, list) else str(path), size, steps, **settings)
    collate = data.train_collate_fn if training else data.test_collate_fn
    options = {"shuffle": training, "drop_remainder": training, "num_parallel_workers": 1, **options}
    return module.create_loader(
        data, collate, data.column_names_getitem, data.column_names_collate, batch_size, **options
    )


def original_samples(path, steps, size, count, masks=True):
    """Training samples from MindYOLO's own dataset and collate function, with its generators seeded."""
    data = original().COCODataset(str(path), size, steps, True, True, return_segments=masks)
    states = random.getstate(), np.random.get_state()
    random.seed(0), np.random.seed(0)
    try:
        for row in range(len(data)):  # as it is once the first batches have been read
            data.get_sample(row)
        batches = (data.train_collate_fn(*zip(data[row % len(data)]), None) for row in range(count))
        return [dict(zip(data.column_names_collate, (column[0] for column in batch))) for batch in batches]
    finally:
        random.setstate(states[0]), np.random.set_state(states[1])
