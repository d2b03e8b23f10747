import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError, RunError
from segrecord.pipeline.plan import Plan
from segrecord.pipeline.recipe import Recipe
from segrecord.pipeline.steps.base import StepContext
from tests.pipeline.sets import InMemory, first_sample, make_batches, make_record, numbered, pad, samples_of
from tests.pipeline.test_plan import RANDOM_STEPS

FLIP = {"flip": {"prob": 1}}
MOSAIC = {"mosaic": {"width": 8, "height": 6}}


def load(steps, mode="train"):
    return segrecord.load_config({mode: {"steps": steps}})


def affine(**options):
    return {"affine": {"width": 8, "height": 6, **options}}


def darken(sample, rng, by):
    return sample.replace(image=sample.image // by)


@pytest.mark.slow
def test_from_until_epoch_on_the_samples_are_those_without_the_step():
    def steps(**until):
        return [{"mosaic": {"width": 8, "height": 6, **until}}, {f"{__name__}:darken": {"by": 2, **until}}]

    rest = [affine(degrees=20), {"mixup": {"prob": 0.5}}, "flip"]
    ending, always, never = (
        make_batches(numbered(9), each + rest) for each in (steps(until_epoch=2), steps(), [])
    )
    for epoch, expected in enumerate([always, always, never, never]):
        np.testing.assert_equal(samples_of(ending, epoch), samples_of(expected, epoch))
    assert any((a["image"] != b["image"]).any() for a, b in zip(samples_of(always, 2), samples_of(never, 2)))


def test_combined_samples_are_the_same_for_any_workers_ranks_and_resumed_place():
    steps = [MOSAIC, {"copy_paste": {"source": "mirror"}}, affine(degrees=9), {"mixup": {"prob": 0.5}}, "hsv"]
    options = {"train": {"shuffle": True}, "output": {"masks": "index", "max_instances": 16}}
    whole = samples_of(make_batches(numbered(20), steps, **options), epoch=3)
    resumed = make_batches(numbered(20), steps, rank=1, world_size=2, workers=3, **options)
    np.testing.assert_equal(samples_of(resumed, epoch=3, consumed=6), whole[7::2])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [pad(8, 8), pad(9, 8, until_epoch=3)],
            r"steps.1.pad.until_epoch: .* at 9x8, but from epoch 3 on at 8x8",
        ),
        ([pad(8, 8, until_epoch=3), FLIP], r"steps.0.pad.until_epoch: .* from epoch 3 on at no fixed size"),
        ([pad(8, 8, until_epoch=-1)], "until_epoch must be at least 0"),
        ([pad(8, 8, until_epoch=2.5)], "steps.0.pad.until_epoch: expected a whole number"),
        ([pad(8, 6), "rot90"], "must end at a fixed size"),
        ([{"mosaic": {"width": 8, "height": 6, "whole": True}}], "unknown key 'whole'"),
        ([pad(8, 8), *["copy_paste"] * 20], "steps.7.copy_paste: .* 128 images, past the limit of 64"),
        ([MOSAIC] * 4, "steps.3.mosaic: .* 256 images"),
        ([pad(8, 8)] * 65, "65 steps, past the limit of 64"),
        ([{"scale": {"ratio": [1, 1e9]}}], "steps.0.scale: ratio must be at most 100"),
        ([{"expand": {"ratio": [1, 1e200]}}], "steps.0.expand: ratio must be at most 100"),
        ([{"scale_jitter": {"width": 8, "height": 8, "ratio": [1e-9, 1]}}], "ratio must be at least 0.001"),
        ([{"resize_short_side": {"sizes": [10**30]}}], "steps.0.resize_short_side.*sizes"),
        ([{"photometric": {"contrast": [1, 1e99]}}], "contrast must be at most 100"),
        ([{"ssd_color": {"brightness": 1e99}}], "brightness must be at most 1,000"),
        ([affine(degrees=720)], "steps.0.affine: degrees must be at most 180"),
        ([affine(shear=45)], "shear must be at most 40"),
        ([affine(scale=[0, 1])], "scale must be at least 0.001"),
        ([affine(scale=[2, 1])], r"scale must be \[low, high\]"),
        ([affine(translate=30)], "translate must be at most 1"),
        ([affine(min_side=6)], "min_side must be at most 5"),
        ([affine(max_aspect=1)], "max_aspect must be above 1"),
        ([affine(width=10**6, height=10**6)], "steps.0.affine: width × height is past the limit"),
        ([pad(250_000_000, 1)], "steps.0.pad: width must be .* from 1 to 1,000,000"),
        ([pad(8, 8), *["mixup"] * 20], "steps.7.mixup: .* 128 images"),
        ([{"hsv": {"hue": 18}}], "hue must be at most 1"),
        ([{"blur": {"size": [3, 10**6]}}], "size must be at most 99"),
        ([{"blur": {"size": [4, 4]}}], "must include an odd number"),
        ([{"mixup": {"alpha": 0}}], "alpha must be at least 0.01"),
    ],
)
def test_bad_steps_are_refused_by_key(steps, message):
    with pytest.raises(ConfigError, match=message):
        load(steps)


@pytest.mark.parametrize("step", [MOSAIC, "mixup", "copy_paste", "rot90", affine(degrees=1), affine(shear=1)])
def test_evaluation_refuses_what_image_shape_cannot_describe(step):
    with pytest.raises(ConfigError, match=r"eval.steps.0.\w+: predictions cannot be mapped back"):
        load([step, pad(8, 8)], "eval")


