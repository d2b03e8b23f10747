"""The compiled kernels against the plain engine, over random steps and odd sizes."""

import dataclasses

import cv2
import numpy as np
import pytest

from segrecord.core.record import Encoded
from segrecord.store import codecs
from tests.pipeline.sets import (
    InMemory,
    as_tiles,
    blobs,
    make_batches,
    make_record,
    noise,
    pad,
    samples_of,
    tight_box,
)

ANY_TASK = [
    {"expand": {"prob": 0.7, "ratio": [1, 2], "color": [200, 0, 90]}},
    {"flip": {}},
    {"flip": {"direction": "vertical"}},
    {"rot90": {}},
    {"scale": {"ratio": [0.6, 1.6]}},
    {"rescale": {"width": 61, "height": 47}},
    {"resize": {"width": 40, "height": 56}},
    {"resize_short_side": {"sizes": [20, 60], "sample": "range", "max_size": 90}},
    {"scale_jitter": {"width": 51, "height": 51, "ratio": [0.5, 2]}},
    {"crop": {"type": "relative_range", "width": 0.6, "height": 0.6, "single_category_max_area": 0.3}},
    {"center_crop": {"width": 43, "height": 31}},
    pad(59, 47, align="center", color=[9, 80, 250]),
    {"affine": {"width": 57, "height": 49}},
    {"affine": {"width": 50, "height": 62, "scale": [1, 1], "translate": 0}},
    {"affine": {"width": 63, "height": 41, "degrees": 180, "shear": 15, "translate": 0.3}},
    {"affine": {"width": 53, "height": 53, "degrees": 10, "min_side": 4, "min_area": 0.3, "max_aspect": 2}},
    {"blur": {"prob": 0.8, "size": [1, 9]}},
]
MOSAICS = [{"mosaic": {"width": 45, "height": 38, "prob": 0.8, "color": [1, 2, 3]}}] * 3
ONLY_OBJECTS = [
    {"mixup": {"prob": 0.8, "alpha": 2, "beta": 2}},
    {"copy_paste": {"prob": 0.9}},
    {"copy_paste": {"source": "mirror", "prob": 0.8}},
] * 2
STEPS = {"instance": ANY_TASK + MOSAICS + ONLY_OBJECTS, "semantic": ANY_TASK + MOSAICS}
COLORS = ["photometric", "ssd_color", {"hsv": {"hue": 0.5}}]
END = [{"crop": {"width": 67, "height": 61}}, pad(67, 61)]


def random_records(rng, task, count=3, tiled=False):
    rows, size = [], rng.integers(1, 60, 2)
    for _ in range(count):
        height, width = (size if task == "video" else rng.integers(1, 60, 2)).tolist()
        masks = blobs(rng, rng.integers(4), height, width)
        for _ in range(2):  # small ones, which can vanish or find room for their mirror image
            masks.append(np.zeros((height, width), bool))
            masks[-1][rng.integers(height) :, rng.integers(width) :][:5, :4] = True
        slack = rng.uniform(0, 0.4, (len(masks), 4)) * [1, 1, -1, -1] * rng.integers(2)
        boxes, crowd = [tight_box(mask) for mask in masks] + slack, rng.random(len(masks)) < 0.2
        label_map = None if task == "instance" else rng.integers(0, rng.choice([4, 3000]), (height, width))
        masks = masks if task == "instance" else ()
        image = noise(rng, height, width)
        rows.append(make_record(image, masks, None, crowd, boxes, label_map))
        if rng.integers(2) or tiled:  # Of tiles, the fused engine gets exactly the part that it asks for.
            tiles = None if label_map is None else codecs.encode_label_map(label_map, tiled=True)
            rows[-1] = dataclasses.replace(rows[-1], image=as_tiles(image), label_map=tiles)
    return InMemory(
        rows, task, [("one", count)] if task == "video" else (), 1000 if task == "panoptic" else None
    )


def random_steps(rng, choices, most=5):
    steps = [choices[n] for n in rng.integers(len(choices), size=rng.integers(1, most + 1))]
    combining = [step for step in steps if step in MOSAICS + ONLY_OBJECTS]
    return random_steps(rng, choices, most) if len(combining) > 3 or steps.count(MOSAICS[0]) > 2 else steps


def both(records, steps, **options):
    """Pairs of the fused and the plain engine's samples."""
    loaders = (make_batches(records, steps, engine=engine, **options) for engine in ("fused", "plain"))
    return list(zip(*map(samples_of, loaders)))


def difference(fused, plain, message):
    """How far the images differ, once all other columns have been found equal."""
    assert list(fused) == list(plain)
    for name in fused.keys() - {"image"}:
        np.testing.assert_array_equal(fused[name], plain[name], f"{name} of {message}")
    return abs(fused["image"].astype(float) - plain["image"])


