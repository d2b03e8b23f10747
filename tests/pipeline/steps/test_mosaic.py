import dataclasses

import numpy as np
import pytest

from segrecord.store import codecs
from tests.pipeline.sets import (
    InMemory,
    first_sample,
    make_batches,
    make_record,
    numbered,
    samples_of,
)

MOSAIC = {"mosaic": {"width": 16, "height": 16, "color": [200, 200, 200]}}
MASK = np.pad(np.eye(4, 6, dtype=bool), 1, constant_values=True)


def still(side):
    return {"affine": {"width": side, "height": side, "scale": [1, 1], "translate": 0}}


def test_four_rescaled_samples_meet_at_a_point_in_the_middle_half():
    rows = [make_record(np.full((6, 8, 3), n, np.uint8), [MASK]) for n in range(150)]
    points = []
    for n, sample in enumerate(samples_of(make_batches(rows, [MOSAIC, still(32)]))):
        x, y = sample["box"][0, 2:].astype(int)
        expected = np.full((64, 64), 200)  # with a margin of 16 around the canvas
        for slot, (left, top) in enumerate([(x - 16, y - 12), (x, y - 12), (x - 16, y), (x, y)]):
            place = np.s_[16 + top : 28 + top, 16 + left : 32 + left]
            expected[place] = sample["image"][0, y - (slot < 2), x - (slot % 2 == 0)]
            mask = np.zeros((64, 64), bool)
            mask[place] = MASK.repeat(2, 0).repeat(2, 1)
            np.testing.assert_array_equal(sample["mask"][slot], mask[16:48, 16:48])
        assert sample["image"][0, y - 1, x - 1] == n
        np.testing.assert_array_equal(sample["image"][0], expected[16:48, 16:48])
        points += [x, y]
    assert set(points) == set(range(8, 24))


def test_without_an_affine_step_the_middle_of_the_mosaic_shows():
    alone, whole = (
        samples_of(make_batches(numbered(20), steps)) for steps in ([MOSAIC], [MOSAIC, "flip", still(32)])
    )
    assert {each["image"].shape for each in alone} == {(3, 16, 16)}
    for part, sample in zip(alone, whole):
        middle = sample["image"][:, 8:24, 8:24]
        assert np.array_equal(part["image"], middle) or np.array_equal(part["image"], middle[..., ::-1])


def test_a_mosaic_that_is_not_made_leaves_the_sample_rescaled_in_the_middle():
    sample = first_sample(numbered(3), [{"mosaic": {**MOSAIC["mosaic"], "prob": 0}}])
    np.testing.assert_array_equal(
        sample["image"][0], np.pad(np.zeros((12, 16)), ((2, 2), (0, 0)), constant_values=200)
    )


def test_each_part_brings_its_label_map():
    rows = [make_record(np.full((6, 8, 3), n, np.uint8), label_map=np.full((6, 8), n)) for n in range(30)]
    steps = [MOSAIC, {"affine": {"width": 24, "height": 24, "degrees": 60, "color": [200, 200, 200]}}]
    samples = samples_of(make_batches(InMemory(rows, "semantic"), steps))
    for sample in samples:
        np.testing.assert_array_equal(
            sample["label_map"], np.where(sample["image"][0] == 200, 255, sample["image"][0])
        )
    assert max(len(np.unique(each["label_map"])) for each in samples) == 5


@pytest.mark.parametrize("degrees", [0, 45])
def test_only_the_parts_that_show_are_decoded_and_each_once(degrees, monkeypatch):
    asked, image_part = [], codecs.image_part

    def spy(record, rect, scratch=None):
        if record.image.codec != codecs.RAW:
            asked.append((int(record.key), (rect[2] - rect[0]) * (rect[3] - rect[1])))
        return image_part(record, rect, scratch)

    monkeypatch.setattr(codecs, "image_part", spy)
    dot = np.pad(np.ones((6, 6), bool), ((2, 56), (2, 56)))
    images = (np.full((64, 64, 3), n, np.uint8) for n in range(100))
    rows = [
        dataclasses.replace(make_record(each, [dot], key=str(n)), image=codecs.encode_image(each))
        for n, each in enumerate(images)
    ]
    mosaic = {"mosaic": {"width": 64, "height": 64, "color": [200] * 3}}
    affine = {"affine": {"width": 32, "height": 32, "scale": [1, 1], "degrees": degrees, "color": [200] * 3}}
    wide = {"affine": {**affine["affine"], "width": 128, "height": 128}}
    mirror = {"copy_paste": {"source": "mirror", "prob": 1}}
    seen = []
    for steps in ([mosaic, affine], [mosaic, mirror, wide]):
        loader = make_batches(rows, steps)
        for position in range(20):
            asked.clear()
            batch, planned = loader.maker.allocate(), loader.maker.plan(np.arange(100), 0, position)
            loader.maker.write(planned, batch, 0)
            assert {key for key, _ in asked} == set(np.unique(batch["image"]).tolist()) - {200}
            assert len(asked) <= 4 and (mirror in steps or max(area for _, area in asked) <= 50 * 50)
            seen.append((len(asked), int(batch["valid_num"].sum())))
    assert min(seen)[0] == 1 and max(objects for _, objects in seen) > 4
