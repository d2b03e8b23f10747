"""The fast path against the plain one, over random operations and odd sizes."""

import os
import subprocess
import sys

import cv2
import mmcv
import numpy as np
import pytest

from segrecord.core.record import Encoded, Record
from segrecord.pipeline.engines import FusedEngine
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.render import pixel_kernels
from segrecord.pipeline.samples import Planned
from segrecord.store import codecs
from segrecord.store.codecs import strips
from tests.conftest import ROOT
from tests.pipeline.plain import Plain, sample_centres
from tests.pipeline.sets import (
    InMemory,
    blobs,
    first_sample,
    hwc,
    make_batches,
    make_record,
    noise,
    pad,
    tight_box,
)


def render(plan, task="instance", **output):
    records = InMemory([plan.layers[0].frames[0].record], task)
    loader = make_batches(records, [pad(plan.width, plan.height)], output={"max_instances": 6, **output})
    batch = loader.maker.allocate()
    loader.maker.write(Planned(plan, [0], FusedEngine(loader.spec).prepare(plan)), batch, 0)
    return {name: column[0] for name, column in batch.items()}


def random_case(seed, kinds_before, kinds_after):
    """A plan and a plain sample after the same operations, of which one is a resize."""
    rng = np.random.default_rng(seed)
    height, width = (int(side) for side in rng.integers(1, 70, 2))
    image, masks = noise(rng, height, width), np.array(blobs(rng, 4, height, width))
    boxes = np.array([tight_box(mask) for mask in masks]) + rng.uniform(0, 0.4, (4, 4)) * [1, 1, -1, -1]
    label_map = rng.integers(0, 19, (height, width))
    plan = Plan.of([make_record(image, masks, boxes=boxes, label_map=label_map)])
    plain = Plain(image, masks, boxes, label_map)
    kinds = [*rng.choice(kinds_before, rng.integers(4)), "resize", *rng.choice(kinds_after, rng.integers(4))]
    for kind in kinds:
        width, height = plain.size
        if kind == "flip":
            plan = plan.flipped()
            plain.flip()
            continue
        if kind == "resize":
            method, arguments = "resized", rng.integers(1, 140, 2).tolist()
        elif kind == "pad":
            left, top, right, bottom = rng.integers(0, 20, 4).tolist()
            color = tuple(rng.choice([0, 200], 3).tolist())
            method, arguments = "padded", [left, top, left + width + right, top + height + bottom, color]
        else:
            (left, right), (top, bottom) = (sorted(rng.integers(0, side, 2).tolist()) for side in plain.size)
            method, arguments = "cropped", [left, top, right - left + 1, bottom - top + 1]
        plan = getattr(plan, method)(*arguments)
        getattr(plain, kind)(*arguments)
    return plan, plain


ALL = ["flip", "pad", "crop"]


def test_labels_equal_the_plain_path_under_any_operations():
    vanished = tightened = 0
    for seed in range(400):
        plan, plain = random_case(seed, ALL, ALL)
        dense, expected = render(plan), plain.objects()
        assert dense["label"].tolist() == [n + 1 for n, _, _ in expected] + [-1] * (6 - len(expected)), seed
        for slot, (_, box, mask) in enumerate(expected):
            np.testing.assert_array_equal(dense["mask"][slot], mask, str(seed))
            np.testing.assert_allclose(dense["box"][slot], box, atol=1e-3, err_msg=str(seed))
        assert not dense["mask"][len(expected) :].any() and not dense["box"][len(expected) :].any()
        np.testing.assert_array_equal(
            render(plan, masks="packed")["mask"], np.packbits(dense["mask"], axis=-1)
        )
        np.testing.assert_array_equal(render(plan, "semantic")["label_map"], plain.label_map, str(seed))
        vanished += 4 - len(expected)
        tightened += sum(plain.cut[n] for n, _, _ in expected)
    assert vanished > 100 and tightened > 100


