"""The steps that combine samples: mosaic, mixup and copy-paste."""

import dataclasses

import numpy as np
import pytest

from segrecord.core.record import Encoded
from segrecord.store import codecs
from tests.coco_sets import encoded
from tests.pipeline.sets import (
    InMemory,
    as_tiles,
    blobs,
    first_sample,
    hwc,
    make_batches,
    make_record,
    noise,
    numbered,
    pad,
    sample_centres,
    samples_of,
    tight_box,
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
        dataclasses.replace(make_record(each, [dot], key=str(n)), image=as_tiles(each))
        for n, each in enumerate(images)
    ]
    mosaic = {"mosaic": {"width": 64, "height": 64, "color": [200] * 3}}
    affine = {"affine": {"width": 32, "height": 32, "scale": [1, 1], "degrees": degrees, "color": [200] * 3}}
    wide = {"affine": {**affine["affine"], "width": 128, "height": 128}}
    mirror = {"copy_paste": {"source": "mirror", "prob": 1}}
    seen = []
    files = [
        dataclasses.replace(row, image=Encoded(codecs.FILE, encoded(codecs.decode_image(row), "PNG")))
        for row in rows
    ]  # These are decoded only whole, so a mirror image must share its original's pixels.
    for records, steps in ((rows, [mosaic, affine]), (files, [mosaic, mirror, wide])):
        loader = make_batches(records, steps)
        for position in range(20):
            asked.clear()
            batch, planned = loader.maker.allocate(), loader.maker.plan(np.arange(100), 0, position)
            loader.maker.write(planned, batch, 0)
            assert {key for key, _ in asked} == set(np.unique(batch["image"]).tolist()) - {200}
            assert len(asked) <= 4 and (mirror in steps or max(area for _, area in asked) <= 50 * 50)
            seen.append((len(asked), int(batch["valid_num"].sum())))
    assert min(seen)[0] == 1 and max(objects for _, objects in seen) > 4