@pytest.mark.parametrize(
    ("output", "key"),
    [({"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}, "std"), ({"mean": [0.5] * 3}, "mean")],
)
def test_a_mean_or_std_for_pixels_from_0_to_1_is_refused_unless_it_is_meant(output, key):
    def pixel(**options):
        return first_sample(numbered(2)[1:], [pad(8, 6)], output={"dtype": "float32", **options})["image"][
            0, 0, 0
        ]

    with pytest.raises(ConfigError, match=rf"output.{key} is below 1.* by 255.*output.allow_small_mean_std"):
        pixel(**output)
    output = {"std": [2, 2, 2], **output}
    assert pixel(**output, allow_small_mean_std=True) == pytest.approx(
        (1 - output["mean"][0]) / output["std"][0]
    )
    assert pixel(mean=[0, 0, 0], std=[1, 1, 1]) == 1


def test_evaluation_has_no_epochs():
    with pytest.raises(ConfigError, match=r"eval.steps.0.pad.until_epoch: evaluation is the same"):
        load([pad(8, 8, until_epoch=1)], "eval")


@pytest.mark.parametrize(
    ("step", "task"),
    [("copy_paste", "semantic"), ("mixup", "semantic"), (MOSAIC, "panoptic"), (MOSAIC, "video")],
)
def test_steps_that_would_merge_labels_are_refused(step, task):
    with pytest.raises(ConfigError, match=f"does not work on {task} records"):
        make_batches(InMemory(numbered(1), task, divisor=1000), [pad(8, 6), step])


@pytest.mark.parametrize("engine", ["fused", "plain"])
def test_a_canvas_that_grows_step_by_step_is_cropped_or_refused(engine):
    grow, crop = {"scale": {"ratio": [100, 100]}}, {"crop": {"width": 8, "height": 6}}
    assert (samples_of(make_batches(numbered(2), [grow] * 3 + [crop], engine=engine))[1]["image"] == 1).all()
    with pytest.raises(ConfigError, match=r"sample '0' at .* past the limit .* Lower their ratios"):
        first_sample(numbered(1), [grow] * 20 + [crop], engine=engine)
    with pytest.raises(ConfigError, match=r"at 80000x60000, past the limit .* for a turned image"):
        first_sample(numbered(1), [affine(degrees=9), grow, grow, "copy_paste", crop], engine=engine)
    with pytest.raises(ConfigError, match=r"at 800x600, past the limit .* for one pixel of the image"):
        first_sample(numbered(1), [grow, crop] * 20, engine=engine)
    with pytest.raises(RunError, match=r"darken would get an image of 80000x60000.* Crop before it"):
        first_sample(numbered(1), [grow, grow, {f"{__name__}:darken": {"by": 1}}, crop], engine=engine)


def sized(*sizes):
    return InMemory([make_record(np.zeros((h, w, 3), np.uint8), key=f"{w}x{h}") for w, h in sizes])


CROP = {"crop": {"width": 30, "height": 20}}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([pad(40, 29)], "'40x30' at 40x30, not 40x29. Make them rescale or crop before pad"),
        ([CROP], "'28x24' at 28x20, not 30x20. Make them end with pad"),
        ([{"center_crop": {"width": 30, "height": 20}}], "'28x24' at 28x20"),
        ([{"scale": {"ratio": [1, 1.5]}}, pad(59, 45)], "'40x30' at 60x45"),
        ([{"resize_short_side": {"sizes": [20, 40]}}, CROP], r"at 2\dx20"),
        ([{"expand": {"ratio": [1, 2]}}, pad(79, 60)], "'40x30' at 80x60"),
        (["rot90", pad(40, 39)], "'40x30' at 40x40"),
        ([{"rescale": {"width": 30, "height": 30, "until_epoch": 9}}, pad(30, 30)], "at 3[64]x30|at 40x30"),
    ],
)
def test_steps_that_can_leave_an_image_at_another_size_stop_at_the_start(steps, message):
    with pytest.raises(ConfigError, match=message):
        make_batches(sized((34, 26), (40, 30), (28, 24)), steps)


def test_sizes_that_fit_and_images_that_are_skipped_do_not_stop_it():
    assert len(samples_of(make_batches(sized((30, 26), (40, 20)), [CROP]))) == 2
    records = InMemory([*numbered(2), *sized((99, 99)).rows])
    assert len(samples_of(make_batches(records, [pad(8, 6)], train={"skip_empty": True}))) == 2


def test_the_sizes_that_a_step_foresees_are_the_extremes_of_those_that_it_gives():
    plan, labels = Plan.of(sized((37, 22)).rows), sized().labels
    for step in Recipe.of(load([*RANDOM_STEPS, "rot90", pad(200, 200)]), "train").steps:
        context = StepContext(np.random.default_rng(0), labels, None, None)
        plans = [step.apply(plan, context) for _ in range(300)]
        given, foreseen = np.array([(p.height, p.width) for p in plans]), np.array(step.sizes_from(22, 37))
        assert (foreseen.min(0) <= given.min(0)).all() and (given.max(0) <= foreseen.max(0)).all(), step
        np.testing.assert_allclose([given.min(0), given.max(0)], [foreseen.min(0), foreseen.max(0)], 0.04)
