"""`output.max_instances`: every object that a sample shows has a slot."""

import numpy as np
import pytest

from segrecord.core.errors import ConfigError
from segrecord.pipeline import slots
from segrecord.pipeline.batcher import Batcher
from tests.pipeline.sets import InMemory, first_sample, hwc, make_batches, make_record, pad, samples_of

SIDE = 32
WHOLE = [pad(SIDE, SIDE)]
MOSAIC = {"mosaic": {"width": SIDE, "height": SIDE}}
AUTO = {"max_instances": "auto"}


def dots(count, crowds=0, seed=0):
    """White dots of one pixel on black, of which the first are crowds. The classes take turns."""
    masks = np.zeros((count, SIDE * SIDE), bool)
    masks[np.arange(count), np.random.default_rng(seed).choice(SIDE * SIDE, count, replace=False)] = True
    masks = masks.reshape(count, SIDE, SIDE)
    image = np.dstack([masks.any(axis=0).astype(np.uint8) * 255] * 3)
    return make_record(image, masks, 1 + np.arange(count) % 2, np.arange(count) < crowds, key=f"of {count}")


def add_dots(sample, rng, count):
    masks = np.concatenate([sample.masks, np.eye(count, SIDE * SIDE, dtype=bool).reshape(-1, SIDE, SIDE)])
    labels = np.ones(len(masks), int)
    return sample.replace(masks=masks, labels=labels, crowd=labels < 0, boxes=np.zeros((len(masks), 4)))


def adding(count):
    return {f"{__name__}:add_dots": {"count": count}}


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("engine", ["fused", "plain"])
def test_auto_holds_the_fullest_sample_with_its_crowds(mode, engine, caplog):
    loader = make_batches([dots(3), dots(200, crowds=5)], WHOLE, mode, output=AUTO, engine=engine)
    few, many = samples_of(loader)
    assert loader.max_instances == len(few["label"]) == 200
    assert (few["valid_num"].sum(), many["valid_num"].sum(), many["mask"].sum()) == (3, 195, 200)
    assert not caplog.text


def test_auto_goes_by_the_classes_and_the_tiles(monkeypatch):
    records = [dots(40), dots(90, seed=1), dots(7)]
    assert make_batches(records, WHOLE, output=AUTO, classes={"odd": "class 1"}).max_instances == 45
    shown = np.array([record.objects.boxes[:, :2] // 16 @ [1, 2] for record in records], object)
    tiles = {"tiles": {"width": 16, "height": 16}}
    fullest = max(np.bincount(quarters.astype(int)).max() for quarters in shown)
    assert make_batches(records, [], output=AUTO, train=tiles).max_instances == fullest
    assert make_batches(records, [], output={"max_instances": int(fullest)}, train=tiles)
    with pytest.raises(ConfigError, match=f"has {fullest} objects"):
        make_batches(records, [], output={"max_instances": int(fullest) - 1}, train=tiles)
    monkeypatch.setattr(slots, "_MOST_READ", 0)
    assert make_batches(records, WHOLE, output=AUTO, classes={"odd": "class 1"}).max_instances == 90


@pytest.mark.parametrize(
    ("objects", "steps", "expected"),
    [
        (0, [], 1),
        (50, ["copy_paste"], 100),
        (10, [MOSAIC, "mixup"], 80),
        (20, [MOSAIC, "mixup"], 128),
        (50, [MOSAIC, "mixup"], 200),
        (3, [adding(1)], 128),
        (70, [adding(1)], 140),
    ],
)
def test_auto_has_the_stated_room_for_steps_that_add_objects(objects, steps, expected):
    assert make_batches([dots(objects)], WHOLE + steps, output=AUTO).max_instances == expected


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_stated_number_that_a_sample_exceeds_stops_at_the_start(mode, caplog):
    records = [dots(3), dots(12, crowds=2)]
    with pytest.raises(ConfigError, match=r"'of 12' has 10 objects.* room for 9.*output.drop_extra_objects"):
        make_batches(records, WHOLE, mode, output={"max_instances": 9})
    loader = make_batches(records, WHOLE, mode, output={"max_instances": 9, "drop_extra_objects": True})
    assert [sample["valid_num"].sum() for sample in samples_of(loader)] == [3, 9]
    assert not caplog.text
    assert samples_of(make_batches(records, WHOLE, mode, output={"max_instances": 10}))[1]["valid_num"].all()


def test_it_does_not_stop_what_crops_or_scores_against_the_stored_labels():
    cropping = make_batches([dots(12)], [{"center_crop": {"width": 4, "height": 4}}])
    assert cropping.max_instances == 8
    config = make_batches([dots(1)], WHOLE).config
    assert Batcher(config, "eval", records=InMemory([dots(12)])).max_instances == 8
    with pytest.raises(ConfigError, match="has 12 objects"):
        make_batches([dots(12)], [{"crop": {"width": SIDE, "height": SIDE, "until_epoch": 2}}, *WHOLE])


@pytest.mark.parametrize(
    "steps",
    [
        [MOSAIC],
        [{"mixup": {"prob": 1}}],
        [{"copy_paste": {"prob": 1}}],
        [{"copy_paste": {"prob": 1, "source": "mirror"}}],
        [MOSAIC, {"copy_paste": {"prob": 1}}, {"mixup": {"prob": 1}}],
    ],
)
def test_mixing_shows_no_object_without_its_label_and_changes_only_samples_that_overflow(steps, caplog):
    records = [dots(count, seed=count) for count in (2, 3, 5, 9, 10, 11)]
    tight, ample = (make_batches(records, WHOLE + steps, output={"max_instances": n}) for n in (11, 200))
    overflowed = grown = 0
    for epoch in range(4):
        for record, sample, free in zip(records, samples_of(tight, epoch), samples_of(ample, epoch)):
            lit = (hwc(sample)[..., 0] != 0) & (hwc(sample)[..., 0] != 114)
            if len(steps) == 1:  # A blend of a mosaic has other grays too.
                np.testing.assert_array_equal(lit, sample["mask"].any(axis=0))
            if free["valid_num"].sum() <= 11:
                np.testing.assert_array_equal(sample["image"], free["image"])
            overflowed += free["valid_num"].sum() > 11
            grown += sample["valid_num"].sum() > len(record.objects)
    assert overflowed and grown and not caplog.text


def test_a_users_step_that_adds_more_than_fit_stops_but_mixing_before_it_does_not():
    assert first_sample([dots(3)], [*WHOLE, adding(100)], output=AUTO)["valid_num"].sum() == 103
    with pytest.raises(ConfigError, match=r"has 203 objects after the steps.* to 203 or more"):
        first_sample([dots(3)], [*WHOLE, adding(200)], output=AUTO)
    steps = [*WHOLE, {"mixup": {"prob": 1}}, adding(4)]
    assert first_sample([dots(3)], steps)["valid_num"].sum() == 7
