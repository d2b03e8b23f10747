"""The plain engine as users run it. `test_engines` compares it with the kernels over random steps."""

import sys

import cv2
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import segrecord
from segrecord.core.extras import MissingExtra
from tests.conftest import ROOT
from tests.pipeline.sets import first_sample, hwc, make_batches, make_record, noise, numbered, pad


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maskrcnn_coco", "maskrcnn_coco_lsj", "yolov8_seg_coco"])
def test_shipped_configs_give_the_same_batches_with_both_engines(name, coco128):
    def first_batch(engine):
        """Made without the loader's threads, which would go on to later batches."""
        settings = [f"records={coco128}", f"engine={engine}", "batch_size=2", "output.with_index=true"]
        loader = segrecord.create_loader(segrecord.load_config(ROOT / f"config/{name}.yaml", settings))
        batch, order = loader.maker.allocate(), loader.sampler.order.epoch(0)
        for slot in range(2):
            loader.maker.write(loader.maker.plan(order, 0, slot), batch, slot)
        return batch

    fused, plain = first_batch("fused"), first_batch("plain")
    difference = abs(fused.pop("image").astype(np.float32) - plain.pop("image"))
    np.testing.assert_equal(fused, plain)
    assert fused["valid_num"].any()
    assert difference.mean() < 1 / 255 if "yolo" in name else difference.max() < 1.1 / 57


def test_it_calls_no_kernel(monkeypatch):
    steps = [
        {"mosaic": {"width": 8, "height": 6}},
        {"affine": {"width": 8, "height": 8, "degrees": 20}},
        {"mixup": {"prob": 1}},
        {"blur": {"prob": 1}},
        *["photometric", "ssd_color", "hsv", "rot90", pad(9, 9)],
    ]
    for module in [
        each for name, each in sys.modules.items() if name.startswith("segrecord.pipeline.render.")
    ]:
        for name, value in vars(module).items():
            if isinstance(value, Dispatcher):
                monkeypatch.setattr(module, name, None)
    for form in ("dense", "packed", "roi", "index"):
        assert first_sample(numbered(9), steps, engine="plain", output={"masks": form})["mask"].any()
    with pytest.raises(TypeError, match="not callable"):
        first_sample(numbered(9), steps)


def test_without_mmcv_it_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "segrecord.pipeline.plain", raising=False)
    monkeypatch.setitem(sys.modules, "mmcv", None)
    with pytest.raises(MissingExtra, match=r"engine: plain needs mmcv.*\[mindspore\]"):
        make_batches(numbered(1), [pad(8, 6)], engine="plain")


@pytest.mark.parametrize(("name", "flag"), [("cubic", cv2.INTER_CUBIC), ("area", cv2.INTER_AREA)])
@pytest.mark.parametrize("size", [(23, 17), (30, 20), (140, 97), (23, 97)])
def test_a_result_too_large_to_resize_whole_keeps_its_interpolation(monkeypatch, name, flag, size):
    monkeypatch.setattr("segrecord.pipeline.plain._MOST_RESCALED", 0)
    image = noise(np.random.default_rng(0), 40, 60)
    steps = [{"resize": {"width": size[0], "height": size[1], "interpolation": name}}, {"flip": {"prob": 1}}]
    found = hwc(first_sample([make_record(image)], steps, engine="plain")).astype(int)
    assert abs(found - cv2.resize(image, size, interpolation=flag)[:, ::-1]).max() <= 1
