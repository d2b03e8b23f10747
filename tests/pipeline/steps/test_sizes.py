import cv2
import mmcv
import numpy as np
import pytest

from segrecord.core.errors import ConfigError
from segrecord.pipeline.steps.photometric import Changes, Distortion
from segrecord.pipeline.steps.ssd_color import SsdChanges
from tests.pipeline.plain import sample_centres
from tests.pipeline.sets import (
    InMemory,
    blobs,
    first_sample,
    hwc,
    make_batches,
    make_record,
    noise,
    pad,
    samples_of,
    tight_box,
)


def sizes_after(step, width=100, height=60, count=60):
    """The (width, height) that a step leaves, read from a label map padded with ignore."""
    record = make_record(np.zeros((height, width, 3), np.uint8), label_map=np.zeros((height, width), int))
    samples = samples_of(make_batches(InMemory([record] * count, "semantic"), [step, pad(256, 256)]))
    return {tuple(tight_box(sample["label_map"] == 0)[2:]) for sample in samples}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"rescale": {"width": 200, "height": 200}}, {(200, 120)}),
        ({"rescale": {"width": 200, "height": 50}}, {(83, 50)}),
        ({"resize": {"width": 31, "height": 77}}, {(31, 77)}),
        ({"resize_short_side": {"sizes": [30, 90]}}, {(50, 30), (150, 90)}),
        ({"resize_short_side": {"sizes": [30, 32], "sample": "range"}}, {(50, 30), (52, 31), (53, 32)}),
        ({"resize_short_side": {"sizes": [120], "max_size": 150}}, {(150, 90)}),
        ({"scale": {"ratio": [0.5, 0.5]}}, {(50, 30)}),
        ({"scale_jitter": {"width": 200, "height": 200, "ratio": [0.1, 0.1]}}, {(20, 12)}),
        ({"crop": {"width": 40, "height": 90}}, {(40, 60)}),
        ({"crop": {"type": "relative", "width": 0.5, "height": 0.25}}, {(50, 15)}),
        ({"center_crop": {"width": 40, "height": 90}}, {(40, 60)}),
    ],
)
def test_sizes(step, expected):
    assert sizes_after(step) == expected


def test_relative_range_crop_draws_each_side_from_its_share_to_all():
    widths, heights = zip(*sizes_after({"crop": {"type": "relative_range", "width": 0.5, "height": 0.9}}))
    assert 50 <= min(widths) < 60 and 90 < max(widths) <= 100
    assert 54 <= min(heights) < max(heights) <= 60


def test_center_crop_takes_the_middle():
    image = noise(np.random.default_rng(0), 11, 20)
    sample = first_sample([make_record(image)], [{"center_crop": {"width": 6, "height": 5}}])
    np.testing.assert_array_equal(hwc(sample), image[3:8, 7:13])


def test_expand_and_flip_follow_their_options():
    record = make_record(np.full((40, 40, 3), 255, np.uint8))
    steps = [
        {"expand": {"prob": 0.25, "ratio": [2, 3]}},
        {"resize": {"width": 40, "height": 40}},
        {"flip": {"prob": 0.75}},
    ]
    shapes = np.array([each["image_shape"] for each in samples_of(make_batches([record] * 600, steps))])
    expanded = shapes[shapes[:, 2] < 1]
    assert len(expanded) / 600 == pytest.approx(0.25, abs=0.06)
    assert (shapes[:, 3] < 0).mean() == pytest.approx(0.75, abs=0.06)
    assert 2 <= 1 / expanded[:, 2].max() < 2.1 and 2.9 < 1 / expanded[:, 2].min() <= 3
    assert expanded[:, 4].min() >= 0 and (expanded[:, 4] + 40 * expanded[:, 2]).max() <= 40.001


