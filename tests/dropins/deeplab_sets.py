"""Semantic data for DeepLabv3, as files and as its own converter writes them."""

import json
import runpy
from unittest import mock

import numpy as np
from PIL import Image

from tests.dropins.clients import client_folder
from tests.dropins.maskrcnn.oracle import mask_of


def write_pairs(folder, pairs):
    """Writes `images/` and `masks/` from Pillow images by file name, and ModelZoo's list of them."""
    lines = []
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for name, (image, label) in pairs.items():
        files = f"images/{name}", f"masks/{name.rpartition('.')[0]}.png"
        (folder / files[0]).write_bytes(image) if isinstance(image, bytes) else image.save(folder / files[0])
        label.save(folder / files[1])
        lines.append(" ".join(files))
    (folder / "list.txt").write_text("\n".join(lines))
    return folder


def coco_pairs(root, split="train2017"):
    """COCO's images with label maps of 21 classes, and crowds as 255."""
    data = json.loads((root / f"annotations/instances_{split}.json").read_text())
    maps = {image["id"]: np.zeros((image["height"], image["width"]), np.uint8) for image in data["images"]}
    images = {image["id"]: image for image in data["images"]}
    for each in data["annotations"]:
        label = 255 if each["iscrowd"] else each["category_id"] % 20 + 1
        maps[each["image_id"]][mask_of(each, images[each["image_id"]])] = label
    return {
        image["file_name"]: ((root / split / image["file_name"]).read_bytes(), Image.fromarray(maps[number]))
        for number, image in images.items()
    }


def write_modelzoo(folder, shards=2):
    """Writes a folder from `write_pairs` in ModelZoo's format, and returns the set's first file."""
    from mindspore.mindrecord import FileWriter

    pairs = [
        [folder / file for file in line.split()] for line in (folder / "list.txt").read_text().splitlines()
    ]
    target = folder.with_name(f"{folder.name}-files") / "mindrecord_"
    target.parent.mkdir()
    writer = FileWriter(str(target), shards)
    writer.add_schema(
        {"file_name": {"type": "string"}, "label": {"type": "bytes"}, "data": {"type": "bytes"}}
    )
    writer.write_raw_data(
        [
            {"file_name": image.name, "data": image.read_bytes(), "label": label.read_bytes()}
            for image, label in pairs
        ]
    )
    writer.commit()
    return target.with_name("mindrecord_0") if shards > 1 else target


def build_seg_data(folder, shards=2):
    """As `write_modelzoo`, but ModelZoo's own converter does it, and shuffles the rows."""
    script = client_folder("deeplabv3") / "src/data/build_seg_data.py"
    flags = {"data_root": folder, "data_lst": folder / "list.txt", "num_shards": shards}
    target = folder.with_name(f"{folder.name}-modelzoo") / "mindrecord_"
    arguments = [f"--{name}={value}" for name, value in {**flags, "dst_path": target}.items()]
    with mock.patch("sys.argv", [script.name, *arguments]):
        runpy.run_path(str(script), run_name="__main__")
    return target.with_name("mindrecord_0") if shards > 1 else target