@pytest.mark.parametrize("form", ["dense", "packed", "roi", "index"])
def test_objects_are_equal_and_pixels_within_a_level_under_any_steps(form):
    objects = full = 0
    for seed in range(50):
        rng = np.random.default_rng([seed, len(form), ord(form[0])])
        steps = [*random_steps(rng, STEPS["instance"]), *END]
        output = {"masks": form, "max_instances": 12, "roi_size": 14, "mask_stride": 1 + seed % 5}
        for fused, plain in both(random_records(rng, "instance"), steps, seed=seed, output=output):
            assert difference(fused, plain, (seed, steps)).max() <= 1 + ("mixup" in str(steps)), (seed, steps)
            objects, full = objects + (fused["label"] >= 0).sum(), full + (fused["label"][-1] >= 0)
    assert objects > 400 and full


@pytest.mark.parametrize("task", ["semantic", "panoptic", "video"])
def test_label_maps_are_equal_and_pixels_within_a_level_under_any_steps(task):
    for seed in range(40):
        rng = np.random.default_rng([seed, len(task), ord(task[0])])
        steps = [*random_steps(rng, STEPS.get(task, ANY_TASK)), *END]
        clip = {"frames": 2 + seed % 3}
        for fused, plain in both(random_records(rng, task), steps, seed=seed, clip=clip):
            assert difference(fused, plain, (seed, steps)).max() <= 1, (seed, steps)


def test_pixels_are_equal_bit_for_bit_after_one_linear_resize():
    moves = [
        step for step in ANY_TASK if next(iter(step)) in ("expand", "flip", "rot90", "crop", "pad", "blur")
    ]
    for seed in range(60):
        rng = np.random.default_rng(seed)
        width, height = rng.integers(1, 140, 2).tolist()
        steps = [{"resize": {"width": width, "height": height}}, *random_steps(rng, moves), *END]
        output = {"dtype": ["uint8", "float16", "float32"][seed % 3], "channels": ["rgb", "bgr"][seed % 2]}
        for fused, plain in both(random_records(rng, "semantic", 2), steps, seed=seed, output=output):
            assert not difference(fused, plain, (seed, steps)).any(), (seed, steps)


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["nearest", "cubic", "area"])
def test_other_interpolations_agree_within_a_level(interpolation):
    upright = [step for step in STEPS["semantic"] if "degrees" not in step.get("affine", {})]
    for seed in range(20):
        rng = np.random.default_rng(seed)
        last = {"scale": {"ratio": [0.4, 2], "interpolation": interpolation}}
        steps = [*random_steps(rng, upright, 2), last, "rot90", *END]
        for fused, plain in both(random_records(rng, "semantic", 2), steps, seed=seed):
            assert difference(fused, plain, (seed, steps)).max() <= 1, (seed, steps)


def test_color_changes_reach_the_same_pixels_under_any_steps():
    """Each image is of one color here, since a change of color can magnify a difference of one level."""
    for seed in range(45):
        rng = np.random.default_rng(seed)
        records = random_records(rng, "instance")
        for n, row in enumerate(records.rows):
            flat = np.tile(noise(rng, 1, 1), (row.height, row.width, 1))
            records.rows[n] = dataclasses.replace(row, image=Encoded(codecs.RAW, flat.data))
        steps = random_steps(rng, STEPS["instance"])
        steps.insert(rng.integers(len(steps) + 1), COLORS[seed % 3])
        for fused, plain in both(records, [*steps, *END], seed=seed):
            assert difference(fused, plain, (seed, steps)).max() <= 2, (seed, steps)


def test_reduced_decoding_agrees():
    rng = np.random.default_rng(0)
    image = noise(rng, 203, 245)
    record = dataclasses.replace(
        make_record(image), image=Encoded(codecs.JPEG, cv2.imencode(".jpg", image)[1].tobytes())
    )
    for degrees in (0, 30):
        steps = [
            {"affine": {"width": 67, "height": 61, "scale": [0.1, 0.6], "degrees": degrees}},
            "rot90",
            pad(67, 67),
        ]
        for fused, plain in both([record] * 12, steps, output={"reduced_decode": True}):
            assert difference(fused, plain, degrees).max() <= 1


def unchanged(sample, rng):
    return sample


@pytest.mark.parametrize("task", ["instance", "semantic"])
def test_a_users_step_gets_the_same_sample(task):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        steps = [*random_steps(rng, STEPS[task]), f"{__name__}:unchanged", "flip", *END]
        for fused, plain in both(random_records(rng, task), steps, seed=seed):
            assert difference(fused, plain, (seed, steps)).max() <= 2, (seed, steps)
