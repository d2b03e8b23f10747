"""`cache_mb`."""

import dataclasses
import gc
import tracemalloc

import numpy as np
import pytest

import segrecord
from segrecord.core import parallel
from segrecord.pipeline import cache
from segrecord.store import codecs
from tests.conftest import ROOT
from tests.pipeline.sets import InMemory, as_tiles, make_batches, make_record, numbered, pad


@pytest.fixture(autouse=True)
def no_other_caches():
    gc.collect()


def coco(records, *settings, name="maskrcnn_coco_lsj"):
    small = ["output.masks=roi", "output.roi_size=16", "output.dtype=uint8", f"records={records}"]
    config = segrecord.load_config(ROOT / f"config/{name}.yaml", [*small, *settings])
    return segrecord.create_loader(config, rank=0, world_size=8)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [[], ["output.reduced_decode=true"]])
@pytest.mark.parametrize("megabytes", [5, 500])
def test_the_bytes_are_those_without_it(coco128, megabytes, settings):
    plain, cached = coco(coco128, *settings), coco(coco128, f"cache_mb={megabytes}", *settings)
    for _ in range(2):
        for expected, batch in zip(plain, cached):
            assert all(np.array_equal(batch[name], column) for name, column in expected.items())


def test_from_the_second_epoch_nothing_is_read_or_decoded(config_file, monkeypatch):
    loader = segrecord.create_loader(segrecord.load_config(config_file, ["cache_mb=1"]))
    list(loader)
    monkeypatch.setattr("os.pread", None)
    monkeypatch.setattr("os.preadv", None)
    decode = codecs.image_part
    seen = []
    monkeypatch.setattr(codecs, "image_part", lambda row, *rest: seen.append(row) or decode(row, *rest))
    assert len(list(loader)) == 6 and {row.image.codec for row in seen} == {codecs.RAW}


def test_it_is_off_by_default():
    records = InMemory(numbered(4))
    loader = make_batches(records, [pad(8, 6)])
    assert len([*loader, *loader]) == len(records.reads) == 8


@pytest.mark.slow
def test_all_loaders_of_a_process_stay_within_the_bound(coco128):
    list(coco(coco128))
    tracemalloc.start()
    loaders = [coco(coco128, "cache_mb=10", f"seed={seed}") for seed in range(2)]
    for loader in loaders:
        sum(1 for _ in loader)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 6e6 < held < 11e6  # Each loader reads over 15 MB of pixels.


_PIXELS = np.zeros((500, 660, 3), np.uint8)
MEGABYTE = dataclasses.replace(make_record(_PIXELS), image=as_tiles(_PIXELS))


@pytest.mark.parametrize(
    ("mode", "variables", "world_size", "kept"),
    [
        ("train", {}, 1, 12),
        ("train", {}, 2, 6),
        ("train", {"LOCAL_WORLD_SIZE": "4"}, 8, 3),
        ("eval", {}, 1, 0),
    ],
)
def test_auto_takes_a_quarter_of_a_ranks_free_memory(monkeypatch, mode, variables, world_size, kept):
    monkeypatch.setattr(parallel, "free_memory", lambda: 48 * 10**6)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    records = InMemory([MEGABYTE] * 16 * world_size)
    loader = make_batches(records, [pad(660, 500)], mode, 0, world_size, cache_mb="auto")
    list(loader), list(loader)
    assert len(records.reads) == 32 - kept


def test_auto_stops_early_where_the_model_takes_the_memory_later(monkeypatch):
    free = iter([10**9, *[0] * 99])
    monkeypatch.setattr(parallel, "free_memory", lambda: next(free))
    monkeypatch.setattr(cache, "_LOOK_AGAIN", 5 * 10**6)
    records = InMemory([MEGABYTE] * 16)
    loader = make_batches(records, [pad(660, 500)], cache_mb="auto")
    list(loader), list(loader)
    assert len(records.reads) == 32 - 5
