"""The MindSpore dataset, on converted records."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError, UsageError
from tests.conftest import ROOT
from tests.pipeline.sets import sample_centres

COCO = ROOT / "config/maskrcnn_coco.yaml"


def passes(dataset, count=1):
    iterator = dataset.create_dict_iterator(num_epochs=count, output_numpy=True)
    return [[n for batch in iterator for n in batch["index"].tolist()] for _ in range(count)]


def test_a_dataset_holds_the_loader_s_bytes(config):
    dataset = segrecord.create_dataset(config, "train", rank=1, world_size=2, epoch=3, consumed=3)
    loader = segrecord.create_loader(config, "train", rank=1, world_size=2, epoch=3, consumed=3)
    assert (dataset.get_dataset_size(), dataset.get_batch_size()) == (2, 2)
    np.testing.assert_equal(list(dataset.create_dict_iterator(1, output_numpy=True)), list(loader))


def test_rank_and_world_size_default_to_the_launchers(config_file, monkeypatch):
    monkeypatch.setenv("RANK_ID", "1")
    monkeypatch.setenv("RANK_SIZE", "5")
    assert passes(segrecord.create_dataset(segrecord.load_config(config_file), "eval")) == [[2, 3, -1, -1]]


def test_batches_that_are_kept_are_never_overwritten(config_file):
    dataset = segrecord.create_dataset(segrecord.load_config(config_file), "train")
    for options in ({}, {"output_numpy": True}, {"do_copy": False}):
        iterator = dataset.create_tuple_iterator(num_epochs=4, **options)
        kept = [
            (batch[0][1], batch[-1]) if "output_numpy" in options else (batch[0], batch[-1])
            for _ in range(4)
            for batch in iterator
        ]
        for image, index in kept:
            image, index = (
                each if isinstance(each, np.ndarray) else each.asnumpy() for each in (image, index)
            )
            assert (image.reshape(-1, 3, 32, 48)[-1] == index[1]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "val"}, "'train' or 'eval'"),
        ({"rank": 2, "world_size": 2}, "rank 2 is not one of 2"),
        ({"consumed": 11}, "epoch=1 and consumed=0"),
        ({"epoch": -1}, "count from 0"),
    ],
)
def test_wrong_arguments(config_file, arguments, message):
    with pytest.raises(UsageError, match=message):
        segrecord.create_dataset(segrecord.load_config(config_file), **arguments)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("  - flip\n  - recale: {}", r"line 4: .*unknown step 'recale'. Did you mean 'rescale'"),
        ("  - flip: {porb: 1}", r"line 3: .*Did you mean 'prob'"),
        ("  - flip: {prob: 2}", r"line 3: .*prob must be from 0 to 1, not 2"),
        ("  - pad: {width: 8}", r"line 3: .*'height' is required"),
        ("  - pad:\n    width: 8", r"line 3: .*one step with its options under it"),
        ("  - expand: {ratio: [4, 1]}", r"ratio must be \[low, high\]"),
        ("  - crop: {width: 0.5, height: 0.5}", "whole number of pixels"),
        ("  - pad: {width: 8, height: 8}\n  - expand", r"line 2: .*must end at a fixed size"),
    ],
)
def test_wrong_steps_are_refused_when_the_config_loads(tmp_path, steps, message):
    (tmp_path / "c.yaml").write_text(f"train:\n  steps:\n{steps}\n")
    with pytest.raises(ConfigError, match=message):
        segrecord.load_config(tmp_path / "c.yaml")


def test_bench_reports_rates_and_stages(config_file, run):
    result = run("bench", config_file, "--seconds", "0.05", "--json", "--set", "workers=3")
    figures = json.loads(result.out)
    assert figures["workers"] == 3 and figures["samples_per_second"] > 0
    assert list(figures["milliseconds"]) == ["read", "decode", "image", "labels", "steps"]
    assert all(spent > 0 for spent in figures["milliseconds"].values())


def test_an_error_inside_the_dataset_reaches_the_user_as_one_line(config_file, tmp_path):
    records = shutil.copytree(config_file.parent / "records", tmp_path / "records")
    shard = sorted(records.glob("train/*.mindrecord"))[1]
    data = bytearray(shard.read_bytes())
    data[data.index(np.array([2.0, 2.0, 8.0, 8.0]).tobytes()) + 7] ^= 1
    shard.write_bytes(data)
    command = [sys.executable, "-m", "segrecord", "bench", config_file, "--set", f"records={records}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith(f"segrecord: error: shard {shard} is damaged")
    assert len(result.stderr.splitlines()) == 1


def test_real_coco_batches_hold_pycocotools_masks(shared, coco128):
    from pycocotools.coco import COCO as Annotations

    coco = Annotations(shared / "data/coco128/annotations/instances_train2017.json")
    config = segrecord.load_config(COCO, [f"records={coco128}", "eval.split=train", "output.masks=dense"])
    dataset = segrecord.create_dataset(config, "eval", rank=5, world_size=16)
    assert dataset.get_col_names() == ["image", "image_shape", "box", "label", "valid_num", "mask", "index"]
    for batch in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
        assert (batch["image"].shape, batch["image"].dtype) == ((2, 3, 768, 1280), np.float16)
        assert (batch["mask"].shape, batch["mask"].dtype) == ((2, 128, 768, 1280), bool)
        for slot, row in enumerate(batch["index"]):
            image = coco.dataset["images"][row]
            factor = min(1280 / image["width"], 768 / image["height"])
            width, height = int(image["width"] * factor + 0.5), int(image["height"] * factor + 0.5)
            objects = coco.imgToAnns[image["id"]]
            assert (batch["label"][slot] >= 0).sum() == len(objects)
            for n, each in enumerate(objects):
                expected = sample_centres(coco.annToMask(each), width, height)
                np.testing.assert_array_equal(
                    batch["mask"][slot, n], np.pad(expected, ((0, 768 - height), (0, 1280 - width)))
                )
                x, y, w, h = each["bbox"]
                scale = np.tile([width / image["width"], height / image["height"]], 2)
                np.testing.assert_allclose(batch["box"][slot, n], scale * [x, y, x + w, y + h], atol=1e-3)
                assert batch["label"][slot, n] == sorted(coco.cats).index(each["category_id"]) + 1
                assert batch["valid_num"][slot, n] == (not each["iscrowd"])
