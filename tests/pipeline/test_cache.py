"""`cache_mb`."""

import gc
import tracemalloc

import numpy as np
import pytest

import segrecord
from segrecord.store import codecs
from tests.conftest import ROOT
from tests.pipeline.sets import InMemory, make_batches, numbered, pad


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
