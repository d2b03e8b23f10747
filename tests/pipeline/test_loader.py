"""`create_loader`: its epochs and its state."""

import dataclasses
import itertools
import json
import shutil
import threading
import time
from unittest import mock

import pytest
from PIL import Image

import segrecord
from segrecord.core.errors import UsageError
from tests.coco_sets import converted, write_set


def rows(batches):
    return [row for batch in batches for row in batch["index"].tolist()]


def test_a_whole_pass_moves_it_on_and_a_look_does_not(config, epochs):
    loader = segrecord.create_loader(config)
    assert len(loader) == 6
    assert rows(itertools.islice(loader, 1)) == epochs[0][:2]
    assert [rows(loader), rows(itertools.islice(loader, 6)), rows(loader)] == epochs[:3]
    loader.set_epoch(7)
    assert rows(loader) == epochs[7]


def test_a_loop_that_breaks_off_moves_on_unless_it_sets_the_epoch(config, epochs):
    loader = segrecord.create_loader(config)
    assert [rows(itertools.islice(loader, 3)) for _ in range(3)] == [epoch[:6] for epoch in epochs[:3]]
    assert (loader.state_dict()["epoch"], loader.state_dict()["consumed"]) == (2, 6)
    loader.set_epoch(2)
    assert rows(loader) == epochs[2]


def test_looks_in_a_row_are_a_loop_and_looks_between_passes_are_not(config, epochs):
    loader = segrecord.create_loader(config)
    assert [rows([next(iter(loader))]) for _ in range(4)] == [epochs[n][:2] for n in (0, 0, 1, 2)]
    for epoch in epochs[3:6]:
        assert rows(loader) == epoch
        next(iter(loader))


def test_a_look_from_within_a_loop_changes_neither_its_state_nor_its_length(config, epochs):
    loader = segrecord.create_loader(config, consumed=4)
    for step, _ in enumerate(itertools.islice(loader, 3), 1):
        next(iter(loader))
        state = loader.state_dict()
        assert (state["epoch"], state["consumed"], len(loader)) == (0, 4 + 2 * step, 4)
    assert rows(loader) == epochs[1]


def test_a_look_leaves_the_one_batch_that_an_epoch_has_left(config, epochs):
    loader = segrecord.create_loader(config, consumed=10)
    next(iter(loader))
    assert [rows(loader), rows(loader)] == [epochs[0][10:], epochs[1]]


def test_evaluation_starts_at_its_beginning(config):
    loader = segrecord.create_loader(config, "eval")
    for steps in (1, 1, 1, 3, 6, 6):
        assert rows(itertools.islice(loader, steps)) == [*range(2 * steps)]


def test_a_resumed_loader_keeps_its_place_and_goes_on_with_whole_epochs(config, epochs):
    loader = segrecord.create_loader(config, epoch=2, consumed=8)
    loader.set_epoch(2)
    assert (len(loader), rows(loader)) == (2, epochs[2][8:])
    assert (len(loader), rows(loader)) == (6, epochs[3])


def test_many_workers_do_not_start_more_batches_than_the_limit_holds(config, epochs, monkeypatch):
    loader = segrecord.create_loader(dataclasses.replace(config, workers=1024))
    monkeypatch.setattr("segrecord.pipeline.batcher.MAX_BATCH_BYTES", 3 * loader.spec.bytes)
    with mock.patch.object(loader.maker, "allocate", wraps=loader.maker.allocate) as allocate:
        batches = iter(loader)
        first = next(batches)
        assert allocate.call_count == 1 + 3
        assert rows([first, *batches]) == epochs[0]


def test_set_epoch_within_a_pass_outlasts_it(config, epochs):
    loader = segrecord.create_loader(config)
    for _ in loader:
        loader.set_epoch(4)
    assert rows(loader) == epochs[4]


