import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.sources.label_sets import (
    convert,
    deeplab2_labels,
    described,
    maps,
    palette,
    pixels,
    refusal,
    row,
    stripes,
    warnings,
    write,
)

LABELS = [
    {"name": "flat--road", "instances": False, "evaluate": True, "color": [1, 2, 3]},
    {"name": "marking--ambiguous", "instances": False, "evaluate": False, "color": [0, 0, 0]},
    {"name": "vehicle--car", "instances": True, "evaluate": True, "color": [4, 5, 6]},
]


def vistas(root, version="", labels=LABELS):
    """Road, a class that is not scored, and two cars, of which the panoptic file has the second as a crowd.

    As in the official files, its ids count from 1, and the config's names are its supercategories.
    """
    segments = [{"id": n, "category_id": id, "iscrowd": int(n == 4)} for n, id in enumerate((1, 2, 3, 3), 1)]
    panoptic = {
        "annotations": [{"image_id": "a", "file_name": "a.png", "segments_info": segments}],
        "categories": [
            {"id": id, "name": each["name"].partition("--")[2].title(), "supercategory": each["name"]}
            for id, each in enumerate(LABELS, 1)
        ],
    }
    files = {
        "labels/a.png": palette(stripes(0, 1, 2, 2)),
        "instances/a.png": stripes(0, 256, 512, 513, dtype=np.uint16),
        "panoptic/a.png": stripes(*((id, 0, 0) for id in (1, 2, 3, 4))),
        "panoptic/panoptic_2018.json": json.dumps(panoptic),
    }
    write(root / "training" / version, files)
    config = {f"config{version and '_'}{version}.json": json.dumps({"labels": labels})}
    return write(root, {"training/images/a.jpg": 0, "testing/images/b.jpg": 0, **config})


@pytest.mark.parametrize("version", ["v1.2", "v2.0"])
def test_the_sample_set(shared, tmp_path, version):
    root = shared / "data/formats/mapillary"
    options = {"mapillary_version": version} if version == "v1.2" else {}
    found = convert(root, tmp_path, **options)
    assert {split: len(records) for split, records in found.items()} == {"train": 1, "val": 2}
    for sample in found["val"]:
        assert np.array_equal(sample.label_map, pixels(root / f"val/{version}/labels/{sample.key}.png"))
    folder = root / f"val/{version}/panoptic"
    listed = json.loads(next(folder.glob("*.json")).read_text())["annotations"]
    for sample, entry in zip(convert(root, tmp_path, task="panoptic", **options)["val"], listed):
        expected = deeplab2_labels(
            folder / entry["file_name"], entry["segments_info"], [1, 10, 100].index, {0, 1, 2}
        )
        assert np.array_equal(sample.label_map, expected)


@pytest.mark.parametrize("version", ["", "v2.0"])
def test_every_task_from_every_kind_of_file(tmp_path, version):
    top = vistas(tmp_path, version) / "training" / version
    found = convert(tmp_path, tmp_path)
    assert found["train"].classes == ["flat--road", "vehicle--car"] and found["test"][0].label_map is None
    assert maps(found["train"]) == {"a": row(0, 255, 1, 1)}
    assert maps(convert(tmp_path, tmp_path, task="panoptic")["train"]) == {
        "a": row(0, 255_000, 1001, 255_000)
    }
    sample = convert(tmp_path, tmp_path, task="instance")["train"][0]
    assert (sample.labels.tolist(), sample.crowd.tolist()) == ([1, 1], [False, True])
    for kind in ("labels", "panoptic"):
        shutil.rmtree(top / kind)
    assert maps(convert(tmp_path, tmp_path)["train"]) == {"a": row(0, 255, 1, 1)}
    assert maps(convert(tmp_path, tmp_path, task="panoptic")["train"]) == {"a": row(0, 255_000, 1001, 1002)}
    shutil.rmtree(top / "instances")
    assert "has no labels for the task" in refusal(tmp_path, tmp_path)


def test_classes_that_share_a_color_are_told_apart_by_index(tmp_path):
    """Both official configs give white to several lane markings."""
    colors = [[165, 42, 42], [255, 255, 255], [255, 255, 255], [0, 0, 0]]
    labels = [
        {"name": f"c--{n}", "instances": False, "evaluate": n < 3, "color": colors[n]} for n in range(4)
    ]
    mask = Image.frombytes("P", (8, 6), stripes(0, 1, 2, 3).tobytes())
    mask.putpalette(np.array(colors, np.uint8).tobytes().ljust(768, b"\0"))
    records = convert(write(vistas(tmp_path, labels=labels), {"training/labels/a.png": mask}), tmp_path)[
        "train"
    ]
    assert (maps(records), warnings(records)) == ({"a": row(0, 1, 2, 255)}, "")


def test_files_that_do_not_fit_the_config_are_refused(tmp_path):
    assert "the class 'Car'" in refusal(vistas(tmp_path, labels=LABELS[:2]), tmp_path, task="panoptic")
    shutil.rmtree(vistas(tmp_path) / "training/panoptic")
    write(tmp_path, {"training/instances/a.png": stripes(0, 1, 2, 2)})
    assert "a.png: image a: its label file has 8 bits" in refusal(tmp_path, tmp_path, task="instance")


def test_each_version_is_read_with_its_own_config(tmp_path):
    vistas(tmp_path, "v2.0")
    assert "has no config_v1.2.json" in refusal(tmp_path, tmp_path, mapillary_version="v1.2")
    vistas(tmp_path, "v1.2", LABELS[::-1])
    assert "--mapillary-version v2.0" in described(convert(tmp_path, tmp_path)["train"])
    records = convert(tmp_path, tmp_path, mapillary_version="v1.2")["train"]
    assert (records.classes, maps(records)) == (["vehicle--car", "flat--road"], {"a": row(0, 255, 1, 1)})
