"""The three programs' own train.py and eval.py, with dataset.py replaced as the guide says."""

import json
import subprocess
import sys
from typing import NamedTuple

import mindspore
import numpy as np
import pytest

from tests.dropins.clients import Client, average_precisions, guide_block, sides, totals

pytestmark = pytest.mark.slow


class Program(NamedTuple):
    heading: str
    dataset: str
    network: str
    imported: str


PROGRAMS = {
    "maskrcnn_mobilenetv1": Program(
        "Mask R-CNN with MobileNetV1",
        "src/dataset.py",
        "src/maskrcnn_mobilenetv1/mask_rcnn_mobilenetv1.py",
        "MaskRcnn as Mask_Rcnn_Mobilenetv1",
    ),
    "maskrcnn_resnet50": Program(
        "Mask R-CNN with ResNet-50",
        "src/dataset.py",
        "src/maskrcnn/mask_rcnn_r50.py",
        "MaskRcnn as Mask_Rcnn_Resnet50",
    ),
    "pointrend": Program(
        "PointRend",
        "maskrcnn_pointrend/src/dataset.py",
        "maskrcnn_pointrend/src/maskrcnnPointRend_r50.py",
        "PointRend as maskrcnn_r50_pointrend",
    ),
}


@pytest.fixture(params=PROGRAMS)
def client(request, tmp_path):
    client, program = Client(request.param, tmp_path), PROGRAMS[request.param]
    client.write(program.dataset, guide_block("modelzoo.md", program.heading))
    client.write(program.network, f"from tests.dropins.stand_ins.maskrcnn import {program.imported}\n")
    return client


@pytest.fixture
def flags(coco, tmp_path):
    folders = {"coco_root": coco.root, "mindrecord_dir": tmp_path / "records"}
    return {"device_target": "CPU", "img_width": 320, "img_height": 256, "max_instance_count": 16, **folders}


def test_train_py_converts_and_trains(client, coco, flags):
    client.run("train.py", **flags, pre_trained="", batch_size=1, epoch_size=2, base_step=50, expand_ratio=0)
    images, objects, drawn, labels = totals(client.folder)
    examples = [
        label
        for image in coco.images
        for label, annotation in zip(coco.labels(image), coco.annotations(image))
        if not annotation["iscrowd"]
    ]
    assert images >= 14
    assert np.array([objects, drawn, labels]) * 7 / images == pytest.approx(
        [len(examples)] * 2 + [sum(examples)]
    )


def other_category_ids(data):
    """PointRend's eval.py has COCO's written into it."""
    for entry, key in [(each, "id") for each in data["categories"]] + [
        (each, "category_id") for each in data["annotations"]
    ]:
        entry[key] += 100


def test_eval_py_scores_the_ground_truth_of_an_odd_number_of_images(client, coco, flags, tmp_path):
    checkpoint = str(tmp_path / "weights.ckpt")
    mindspore.save_checkpoint([{"name": "totals", "data": mindspore.Tensor(np.zeros(4, "f4"))}], checkpoint)
    coco = coco.copy_to(tmp_path / "coco", other_category_ids)
    output = client.run(
        "eval.py",
        {"STAND_IN_COCO": str(coco.root)},
        **{**flags, "coco_root": coco.root},
        test_batch_size=2,
        checkpoint_path=checkpoint,
        ann_file=coco.root / "annotations/instances_val2017.json",
    )
    assert "test_batch_size is lowered from 2 to 1" in output
    boxes, masks = average_precisions(output)
    assert masks >= 0.9
    assert boxes == 1


def test_the_guides_line_gives_the_util_py_of_2020_what_it_calls(tmp_path):
    _, line = sides(guide_block("modelzoo.md", "The release of 2020"))
    calls = "assert mmcv.is_str('a') and mmcv.imresize; mmcv.dump([{'score': 1}], 'results.pkl.bbox.json')"
    subprocess.run([sys.executable, "-c", line + calls], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "results.pkl.bbox.json").read_text()) == [{"score": 1}]