@pytest.mark.parametrize("taken", [0, 1, 2, 3, 4])
def test_the_state_counts_the_batches_handed_out_and_suits_other_ranks(config, epochs, taken):
    loader = segrecord.create_loader(config, rank=1, world_size=2)
    list(itertools.islice(itertools.chain(loader, loader), taken))
    resumed = segrecord.create_loader(config)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert resumed.state_dict() == loader.state_dict()
    assert rows(resumed) == epochs[taken // 3][taken % 3 * 4 :]


def test_a_state_that_leaves_no_whole_step_goes_on_with_the_next_epoch(config, epochs):
    loader = segrecord.create_loader(config, rank=0, world_size=2)
    loader.load_state_dict({"epoch": 1, "consumed": 10})
    assert rows(loader)[:2] == epochs[2][:2]


def test_the_state_of_another_order_is_refused(config, config_file):
    other = segrecord.create_loader(segrecord.load_config(config_file, ["seed=1"]))
    with pytest.raises(UsageError, match="saved with seed=1, and this loader has 0"):
        segrecord.create_loader(config).load_state_dict(other.state_dict())
    for setting, key in (("train.shuffle=false", "shuffle"), ("holdout=0.3", "fingerprint|epoch_length")):
        changed = segrecord.create_loader(segrecord.load_config(config_file, [setting]))
        with pytest.raises(UsageError, match=f"saved with ({key})="):
            changed.load_state_dict(segrecord.create_loader(config).state_dict())
    with pytest.raises(UsageError, match="state_dict"):
        other.load_state_dict({"step": 3})


def test_the_state_of_records_of_another_length_is_refused(config, config_file, tmp_path):
    five = converted(write_set(tmp_path / "source", count=5), tmp_path / "records")
    other = segrecord.create_loader(segrecord.load_config(config_file, [f"records={five}"]))
    with pytest.raises(UsageError, match="epoch_length=12"):
        other.load_state_dict(segrecord.create_loader(config).state_dict())
    assert len(rows(other)) == 4


def test_a_state_follows_its_images_and_classes_wherever_they_lie(config, config_file, tmp_path, epochs):
    def loader_on(name, change):
        source = shutil.copytree(
            config_file.parent, tmp_path / name, ignore=shutil.ignore_patterns("records")
        )
        change(source)
        records = converted(source, source / "records")
        return segrecord.create_loader(segrecord.load_config(config_file, [f"records={records}"]))

    def rename_class(source):
        labels = source / "annotations.json"
        labels.write_text(labels.read_text().replace("square", "box"))

    state = segrecord.create_loader(config, epoch=1, consumed=4).state_dict()
    moved = loader_on("moved", lambda source: None)
    assert "fingerprint" not in vars(moved.view)
    moved.load_state_dict(state)
    assert rows(moved) == epochs[1][4:]
    repainted = loader_on(
        "repainted", lambda source: Image.new("RGB", (24, 16), "red").save(source / "3.png")
    )
    for other in (repainted, loader_on("renamed", rename_class)):
        with pytest.raises(UsageError, match=r"saved with fingerprint=.* other samples or classes"):
            other.load_state_dict(state)


def test_a_released_state_of_a_longer_epoch_is_told_of_eval_split(config):
    released = {"epoch": 0, "consumed": 2, "seed": 0, "shuffle": True, "epoch_length": 14, "view": ""}
    with pytest.raises(UsageError, match=r"epoch_length=14.*eval\.split: null"):
        segrecord.create_loader(config).load_state_dict(released)


def test_the_state_of_another_view_of_the_same_length_is_refused(config_file):
    wide, tall = (
        segrecord.create_loader(segrecord.load_config(config_file, [f"train.tiles={tiles}"]))
        for tiles in ("{width: 24, height: 8}", "{width: 12, height: 16}")
    )
    assert len(wide) == len(tall) == 12
    with pytest.raises(UsageError, match="fingerprint="):
        tall.load_state_dict(wide.state_dict())


def test_ranks_come_from_torchrun(config, epochs, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert rows(segrecord.create_loader(config)) == epochs[0][4:6] + epochs[0][10:]


def test_views_of_batches_that_are_kept_are_never_overwritten(config):
    loader = segrecord.create_loader(config)
    kept = [(batch["image"][1], batch["index"][1]) for _ in range(4) for batch in loader]
    assert all((image == row).all() for image, row in kept)


def test_a_pass_that_is_broken_off_leaves_no_threads(config):
    before = set(threading.enumerate())
    next(iter(segrecord.create_loader(config)))
    deadline = time.monotonic() + 30
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not set(threading.enumerate()) - before
