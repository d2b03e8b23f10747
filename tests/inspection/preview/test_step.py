"""`preview --step` shows the batch that a loader hands out at that step."""

import json

import numpy as np
import pytest

import segrecord
from segrecord.inspection.preview import run as previewing
from tests.inspection.preview.conftest import write_config

STEPS = [{"expand": {"prob": 1}}, {"resize": {"width": 1024, "height": 512}}, "flip"]


@pytest.fixture
def config(instances, tmp_path):
    keys = {"batch_size": 1, "output": {"dtype": "uint8", "max_instances": 2, "with_index": True}}
    records = [str(instances / "train"), str(instances / "val")]
    return write_config(
        tmp_path / "c.yaml", STEPS, records=records, training={"folder": str(tmp_path)}, **keys
    )


@pytest.fixture
def shown(run, config, monkeypatch):
    """The images that the command draws, and its output."""

    def shown(*arguments):
        images = []

        def sheet(cards, heading):
            images.extend(np.array(card.frames[0].image).transpose(2, 0, 1) for card in cards)
            return b""

        monkeypatch.setattr(previewing, "contact_sheet", sheet)
        result = run("preview", *arguments, config.with_suffix(".png"), "--config", config)
        assert result.status == 0, result.err
        return images, result

    return shown


def test_every_step_of_two_epochs_on_the_second_rank(config, shown, instances):
    loader = segrecord.create_loader(segrecord.load_config(config, ["batch_size=2"]), "train", 1, 2)
    keys = [
        f"{split}/{sample.key}" for split in ("train", "val") for sample in segrecord.open(instances / split)
    ]
    for step, batch in enumerate([*loader, *loader], 1):
        named = [instances / "train"] * (step % 2)  # One of the list's sets stands for all.
        images, result = shown(*named, "--step", step, "--rank", 1, "--devices", 2, "--set", "batch_size=2")
        assert np.array_equal(images, batch["image"])
        assert result.out.endswith(f"keys: {', '.join(keys[row] for row in batch['index'])}\n")
    assert step == 4


@pytest.mark.parametrize(
    ("step", "devices", "epoch", "position"),
    [(2, 1, 0, 1), (4, 2, 0, 3), (5, 2, 0, 5), (6, 2, 1, 0), (7, 3, 1, 2), (9, 3, 2, 0)],
)
def test_a_run_that_went_on_with_more_devices(config, shown, step, devices, epoch, position):
    places = [(0, 1), (0, 2), (0, 3), (0, 5), (0, 7), (1, 2)]  # of steps 1 to 6
    lines = [json.dumps({"step": n, "epoch": e, "consumed": c}) for n, (e, c) in enumerate(places, 1)]
    config.with_name("metrics.jsonl").write_text("\n".join([*lines, '{"step": 7, "ep']))
    batch = next(iter(segrecord.create_loader(segrecord.load_config(config), "train", 0, 1, epoch, position)))
    images, result = shown("--step", step, "--devices", devices)
    assert np.array_equal(images, batch["image"]) and not result.err


def test_other_devices_than_the_runs_are_refused(run, config, shown):
    config.with_name("metrics.jsonl").write_text('{"step": 1, "epoch": 0, "consumed": 2}\n')
    result = run("preview", config.with_suffix(".png"), "--config", config, "--step", 1)
    assert result.status == 2 and "this is not that run's batch" in result.err
    assert len(shown("--step", 1, "--devices", 2)[0]) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--step", "0"], "counts from 1"),
        (["--step", "1", "--rank", "2", "--devices", "2"], "rank 2 is not one of 2"),
        (["--step", "1", "--key", "1"], "one whole training batch"),
    ],
)
def test_bad_arguments(run, config, flags, message):
    result = run("preview", config.with_suffix(".png"), "--config", config, *flags)
    assert result.status == 2 and message in result.err
