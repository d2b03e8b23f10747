"""Which changes to a config let a run go on."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np
import pytest

import segrecord
from segrecord.core.errors import ConfigError
from segrecord.inference.checkpoint import (
    Checkpoint,
    CheckpointHeader,
    RunProgress,
    flattened,
)
from segrecord.pipeline.batcher import Batcher
from segrecord.training.warm_start import check_resumable
from tests.pipeline.sets import make_record
from tests.views.sets import stored, view_of

STEPS = [{"resize": {"width": 8, "height": 8}}]
TILES = {"width": 4, "height": 4}


def cats(numbers):
    mask = np.ones((8, 8), bool)
    return stored(
        [make_record(np.full((8, 8, 3), n, np.uint8), [mask], key=str(n)) for n in numbers], ["cat"]
    )


FIRST, SECOND, OTHER = cats(range(20)), cats(range(20, 40)), cats(range(40, 60))


def loader_of(*sets, tiles=None, **keys):
    keys["train"] = {"steps": STEPS, "tiles": tiles}
    return Batcher(segrecord.load_config(keys), "train", records=view_of(*sets, **keys))


def checkpoint_of(config, epoch_length, fingerprint):
    header = CheckpointHeader(
        progress=RunProgress(),
        loss_scale=(1, 0),
        classes=["background", "cat"],
        epoch_length=epoch_length,
        config=flattened(config),
        fingerprint=fingerprint,
    )
    return Checkpoint(
        Path("run/checkpoint"), msgspec.json.decode(msgspec.json.encode(header), type=CheckpointHeader), {}
    )


def resume(before, after):
    saved = checkpoint_of(before.config, before.sampler.epoch_length, before.view.fingerprint)
    check_resumable(saved, after.config, after, warn=True)


@pytest.mark.parametrize(
    ("then", "now", "cause"),
    [
        ({}, {"holdout": 0.3}, "holdout was 0.0 and is 0.3"),
        ({"holdout": 0.3}, {"holdout": 0.5}, "holdout was 0.3 and is 0.5"),
        ({}, {"tiles": TILES}, "train.tiles was None"),
        ({"tiles": {"width": 4, "height": 8}}, {"tiles": {"width": 8, "height": 4}}, "train.tiles was"),
        ({}, {"classes": {"cat": ["cat"]}}, "classes was None"),
    ],
)
def test_a_run_does_not_go_on_with_data_of_another_shape(then, now, cause):
    with pytest.raises(ConfigError, match=f"cannot go on in the same order: {cause}"):
        resume(loader_of(FIRST, **then), loader_of(FIRST, **now))


@pytest.mark.parametrize(
    ("sets", "cause"),
    [
        ((SECOND, FIRST), "hold other images.*model.weights"),
        ((FIRST, OTHER), "hold other images.*model.weights"),
        ((FIRST, SECOND, OTHER), "in an epoch was 40 and is 60"),
    ],
)
def test_a_run_does_not_go_on_with_another_list_of_records(sets, cause):
    with pytest.raises(ConfigError, match=cause):
        resume(loader_of(FIRST, SECOND), loader_of(*sets))


def test_a_run_does_not_go_on_with_other_images_under_the_same_keys():
    others = [dataclasses.replace(record, key=str(n)) for n, record in enumerate(OTHER.rows)]
    with pytest.raises(ConfigError, match="hold other images"):
        resume(loader_of(FIRST), loader_of(stored(others, ["cat"])))


def test_a_run_goes_on_with_the_same_shape_and_warns_of_what_alters_the_result(caplog):
    keys = {"holdout": 0.3, "tiles": TILES, "classes": {"pet": ["cat"]}}
    before = loader_of(FIRST, SECOND, **keys)
    resume(before, loader_of(FIRST, SECOND, **keys, workers=1, cache_mb=1))
    assert not caplog.text
    resume(before, loader_of(FIRST, SECOND, **keys, training={"lr": 0.5}))
    assert "training.lr was 0.02 and is 0.5" in caplog.text


@pytest.mark.parametrize(
    "change",
    [{"output": {"channels": "bgr"}}, {"output": {"std": [50, 50, 50]}}, {"model": {"anchor_size": 8}}],
)
def test_a_run_does_not_go_on_with_settings_that_its_weights_do_not_expect(change):
    with pytest.raises(ConfigError, match=r"trained with other settings: (output|model)\.\w+ was"):
        resume(loader_of(FIRST), loader_of(FIRST, **change))