def test_pixels_equal_mmcv_bit_for_bit_when_the_resize_comes_first():
    for seed in range(300):
        plan, plain = random_case(seed, ["flip"], ALL) if seed % 2 else random_case(seed, ["flip"], ["flip"])
        difference = abs(hwc(render(plan)).astype(int) - plain.image)
        # A flip before the resize, or a tie in a weight's rounding, moves the last bit now and then.
        assert difference.max() <= 1, seed
    image = noise(np.random.default_rng(0), 427, 640)
    plan = Plan.of([make_record(image)]).resized(1151, 768)
    np.testing.assert_array_equal(hwc(render(plan)), mmcv.imresize(image, (1151, 768)))


def test_pixels_equal_the_plain_path_away_from_seams():
    compared = 0
    for seed in range(300):
        plan, plain = random_case(seed, ["flip", "pad"], ALL)
        clean = abs(plain.inside - 1) < 1e-6
        difference = abs(hwc(render(plan)).astype(int) - plain.image)
        assert difference[clean].max(initial=0) <= 1, seed
        compared += clean.sum()
    assert compared > 100_000


def test_each_pad_keeps_its_own_color():
    image = noise(np.random.default_rng(0), 5, 7)
    plan, plain = (
        Plan.of([make_record(image)]),
        Plain(image, np.zeros((0, 5, 7)), np.zeros((0, 4)), image[..., 0]),
    )
    for arguments in [(1, 2, 9, 8, (1, 2, 3)), (0, 1, 12, 9, (1, 2, 3)), (3, 0, 16, 13, (9, 8, 7))]:
        plan = plan.padded(*arguments).flipped()
        plain.pad(*arguments)
        plain.flip()
    np.testing.assert_array_equal(hwc(render(plan)), plain.image)


RANDOM_STEPS = [
    {"expand": {"prob": 0.7, "ratio": [1, 2]}},
    {"flip": {}},
    {"scale": {"ratio": [0.7, 1.8]}},
    {"rescale": {"width": 131, "height": 97}},
    {"resize": {"width": 91, "height": 113}},
    {"resize_short_side": {"sizes": [60, 120], "sample": "range", "max_size": 170}},
    {"scale_jitter": {"width": 101, "height": 101, "ratio": [0.7, 2]}},
    {"crop": {"type": "relative_range", "width": 0.7, "height": 0.7}},
    {"center_crop": {"width": 83, "height": 71}},
    pad(99, 77),
]


def test_image_mask_box_and_image_shape_stay_aligned_over_random_steps():
    source = np.zeros((61, 87), bool)
    source[17:45, 22:71] = True
    record = make_record(np.repeat(source[..., None], 3, 2).astype(np.uint8) * 255, [source])
    checked = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        steps = [RANDOM_STEPS[n] for n in rng.integers(len(RANDOM_STEPS), size=rng.integers(1, 6))]
        sample = first_sample(
            [record], [*steps, {"crop": {"width": 151, "height": 127}}, pad(151, 127)], seed=seed
        )
        mask, grey = sample["mask"][0], sample["image"][0]
        assert mask[grey > 128].all() and not mask[grey < 60].any(), seed  # A corner blends to a quarter.
        if mask.any():
            assert abs(sample["box"][0] - tight_box(mask)).max() <= 0.5 + 1e-4, seed
            height, width, scale_y, scale_x, offset_y, offset_x = sample["image_shape"]
            rows, columns = np.nonzero(mask)
            x, y = (columns + 0.5 - offset_x) / scale_x, (rows + 0.5 - offset_y) / scale_y
            assert (height, width) == (61, 87)
            assert x.min() > 21.999 and x.max() < 71.001 and y.min() > 16.999 and y.max() < 45.001, seed
            checked += 1
    assert checked > 180


