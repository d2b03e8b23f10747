"""ModelZoo's own script, and a small COCO set to run it on. Each is made once for a test session."""

import copy
import functools
import importlib.util
import io
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

TRAIN, EVAL = "MaskRcnn.mindrecord", "MaskRcnn_eval.mindrecord"


@functools.cache
def tool(shared):
    spec = importlib.util.spec_from_file_location("original_tool", shared / "tools/original.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def mask_of(annotation, image):
    """By pycocotools."""
    shape, size = annotation["segmentation"], (image["height"], image["width"])
    if isinstance(shape, list):
        shape = coco_mask.merge(coco_mask.frPyObjects(shape, *size))
    elif isinstance(shape["counts"], list):
        shape = coco_mask.frPyObjects(shape, *size)
    return coco_mask.decode(shape).astype(bool)


@dataclass
class SmallCoco:
    """Seven images out of the order of their ids: one empty, one with a crowd, and two portraits."""

    shared: Path
    root: Path
    data: dict

    @property
    def images(self):
        return self.data["images"]

    @property
    def classes(self):
        return ["background", *(category["name"] for category in self.data["categories"])]

    def annotations(self, image):
        return [each for each in self.data["annotations"] if each["image_id"] == image["id"]]

    def labels(self, image):
        ids = [category["id"] for category in self.data["categories"]]
        return [ids.index(each["category_id"]) + 1 for each in self.annotations(image)]

    def corners(self, image):
        boxes = np.array([each["bbox"] for each in self.annotations(image)], float).reshape(-1, 4)
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    def masks(self, image):
        masks = [mask_of(each, image) for each in self.annotations(image)]
        return np.array(masks, bool).reshape(-1, image["height"], image["width"])

    def image_bytes(self, image):
        return (self.root / "train2017" / image["file_name"]).read_bytes()

    def config(self, folder=None, **changes):
        values = {"coco_root": str(self.root), "mindrecord_dir": str(folder), "coco_classes": self.classes}
        return SimpleNamespace(**{**tool(self.shared).DEFAULTS, **values, **changes})

    def original(self, folder=None, **changes):
        return tool(self.shared).load(**vars(self.config(folder, **changes)))

    def copy_to(self, root, edit=lambda data: None):
        data = copy.deepcopy(self.data)
        edit(data)
        return _write(self.shared, root, data)


def _write(shared, root, data):
    (root / "annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (root / split).mkdir()
        (root / f"annotations/instances_{split}.json").write_text(json.dumps(data))
        for image in data["images"]:
            shutil.copyfile(
                shared / "data/coco128/train2017" / image["file_name"], root / split / image["file_name"]
            )
    return SmallCoco(shared, root, data)


@functools.cache
def small_coco(shared, base):
    data = json.loads((shared / "data/coco128/annotations/instances_train2017.json").read_text())
    owned = {image["id"]: [] for image in data["images"]}
    for annotation in data["annotations"]:
        owned[annotation["image_id"]].append(annotation)
    wide = [image for image in data["images"] if image["width"] > image["height"]]
    tall = [image for image in data["images"] if image["width"] < image["height"]]
    crowded = [image for image in wide if any(each["iscrowd"] for each in owned[image["id"]])]
    images = [
        min(crowded, key=lambda image: len(owned[image["id"]])),
        tall[1],
        wide[1],
        next(image for image in data["images"] if not owned[image["id"]]),
        wide[0],
        tall[0],
        wide[3],
    ]
    annotations = [each for image in images for each in owned[image["id"]]]
    data = {"images": images, "annotations": annotations, "categories": data["categories"]}
    return _write(shared, base / "small-coco", data)


@functools.cache
def old_files(shared, base):
    """A folder in which the original wrote a training set of three files, and an evaluation set of one."""
    folder = base / "old-files"
    folder.mkdir()
    script = small_coco(shared, base).original(folder)
    script.data_to_mindrecord_byte_image("coco", True, TRAIN, file_num=3)
    script.data_to_mindrecord_byte_image("coco", False, EVAL, file_num=1)
    return folder


def write_rows(path, rows, files=1):
    """Rows of the original's schema, through MindSpore."""
    from mindspore.mindrecord import FileWriter

    writer = FileWriter(str(path), files)
    writer.set_header_size(2**14)
    writer.set_page_size(2**16)
    ints = {"type": "int32", "shape": [-1]}
    schema = {"image": {"type": "bytes"}, "mask": {"type": "bytes"}, "mask_shape": ints}
    if "image_id" in rows[0]:  # as in PointRend's evaluation files
        schema["image_id"] = {"type": "int32"}
    writer.add_schema({**schema, "annotation": {**ints, "shape": [-1, 6]}}, "maskrcnn_json")
    writer.write_raw_data(rows)
    writer.commit()


def drawn_row(annotation=((1, 2, 5, 6, 3, 0),), size=(8, 10), format="PNG", **changes):
    """A small row whose masks fill rows 2 to 5 and columns 1 to 4."""
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)).save(buffer, format)
    masks = np.zeros((len(annotation), *size), bool)
    masks[:, 2:6, 1:5] = True
    return {
        "image": buffer.getvalue(),
        "annotation": np.array(annotation, np.int32),
        "mask": masks.tobytes(),
        "mask_shape": np.array(masks.shape, np.int32),
        **changes,
    }


def batches_of(dataset):
    iterator = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    return [{name: column.copy() for name, column in batch.items()} for batch in iterator]


def samples_of(dataset):
    return [dict(zip(batch, sample)) for batch in batches_of(dataset) for sample in zip(*batch.values())]