@pytest.mark.parametrize(("task", "divisor"), [("semantic", None), ("panoptic", 1000)])
def test_crop_tries_ten_times_for_a_window_that_no_class_fills(task, divisor):
    labels = np.zeros((4, 108), int)
    labels[:, 54:] = 1
    labels[0] = 255  # Ignored pixels are no class.
    if divisor:
        labels = labels * divisor + (labels != 255) * np.arange(108) % 7  # Nor are instances.
    records = InMemory(
        [make_record(np.zeros((4, 108, 3), np.uint8), label_map=labels)] * 800, task, divisor=divisor
    )
    step = {"crop": {"width": 12, "height": 4, "single_category_max_area": 0.75}}
    shares = [
        (each["label_map"][1] // (divisor or 1)).mean() for each in samples_of(make_batches(records, [step]))
    ]
    # 5 of the 97 windows hold more than 3 of their 12 columns of each class.
    assert np.mean([0.25 < share < 0.75 for share in shares]) == pytest.approx(1 - (92 / 97) ** 10, abs=0.05)


def some_changes():
    rng = np.random.default_rng(5)
    for made in np.ndindex(2, 2, 2, 2, 2):
        drawn = rng.uniform(-32, 32), rng.uniform(0.5, 1.5), rng.uniform(0.5, 1.5), rng.uniform(-18, 18)
        yield Changes(*np.where(made[:4], drawn, [0, 1, 1, 0]).tolist(), bool(made[4]))


def recolored(change, *arguments, image):
    pixels = image.reshape(-1, 3).T.copy()
    change(*arguments, pixels)
    return pixels.T.reshape(image.shape)


# Every third level, so that greys, ties between channels and both ends are among the colors.
COLORS = np.mgrid[:256:3, :256:3, :256:3].reshape(3, -1, 86).transpose(1, 2, 0).astype(np.uint8, order="C")


def test_photometric_equals_the_same_changes_made_with_mmcv():
    for changes in some_changes():
        bgr = COLORS[..., ::-1].astype(np.float32) + changes.brightness
        bgr *= changes.contrast if changes.contrast_first else 1
        if changes.saturation != 1 or changes.hue:
            hsv = mmcv.bgr2hsv(bgr)
            hsv[..., 1] *= changes.saturation
            hsv[..., 0] = (hsv[..., 0] + changes.hue) % 360
            bgr = mmcv.hsv2bgr(hsv)
        bgr *= 1 if changes.contrast_first else changes.contrast
        expected = bgr[..., ::-1][..., [2, 0, 1]].clip(0, 255)
        assert abs(recolored(Distortion(changes, [2, 0, 1]), image=COLORS) - expected).max() < 0.51


def test_ssd_color_equals_the_same_changes_made_one_at_a_time():
    def linear(values, gain, bias=0.0):
        return (values.astype(np.float32) * np.float32(gain) + np.float32(bias)).clip(0, 255).astype(np.uint8)

    for changes in some_changes():
        before, after = (changes.contrast, 1) if changes.contrast_first else (1, changes.contrast)
        rgb = linear(linear(COLORS, 1, changes.brightness), before)
        if changes.saturation != 1 or round(changes.hue):
            hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
            hsv[..., 1] = linear(hsv[..., 1], changes.saturation)
            hsv[..., 0] = (hsv[..., 0].astype(int) + round(changes.hue)) % 180
            # In floats, because with bytes OpenCV rounds some pixels of a row and truncates the others.
            rgb = cv2.cvtColor(hsv * np.float32([2, 1 / 255, 1]), cv2.COLOR_HSV2RGB)
        low, high = (linear(np.rint(rgb + tie), after) for tie in (-0.001, 0.001))
        result = recolored(SsdChanges(changes), image=COLORS)
        assert ((result == low) | (result == high)).all()


@pytest.mark.parametrize("step", ["photometric", "ssd_color"])
def test_color_steps_change_what_is_on_the_canvas_and_no_later_pad(step):
    record = make_record(np.full((4, 4, 3), (90, 140, 60), np.uint8), [np.eye(4, dtype=bool)])
    steps = [pad(6, 4, color=[90, 140, 60]), step, pad(8, 4, color=[1, 2, 3])]
    samples = samples_of(make_batches([record] * 40, steps))
    for sample in samples:
        assert abs(hwc(sample)[:, :6].astype(int) - hwc(sample)[0, 0]).max() <= 1
        assert (hwc(sample)[:, 6:] == [1, 2, 3]).all()
        np.testing.assert_array_equal(sample["mask"][0], np.eye(4, 8, dtype=bool))
    assert len({hwc(sample)[0, 0].tobytes() for sample in samples}) > 25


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


def test_copy_paste_is_refused_for_label_maps():
    with pytest.raises(ConfigError, match="copy_paste does not work on semantic records"):
        make_batches(
            InMemory([make_record(np.zeros((4, 4, 3), np.uint8))], "semantic"), [pad(4, 4), "copy_paste"]
        )


def test_past_max_instances_crowds_go_first_and_the_loss_is_reported(caplog):
    masks = [np.eye(6, k=k, dtype=bool) for k in range(5)]
    record = make_record(np.zeros((6, 6, 3), np.uint8), masks, crowd=[True, False, True, False, False])
    sample = samples_of(make_batches([record] * 3, [pad(6, 6)], output={"max_instances": 4}))[0]
    assert sample["label"].tolist() == [1, 2, 4, 5]
    assert sample["valid_num"].tolist() == [False, True, True, True]
    np.testing.assert_array_equal(sample["mask"], [masks[k] for k in (0, 1, 3, 4)])
    assert "dropped 3 objects in all of epoch 0" in caplog.text and "max_instances=4" in caplog.text


def test_a_sample_that_ends_at_another_size_is_named():
    with pytest.raises(ConfigError, match=r"sample 'image' at 9x8, not 8x8.*rescale or crop"):
        first_sample([make_record(np.zeros((5, 9, 3), np.uint8))], [pad(8, 8)])