@pytest.mark.parametrize("flipped", [False, True])
def test_roi_masks_are_the_source_mask_at_the_centres_of_a_grid_over_the_box(flipped):
    rng = np.random.default_rng(1)
    masks = blobs(rng, 5, 53, 71)
    plan = Plan.of([make_record(noise(rng, 53, 71), masks)]).padded(9, 4, 99, 80, (0, 0, 0)).resized(31, 17)
    rois = render(plan.flipped() if flipped else plan, masks="roi", roi_size=27)["mask"]
    for roi, mask in zip(rois, masks):
        x0, y0, x1, y1 = tight_box(mask)
        expected = sample_centres(mask[y0:y1, x0:x1], 27, 27)
        np.testing.assert_array_equal(roi, expected[:, ::-1] if flipped else expected)
    assert not rois[5].any()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_normalising_equals_mmcv(dtype, channels):
    image = noise(np.random.default_rng(2), 33, 47)
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    plan = Plan.of([make_record(image)]).resized(61, 39).padded(0, 0, 64, 40, (10, 20, 30))
    padded = mmcv.impad(mmcv.imresize(image, (61, 39)), shape=(40, 64), pad_val=(10, 20, 30))
    expected = mmcv.imnormalize(padded, np.array(mean), np.array(std), to_rgb=channels == "bgr")
    result = hwc(render(plan, dtype=dtype, channels=channels, mean=mean, std=std))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, rtol=2**-11 if dtype == "float16" else 1e-6, atol=1e-6)


def test_float16_rounding_equals_numpy_at_every_magnitude():
    values, out = np.arange(256, dtype=np.uint8), np.empty(256, np.float16)
    rng = np.random.default_rng(3)
    for gain in [*2.0 ** np.arange(-30, 8), *(2.0 ** rng.uniform(-30, 7, 500))]:
        levels = np.array([rng.choice([0, 127.5, 1 / 64, rng.uniform(0, 255)]), gain], np.float32)
        pixel_kernels.normalise(values, levels, out.view(np.uint16))
        expected = ((values - levels[:1]) * levels[1:]).astype(np.float16)
        np.testing.assert_array_equal(out.view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize("interpolation", ["nearest", "cubic", "area"])
def test_other_interpolations(interpolation):
    image = noise(np.random.default_rng(4), 37, 59)
    if interpolation == "nearest":
        expected = sample_centres(image.transpose(2, 0, 1), 43, 50).transpose(1, 2, 0)
    else:
        expected = mmcv.imresize(image, (43, 50), interpolation=interpolation.replace("cubic", "bicubic"))
    plan = Plan.of([make_record(image)]).resized(43, 50, interpolation).cropped(5, 3, 30, 41).flipped()
    np.testing.assert_array_equal(hwc(render(plan)), expected[3:44, 5:35][:, ::-1])


def test_decoding_only_the_strips_under_a_crop_changes_nothing():
    for seed in range(150):
        plan, _ = random_case(seed, ALL, ALL)
        layer = plan.layers[0]
        raw = layer.frames[0].record
        packed = Record(
            "strips", raw.height, raw.width, Encoded(codecs.STRIPS, strips.encode(codecs.decode_image(raw)))
        )
        other = plan._replace(layers=(layer._replace(frames=Plan.of([packed]).layers[0].frames),))
        np.testing.assert_array_equal(render(other)["image"], render(plan)["image"], str(seed))


@pytest.mark.parametrize("shrink", [1.5, 2.3, 4.1, 9])
def test_reduced_decoding_keeps_the_image_in_place(shrink):
    y, x = np.mgrid[:203, :245]
    ramp = np.dstack([x, y, x // 2 + y // 2]).astype(np.uint8)
    data = cv2.imencode(".jpg", ramp[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    plan = (
        Plan.of([Record("ramp", 203, 245, Encoded(codecs.JPEG, data))]).scaled(1 / shrink, "linear").flipped()
    )
    difference = hwc(render(plan, reduced_decode=True)).astype(int) - hwc(render(plan))
    # The ramp climbs one level a source pixel, so a shift would show as a bias.
    assert abs(difference.mean(axis=(0, 1))).max() < 0.5
    assert difference.any() == (shrink > 2)


def run_again(chosen, cache, **environment):
    """Some tests of the kernels, compiled afresh under other settings."""
    files = __file__, "tests/pipeline/test_steps.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen]
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), **environment}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_no_kernel_goes_out_of_bounds(tmp_path):
    chosen = "plain_path or aligned or strips or roi or paste or crop or interpolations or color_steps"
    run_again(chosen, tmp_path, NUMBA_BOUNDSCHECK="1")


def test_a_processor_without_half_floats(tmp_path):
    run_again("float16_rounding", tmp_path, NUMBA_CPU_NAME="generic")
