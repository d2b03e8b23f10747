"""`swap`: classes that a mirror turns into each other."""

import dataclasses

import numpy as np
import pytest

from segrecord.core.errors import ConfigError
from segrecord.pipeline.steps.sides import side_pairs
from tests.pipeline.sets import InMemory, first_sample, make_batches, make_record, pad, samples_of

NAMES = ("background", "right_arm", "torso", "left_arm")
SWAP = [["left_arm", "right_arm"]]
BODY = np.repeat([0, 1, 2, 3], 4)[None].repeat(8, axis=0)  # The person faces us.
MIRRORED = np.repeat([1, 2, 3, 0], 4)[None].repeat(8, axis=0)
END = pad(16, 8)


def people(task):
    image = np.dstack([BODY * 60] * 3).astype(np.uint8)
    record = make_record(image, [label == BODY for label in (1, 2, 3)])
    if task != "instance":
        record = make_record(image, label_map=BODY * 1000 + (BODY > 0) if task == "panoptic" else BODY)
    records = InMemory([record] * 3, task, divisor=1000 if task == "panoptic" else None)
    things = (False, *[task != "semantic"] * 3)
    records.labels = dataclasses.replace(records.labels, names=NAMES, things=things, source_ids=(None,) * 4)
    return records


def flip(direction="horizontal", swap=SWAP):
    return {"flip": {"prob": 1, "direction": direction, "swap": swap}}


def painted(sample):
    if "label_map" in sample:
        return sample["label_map"]
    return (sample["mask"] * sample["label"][:, None, None]).sum(axis=0)


@pytest.mark.parametrize("engine", ["fused", "plain"])
@pytest.mark.parametrize("task", ["instance", "semantic", "panoptic"])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([flip()], MIRRORED),
        ([flip(swap="auto")], MIRRORED),
        ([flip(swap=[])], BODY[:, ::-1]),
        ([flip(), flip()], BODY),
        ([flip("vertical")], np.choose(BODY, [0, 3, 2, 1])),
        ([flip("vertical"), "hsv", flip()], BODY[:, ::-1]),  # a half turn
    ],
)
def test_a_flip_swaps_the_classes(engine, task, steps, expected):
    sample = first_sample(people(task), [*steps, END], engine=engine)
    np.testing.assert_array_equal(
        painted(sample), expected * 1000 + (expected > 0) if task == "panoptic" else expected
    )


def test_ignored_pixels_and_padding_stay_ignored():
    sample = first_sample(people("semantic"), [pad(20, 8), flip()])
    np.testing.assert_array_equal(painted(sample), np.pad(MIRRORED, ((0, 0), (4, 0)), constant_values=255))


@pytest.mark.parametrize("engine", ["fused", "plain"])
def test_every_part_of_a_combined_sample_is_swapped_as_often_as_it_was_mirrored(engine):
    """Each arm is two pixels wide, and its left pixel is red where it is stored."""
    image, masks = np.zeros((8, 16, 3), np.uint8), np.zeros((2, 8, 16), bool)
    masks[0, 1:3, 1:3] = masks[1, 5:7, 4:6] = True
    image[1:3, 1, 0] = image[5:7, 4, 0] = 255
    image[masks[1], 1] = 255  # The left arm is green.
    records = people("instance")
    records.rows = [make_record(image, masks, [1, 3])] * 3
    half = {"flip": {"swap": SWAP}}
    mirror = {"copy_paste": {"source": "mirror", "prob": 1}}  # It takes the flip's swap.
    steps = [half, {"mosaic": {"width": 16, "height": 8}}, mirror, half, "copy_paste", half]
    loader, seen = make_batches(records, steps, engine=engine, output={"max_instances": "auto"}), set()
    for sample in (sample for epoch in range(4) for sample in samples_of(loader, epoch)):
        for mask, label in zip(sample["mask"], sample["label"]):
            if mask.sum() == 4:
                red, green = (channel[mask] for channel in sample["image"][:2])
                seen.add((bool(green[0]), bool(red[1]), int(label)))
    # stored as the left arm, mirrored, label
    assert seen == {(False, False, 1), (False, True, 3), (True, False, 3), (True, True, 1)}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("flip", r"steps.0.flip: swap is not set.*'left_arm', 'right_arm'.*swap: auto.*swap: \[\]"),
        ({"flip": {"direction": "vertical"}}, "swap is not set"),
        ({"copy_paste": {"source": "mirror"}}, "steps.0.copy_paste: swap is not set"),
        (
            flip(swap=[["left_arm", "rigth_arm"]]),
            r"'rigth_arm', which is no class. Did you mean 'right_arm'\?$",
        ),
        (flip(swap=[*SWAP, ["torso", "left_arm"]]), "twice"),
        (flip(swap=[["torso", "torso"]]), "twice"),
        (flip(swap=[["torso", "background"]]), "only one has instances"),
        (flip(swap=SWAP[0]), "swap.0: expected a list of 2 values"),
    ],
)
def test_what_does_not_say_which_classes_to_swap_is_refused(step, message):
    with pytest.raises(ConfigError, match=message):
        make_batches(people("instance"), [step, END])


def test_steps_that_mirror_nothing_need_no_swap_and_evaluation_takes_none():
    sample = first_sample(people("instance"), [{"flip": {"prob": 0}}, {"copy_paste": {"prob": 0}}, END])
    np.testing.assert_array_equal(painted(sample), BODY)
    with pytest.raises(ConfigError, match=r"eval.steps.0.flip: predictions cannot be mapped back"):
        make_batches(people("semantic"), [flip(), END], "eval")


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        ("Right-arm torso Left-arm left_over", [("Left-arm", "Right-arm")]),
        ("armRight armLeft", [("armLeft", "armRight")]),
        ("bright_left bright_right cleft", [("bright_left", "bright_right")]),
        ("left_of_right right_of_left", [("left_of_right", "right_of_left")]),
        ("l_eye r_eye u_lip l_lip ear_r neck_l", [("l_eye", "r_eye")]),
        ("左臂 右臂", [("左臂", "右臂")]),
        ("a b c l r", []),
        ("lock rock right", []),
    ],
)
def test_the_pairs_that_names_show(names, pairs):
    assert side_pairs(names.split()) == pairs