def test_images_are_blended_and_the_objects_of_both_stay_whole():
    rng = np.random.default_rng(0)
    masks = [blobs(rng, 2, 9, 11) for _ in range(2)]
    rows = [
        make_record(np.full((9, 11, 3), 250 * n, np.uint8), masks[n], [2 * n, 2 * n + 1]) for n in range(2)
    ]
    steps = [pad(11, 9), {"mixup": {"prob": 0.5, "alpha": 12, "beta": 4}}, pad(12, 9, color=[7, 7, 7])]
    shares, mixed = [], 0
    for n, sample in enumerate(samples_of(make_batches(rows * 300, steps))):
        labels = sample["label"][sample["valid_num"]].tolist()
        np.testing.assert_array_equal(
            sample["mask"][: len(labels), :, :11], [masks[k // 2][k % 2] for k in labels]
        )
        assert labels[0] == n % 2 * 2 and (sample["image"][..., 11] == 7).all()
        (value,) = np.unique(sample["image"][..., :11])
        mixed += len(labels) == 4
        if len(set(labels)) == 4:
            shares.append(value / 250 if n % 2 else 1 - value / 250)
    assert mixed / 600 == pytest.approx(0.5, abs=0.06)
    assert np.mean(shares) == pytest.approx(0.75, abs=0.03) and np.std(shares) == pytest.approx(
        0.105, abs=0.02
    )


def test_a_color_step_changes_the_blend_and_not_its_parts():
    rows = [make_record(np.full((2, 2, 3), color, np.uint8)) for color in [(200, 0, 0), (0, 200, 200)]]
    steps = [pad(2, 2), {"mixup": {"prob": 1, "alpha": 1e6, "beta": 1e6}}, {"hsv": {"hue": 1, "value": 0}}]
    # Half red and half cyan is gray, which has no hue to change.
    colors = [tuple(hwc(each)[0, 0]) for each in samples_of(make_batches(rows * 30, steps))]
    assert colors.count((100, 100, 100)) > 20


def test_a_sample_of_another_size_is_rescaled_to_fit():
    rows = [make_record(np.zeros((*size, 3), np.uint8), [np.ones(size, bool)]) for size in [(8, 8), (2, 4)]]
    samples = samples_of(make_batches(rows * 10, [{"mixup": {"prob": 1}}, pad(8, 8)]))
    assert {tuple(each["box"][1].tolist()) for each in samples} == {
        (0, 0, 8, 8),
        (0, 0, 8, 4),
        (0, 0, 2, 2),
        (0, 0, 4, 2),
    }


def test_copy_paste_covers_pixels_masks_and_boxes_alike():
    rng = np.random.default_rng(8)
    images = [noise(rng, 33, 45) for _ in range(30)]
    dot = np.pad([[True]], ((16, 16), (22, 22)))  # small enough to be covered whole
    masks = [[dot, *blobs(rng, 3, 33, 45)] for _ in images]
    crowd = [False, False, False, True]
    rows = [make_record(images[n], masks[n], range(4 * n, 4 * n + 4), crowd) for n in range(30)]
    steps = [pad(45, 33), {"copy_paste": {"prob": 1}}, {"flip": {"prob": 1}}]
    rois = samples_of(make_batches(rows, steps, output={"masks": "roi", "roi_size": 13}))
    vanished = 0
    for n, sample in enumerate(samples_of(make_batches(rows, steps))):
        labels = sample["label"][sample["label"] >= 0].tolist()
        other = labels[-1] // 4
        if other == n:
            continue
        pasted = [label % 4 for label in labels if label // 4 == other]
        cover = np.any([masks[other][k] for k in pasted], axis=0)
        left = {4 * n + k: mask & ~cover for k, mask in enumerate(masks[n]) if (mask & ~cover).any()}
        expected = {**left, **{4 * other + k: masks[other][k] for k in pasted}}
        assert labels == list(expected) and 3 not in pasted
        np.testing.assert_array_equal(
            hwc(sample), np.where(cover[..., None], images[other], images[n])[:, ::-1]
        )
        for slot, mask in enumerate(expected.values()):
            np.testing.assert_array_equal(sample["mask"][slot], mask[:, ::-1])
            x0, y0, x1, y1 = tight_box(mask[:, ::-1])
            assert sample["box"][slot].tolist() == [x0, y0, x1, y1]
            if (x1 - x0) % 2:  # No cell's centre then lies on the border of two pixels.
                np.testing.assert_array_equal(
                    rois[n]["mask"][slot], sample_centres(mask[:, ::-1][y0:y1, x0:x1], 13, 13)
                )
        vanished += 4 - len(left)
    assert vanished


def rectangles(*boxes):
    masks = np.zeros((len(boxes), 20, 40), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, boxes):
        mask[y0:y1, x0:x1] = True
    return masks


def mirrored(masks, share, count=1, crowd=None):
    image = noise(np.random.default_rng(0), 20, 40) * np.uint8([1, 0, 1])  # Zeros are pasted too.
    steps = [pad(40, 20), {"copy_paste": {"source": "mirror", "prob": share}}]
    return image, samples_of(make_batches([make_record(image, masks, crowd=crowd)] * count, steps))


def test_a_mirror_image_is_pasted_unless_it_covers_three_tenths_of_a_box():
    # The first would cover 20% of the crowd, the second 30% of the other crowd, and the third itself.
    masks = rectangles((0, 0, 2, 5), (0, 6, 3, 11), (18, 14, 23, 18), (30, 0, 40, 5), (30, 6, 40, 11))
    image, (sample,) = mirrored(masks, 1, crowd=[False, False, False, True, True])
    pasted = masks[0][:, ::-1]
    assert sample["label"].tolist() == [1, 2, 3, 4, 5, 1, -1, -1]
    np.testing.assert_array_equal(sample["mask"][:6], [*(masks & ~pasted), pasted])
    assert sample["box"][[3, 5]].tolist() == [[30, 0, 38, 5], [38, 0, 40, 5]]
    np.testing.assert_array_equal(hwc(sample), np.where(pasted[..., None], image[:, ::-1], image))


def test_a_share_of_the_objects_is_mirrored_and_none_over_another_copy():
    _, samples = mirrored(rectangles(*((0, y, 4, y + 3) for y in (0, 5, 10, 15))), 0.5, 60)
    assert len({tuple(each["label"][4:].tolist()) for each in samples}) == 6
    assert all(each["valid_num"].sum() == 6 for each in samples)
    _, samples = mirrored(rectangles((0, 0, 6, 6), (1, 1, 7, 7)), 1, 20)
    assert {tuple(each["label"][:4].tolist()) for each in samples} == {(1, 2, 1, -1), (1, 2, 2, -1)}
