import numpy as np

from tests.pipeline.sets import (
    blobs,
    hwc,
    make_batches,
    make_record,
    noise,
    pad,
    sample_centres,
    samples_of,
    tight_box,
)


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
