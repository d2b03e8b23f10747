"""Shards are even, so records take hardly more room than their images."""

import numpy as np
import pytest

import segrecord
from segrecord.conversion import plans
from tests.sources.cityscapes_set import build


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_jpeg_records(shared, coco128):
    assert size_of(coco128) <= 1.1 * size_of(shared / "data/coco128/train2017")


@pytest.mark.slow
def test_png_records_in_several_shards(shared, tmp_path):
    source = build(tmp_path / "source", shared / "data/coco128", (512, 1536), {"train": 12})
    segrecord.convert(source, tmp_path / "out", workers=1, shard_rows=6)
    assert size_of(tmp_path / "out") <= 1.15 * size_of(source / "leftImg8bit")


@pytest.mark.parametrize("count", [1, 2, 16, 64, 97, 500, 2975])
def test_shards_of_equal_rows_are_nearly_equal(count):
    rows = np.diff([0, *plans.even_cuts(np.full(count, 3_500_000))])
    assert rows.sum() == count and 1 <= rows.min() <= rows.max() <= 39
    assert rows.max() * len(rows) <= 1.04 * count


def test_shards_are_even_in_bytes_however_their_rows_differ():
    sizes = np.concatenate([np.full(3000, 40_000), np.full(200, 2_000_000)])
    shards = np.diff(np.cumsum([0, *sizes])[[0, *plans.even_cuts(sizes)]])
    assert shards.sum() == sizes.sum() and shards.max() <= 1.06 * shards.mean()


@pytest.mark.parametrize(("rows", "ends"), [(9, [0, 3, 6, 9]), (5, [0, 3, 5]), (11, [0, 3, 6, 11]), (0, [0])])
def test_a_resumed_run_keeps_the_cuts_that_it_can(rows, ends):
    assert plans.keep_cuts([0, 3, 6, 9], np.full(rows, 1000)) == ends


@pytest.mark.parametrize("shard_rows", [None, 2])
def test_real_frames_take_less_room_than_their_pngs(shared, tmp_path, shard_rows):
    for file in (shared / "data/cityscapes-frame").rglob("*.png"):
        kind = "images" if "leftImg8bit" in file.name else "masks"
        (tmp_path / "source" / kind).mkdir(parents=True)
        for number in range(4):
            (tmp_path / "source" / kind / f"{number}.png").symlink_to(file)
    segrecord.convert(tmp_path / "source", tmp_path / "out", workers=1, shard_rows=shard_rows)
    assert size_of(tmp_path / "out") <= 0.95 * size_of(tmp_path / "source/images")
