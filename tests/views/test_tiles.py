"""Tiles, against slices of the whole image."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segrecord.config.experiment import TileOptions
from segrecord.core.errors import ConfigError
from segrecord.views import tiles as tiles_module
from segrecord.views.statistics import class_pixels, statistics
from segrecord.views.tiles import Tiles
from segrecord.views.wrappers import Subset
from tests.pipeline.sets import blobs, hwc, make_batches, make_record, noise, pad, samples_of, tight_box
from tests.views.sets import mapped, samples_in, stored, view_of

TILES = {"width": 16, "height": 12, "overlap": 4}


@settings(max_examples=60)
@given(st.integers(1, 32), st.integers(1, 32), st.integers(1, 20), st.integers(1, 20), st.integers(0, 19))
def test_tiles_cover_the_image_with_no_more_of_them_than_it_takes(height, width, tall, wide, overlap):
    overlap %= min(tall, wide)
    records = stored([mapped([0]), mapped(np.zeros((height, width)))], ["a"], "semantic")
    view = view_of(records, train={"tiles": {"width": wide, "height": tall, "overlap": overlap}})

    def starts(length, tile):
        return [*range(0, length - tile, tile - overlap), max(length - tile, 0)]

    expected = [
        (x, y, min(x + wide, width), min(y + tall, height))
        for y in starts(height, tall)
        for x in starts(width, wide)
    ]
    assert [view.window(row) for row in range(len(view.records))] == [(0, 0, 1, 1), *expected]
    assert [view.image_row(row) for row in range(len(view.records))] == [0] + [1] * len(expected)


def test_each_tile_is_a_sample_with_the_objects_that_it_shows():
    rng = np.random.default_rng(0)
    images = [noise(rng, 30, 41), noise(rng, 9, 20)]
    masks = [blobs(rng, 4, 30, 41), [np.ones((9, 20), bool)]]
    records = stored([make_record(*each) for each in zip(images, masks)], "abcd")
    loader = make_batches(records, [pad(16, 12)], train={"tiles": TILES})
    view, samples = loader.view, samples_of(loader)
    assert len(samples) == 4 * 4 + 2
    shown = []
    for row, sample in enumerate(samples):
        (x0, y0, x1, y1), image = view.window(row), view.image_row(row)
        parts = {n + 1: mask[y0:y1, x0:x1] for n, mask in enumerate(masks[image]) if mask[y0:y1, x0:x1].any()}
        assert np.array_equal(hwc(sample)[: y1 - y0], images[image][y0:y1, x0:x1])
        assert sample["label"][sample["label"] >= 0].tolist() == list(parts)
        assert all(np.array_equal(a[: y1 - y0], b) for a, b in zip(sample["mask"], parts.values()))
        assert sample["image_shape"].tolist() == [*images[image].shape[:2], 1, 1, -y0, -x0]
        shown.append(list(parts))
    assert view.records.column("present") == shown
    assert statistics(view.records).objects == sum(map(len, shown))
    assert statistics(view.records).image_sizes == {"16x12": 16, "16x9": 2}


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(
    ("task", "ignore", "divisor"),
    [("instance", 255, None), ("semantic", 255, None), ("semantic", 65535, None), ("panoptic", 255, 1000)],
)
def test_the_counts_of_tiles_are_those_of_slices(monkeypatch, seed, task, ignore, divisor):
    monkeypatch.setattr(tiles_module, "_TILES_AT_ONCE", 20)
    rng = np.random.default_rng(seed)
    wide, tall = rng.integers(3, 14, 2).tolist()
    overlap = int(rng.integers(min(wide, tall) - 1))
    rows, present, objects, pixels = [], [], [], Counter()
    for height, width in rng.integers(1, 20, (4, 2)).tolist():
        image, labelled = noise(rng, height, width), rng.random() < 0.8
        masks, classes, crowd, label_map = [], [], [], None
        if labelled and task == "instance":  # Dense masks have runs that span several rows.
            masks = [
                rng.random((height, width)) < share for share in (0.01, 0.05, 0.97, 1)[: rng.integers(5)]
            ]
            masks = [mask for mask in masks if mask.any()]
            classes, crowd = rng.integers(1, 4, len(masks)), rng.random(len(masks)) < 0.3
        elif labelled:
            blocks = rng.choice([0, 1, 2, ignore, ignore], (4, 4)).repeat(5, 0).repeat(5, 1)[:height, :width]
            label_map = blocks * (divisor or 1) + (rng.integers(3, size=blocks.shape) if divisor else 0)
        record = make_record(image, masks, classes, crowd, label_map=label_map)
        rows.append(dataclasses.replace(record, labelled=labelled))
        for y in [*range(0, height - tall, tall - overlap), max(height - tall, 0)]:
            for x in [*range(0, width - wide, wide - overlap), max(width - wide, 0)]:
                shown = [n for n, mask in enumerate(masks) if mask[y : y + tall, x : x + wide].any()]
                values = [] if label_map is None else blocks[y : y + tall, x : x + wide].ravel().tolist()
                present.append(sorted({*values, *(classes[n] for n in shown if not crowd[n])} - {ignore}))
                objects.append(len(shown))
                pixels.update(values)
    records = stored(rows, "abc", task, ignore=ignore, divisor=divisor)
    tiles = Tiles(records, TileOptions(wide, tall, overlap))
    assert (tiles.column("present"), tiles.column("objects")) == (present, objects)
    assert class_pixels(tiles) == pixels and sorted(records.reads) == [0, 1, 2, 3]
    assert statistics(tiles) == statistics(Subset(tiles, np.arange(len(tiles))))  # This cuts each tile out.


def test_the_record_of_a_tile_is_that_part_of_its_image():
    rng = np.random.default_rng(0)
    image, masks, classes = noise(rng, 30, 41), blobs(rng, 4, 30, 41), rng.integers(0, 4, (30, 41))
    view = view_of(stored([make_record(image, masks, label_map=classes)], "abcd"), train={"tiles": TILES})
    assert view.records.column("size") == [(12, 16) for _ in range(16)]
    for row, tile in enumerate(samples_in(view.records)):
        x0, y0, x1, y1 = view.window(row)
        parts = {n + 1: mask[y0:y1, x0:x1] for n, mask in enumerate(masks) if mask[y0:y1, x0:x1].any()}
        assert np.array_equal(tile.image, image[y0:y1, x0:x1])
        assert np.array_equal(tile.label_map, classes[y0:y1, x0:x1])
        assert tile.labels.tolist() == list(parts)
        assert tile.masks.tolist() == [part.tolist() for part in parts.values()]
        assert tile.boxes.tolist() == [tight_box(part) for part in parts.values()]


def test_the_tiles_of_an_image_share_one_cached_read():
    records = stored([mapped(np.zeros((30, 41)))], "a", "semantic")
    loader = make_batches(records, [pad(16, 12)], train={"tiles": TILES}, cache_mb=500)
    assert (len(samples_of(loader)), records.reads) == (16, [0])


def test_skip_empty_leaves_out_tiles_and_not_images():
    labels = np.full((12, 40), 255)
    labels[5, 39] = 1
    records = stored([mapped(labels)], "ab", "semantic")
    options = {"tiles": TILES, "skip_empty": True}
    loader = make_batches(records, [pad(16, 12)], train=options, classes={"kept": "b"})
    (sample,) = samples_of(loader)
    assert np.array_equal(sample["label_map"], np.where(labels == 1, 0, 255)[:, 24:])
    assert class_pixels(loader.records) == {0: 1, 255: 3 * 12 * 16 - 1}


def test_an_image_has_at_most_one_tile_for_every_64_pixels_unless_they_are_few():
    def tiles(side, **options):
        records = stored([mapped([0]), mapped(np.zeros((side, side)))], "a", "semantic")
        return len(view_of(records, train={"tiles": options}).records) - 1

    assert (tiles(32, width=1, height=1), tiles(400, width=8, height=8)) == (1024, 2500)
    with pytest.raises(ConfigError, match=r"train.tiles cuts an image of 33x33 into 1,089 tiles, .* 1,024"):
        tiles(33, width=1, height=1)
    with pytest.raises(ConfigError, match=r"400x400 into 90,601 tiles, past its limit of 2,500"):
        tiles(400, width=100, height=100, overlap=99)


@pytest.mark.parametrize(
    ("task", "tiles", "message"),
    [
        ("video", TILES, "train.tiles is for single images"),
        ("semantic", {**TILES, "overlap": 12}, "train.tiles: overlap must be less than"),
        ("semantic", {"width": 5}, "the key 'height' is required"),
    ],
)
def test_tiles_that_cannot_be(task, tiles, message):
    with pytest.raises(ConfigError, match=message):
        view_of(stored([mapped([0])], "a", task), train={"tiles": tiles})
