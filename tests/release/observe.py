"""A program written against the first release: `observe.py convert|read FOLDER SHARED CONFIGS`.

`convert` writes records of every task into FOLDER. `read` prints JSON with a fingerprint of every sample of
them, and of the batches that the configs in CONFIGS make of them.
"""

import hashlib
import itertools
import json
import sys
from pathlib import Path

import numpy as np

import segrecord

SETS = {  # The source, and the task.
    "instance": ("coco-val50", "instance"),
    "facades": ("exports/roboflow", "instance"),
    "street": ("cityscapes-frame", "semantic"),
    "voc": ("formats/voc", "semantic"),
    "panoptic": ("coco-panoptic/sample_data", "panoptic"),
    "video": ("davis2016", "video"),
}
CONFIGS = {  # The records that each one reads.
    "maskrcnn_coco": "instance",
    "maskrcnn_coco_lsj": "instance",
    "maskrcnn_cityscapes": "facades",
    "enet_cityscapes": "street",
    "pointrend_cityscapes": "street",
    "deeplabv3_voc": "voc",
    "panoptic_cityscapes": "panoptic",
    "davis_clips": "video",
}
VARIANTS = {
    "maskrcnn_coco": [
        [],
        ["output.masks=dense", "output.max_instances=9"],
        ["output.masks=packed", "seed=5"],
    ],
    "davis_clips": [[], ["clip.frames=2"]],
}
FIELDS = ("image", "boxes", "labels", "crowd", "masks", "label_map")


def fingerprint(array):
    if array is None:
        return None
    return f"{array.dtype} {array.shape} {hashlib.sha1(np.ascontiguousarray(array).tobytes()).hexdigest()}"


def convert(folder, shared):
    for name, (source, task) in SETS.items():
        segrecord.convert(shared / "data" / source, folder / name, task=task, workers=1, on_error="skip")


def split_of(folder):
    return min(path.parent for path in folder.glob("*/manifest.json"))


def samples(folder):
    records = segrecord.open(split_of(folder))
    rows = [[each.key, *(fingerprint(getattr(each, name)) for name in FIELDS)] for each in records]
    return {"classes": records.classes, "videos": repr(records.videos), "rows": rows}


def batches(file, folder, settings):
    config = segrecord.load_config(file, [f"records={split_of(folder)}", "batch_size=1", *settings])
    places = [{"mode": "eval"}, *({"mode": "train", "epoch": epoch} for epoch in (0, 1, 7))]
    if len(segrecord.open(split_of(folder))) > 20:
        places.append({"mode": "train", "rank": 2, "world_size": 3, "epoch": 4, "consumed": 7})
    found = []
    for place in places:
        iterator = segrecord.create_dataset(config, **place).create_dict_iterator(1, output_numpy=True)
        found += [
            {name: fingerprint(column) for name, column in batch.items()}
            for batch in itertools.islice(iterator, 4)
        ]
    return found


def read(folder, configs):
    seen = {name: samples(folder / name) for name in SETS}
    for name, records in CONFIGS.items():
        variants = VARIANTS.get(name, [[]])
        seen[name] = [batches(configs / f"{name}.yaml", folder / records, each) for each in variants]
    print(json.dumps(seen))


if __name__ == "__main__":
    job, (folder, shared, configs) = sys.argv[1], map(Path, sys.argv[2:])
    convert(folder, shared) if job == "convert" else read(folder, configs)
