"""Views and steps together. Each class has its own color, so the image says what every label must be.

Both engines share the views and the Plan, so comparing them cannot show a fault there.
"""

import numpy as np
import pytest

from tests.pipeline.sets import hwc, make_batches, make_record, samples_of, tight_box
from tests.pipeline.test_engines import ANY_TASK, END, ONLY_OBJECTS, STEPS, random_steps
from tests.views.sets import stored, view_of

# Corners of the RGB cube, which no blend of other colors gives. All of the class `mob` is crowds.
COLORS = {
    "car": (255, 0, 0),
    "bus": (0, 255, 0),
    "cat": (0, 0, 255),
    "mob": (255, 255, 0),
    "bin": (0, 255, 255),
}
CLASSES = {"cat": "cat", "vehicle": ["car", "bus"], "mob": "mob"}
MERGED = {"cat": 0, "car": 1, "bus": 1, "mob": 2, "bin": None}
DIVISOR = 1000


def upside_down(sample, rng):
    if sample.label_map is not None:
        return sample.replace(image=sample.image[::-1], label_map=sample.label_map[::-1])
    x0, y0, x1, y1 = sample.boxes.T
    boxes = np.stack([x0, len(sample.image) - y1, x1, len(sample.image) - y0], axis=1)
    return sample.replace(image=sample.image[::-1], masks=sample.masks[:, ::-1], boxes=boxes)


def painted_set(rng, task):
    """Each set numbers the classes in its own order."""
    names, rows = rng.permutation(list(COLORS)).tolist(), []
    for n in range(4):
        label_map = rng.integers(5, size=(4, 5)).repeat(rng.integers(6, 14), 0).repeat(rng.integers(6, 14), 1)
        image = np.uint8([COLORS[name] for name in names])[label_map]
        if task == "instance":
            labels = np.unique(label_map)
            crowd = [names[label] == "mob" for label in labels]
            rows.append(
                make_record(image, [label_map == each for each in labels], labels + 1, crowd, key=str(n))
            )
        else:
            values = label_map * DIVISOR + 1 if task == "panoptic" else label_map
            rows.append(make_record(image, label_map=values, key=str(n)))
    return stored(rows, names, task, divisor=DIVISOR if task == "panoptic" else None)


def samples(task):
    """With the pixels of each stored class, and what to say if one is wrong."""
    moving = [step for step in STEPS.get(task, ANY_TASK) if "blur" not in step]
    choices = [step for step in moving if "mixup" not in step and "min_side" not in str(step)]
    for seed in range(25):
        rng = np.random.default_rng([seed, len(task)])
        steps = random_steps(rng, choices + [f"{__name__}:upside_down"] * 3)
        tiles = {"width": 40, "height": 33, "overlap": 5} if seed % 2 else None
        sets = painted_set(rng, task), painted_set(rng, task)
        view = view_of(*sets, classes=CLASSES, holdout=0.3, train={"tiles": tiles})
        loader = make_batches(view, [*steps, *END], seed=seed, output={"max_instances": 200})
        for sample in samples_of(loader, consumed=max(len(loader) - 3, 0)):
            yield sample, {name: (hwc(sample) == color).all(axis=2) for name, color in COLORS.items()}, steps


def test_objects_lie_on_the_pixels_of_their_class():
    pixels = combined = 0
    for sample, colored, steps in samples("instance"):
        labels, real = sample["label"], sample["label"] >= 0
        assert (sample["valid_num"] == (real & (labels != 1 + MERGED["mob"]))).all(), steps
        for name, where in colored.items():
            owners = sample["mask"][real][:, where]
            assert (owners.sum(axis=0) == (MERGED[name] is not None)).all(), (name, steps)
            assert all(label == 1 + MERGED[name] for label in labels[real][owners.any(axis=1)]), (name, steps)
            pixels += where.sum()
        for box, mask in zip(sample["box"][real], sample["mask"][real]):
            if mask.any():  # A box may be wider than a mask that has shrunk, but it holds all of it.
                assert ((box - tight_box(mask)) * [1, 1, -1, -1] <= 0.501).all(), steps
        combined += any(step in ONLY_OBJECTS for step in steps)
    assert pixels > 30_000 and combined > 10


@pytest.mark.parametrize(("task", "divisor"), [("semantic", 1), ("panoptic", DIVISOR)])
def test_label_maps_have_the_class_of_each_pixel(task, divisor):
    pixels = 0
    for sample, colored, steps in samples(task):
        for name, where in colored.items():
            expected = 255 if MERGED[name] is None else MERGED[name]
            assert (sample["label_map"][where] // divisor == expected).all(), (name, steps)
            pixels += where.sum()
        if divisor > 1:  # Car 1 and bus 1 stay two vehicles.
            assert not {*sample["label_map"][colored["car"]]} & {*sample["label_map"][colored["bus"]]}
    assert pixels > 30_000
