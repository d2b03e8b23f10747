"""SIGTERM in this process, and checkpoints by the clock. `test_launcher.py` has Ctrl-C and several ranks."""

import os
import signal
import time

import pytest

from segrecord.inference.checkpoint import read_checkpoint
from segrecord.training import loop
from tests.training.runs import metrics, seen, watched, weights

VALIDATING = "training.eval_epochs=1"


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    from segrecord.cli.main import main

    folder = tmp_path_factory.mktemp("unbroken")
    assert main(["train", *watched(shapes, folder, VALIDATING)]) == 0
    return folder


def saved_step(folder):
    return read_checkpoint(folder / "checkpoint.safetensors").header.progress.step


def assert_goes_on(run, arguments, folder, unbroken, step):
    result = run("train", *arguments)
    assert result.status == 0 and f"going on from step {step} of 12" in result.err, result.err
    assert seen(folder) == seen(unbroken) and weights(folder) == weights(unbroken)
    assert metrics(folder, "validation.jsonl") == metrics(unbroken, "validation.jsonl")


@pytest.mark.parametrize(("fault", "step"), [("term-0-3", 3), ("term-0-6", 6), ("term-0-validating", 6)])
def test_sigterm_saves_the_step_and_the_rerun_is_an_unbroken_run(
    run, shapes, tmp_path, unbroken, fault, step
):
    arguments, handler = watched(shapes, tmp_path, VALIDATING), signal.getsignal(signal.SIGTERM)
    (tmp_path / fault).touch()
    result = run("train", *arguments)
    assert result.status == 143 and f"segrecord: stopped. Step {step} is saved in {tmp_path}" in result.err
    assert saved_step(tmp_path) == len(metrics(tmp_path)) == step and not metrics(
        tmp_path, "validation.jsonl"
    )
    assert signal.getsignal(signal.SIGTERM) == handler and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    (tmp_path / fault).unlink(missing_ok=True)
    assert_goes_on(run, arguments, tmp_path, unbroken, step)


def test_sigterm_in_every_save_breaks_none(run, shapes, tmp_path, unbroken, monkeypatch):
    arguments, sync = watched(shapes, tmp_path, VALIDATING), os.fsync

    def interrupted(descriptor):
        if any(tmp_path.glob(".checkpoint.*partial")):
            os.kill(os.getpid(), signal.SIGTERM)
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupted)
        assert run("train", *arguments).status == 143
    assert saved_step(tmp_path) == 5  # Step 4 was being saved.
    assert_goes_on(run, arguments, tmp_path, unbroken, 5)


def test_a_checkpoint_comes_every_so_many_minutes(run, shapes, tmp_path, monkeypatch):
    class Clock:
        """Each step takes a minute."""

        perf_counter = time.perf_counter

        def monotonic():
            return 60 * len(seen(tmp_path)[0]) if (tmp_path / "rank-0").exists() else 0

    steps = []
    monkeypatch.setattr(loop, "time", Clock)
    monkeypatch.setattr(loop.Run, "save", lambda run: steps.append(run.progress.step))
    settings = ("training.checkpoint_minutes=2.5", "training.checkpoint_steps=7")
    assert run("train", *watched(shapes, tmp_path, *settings)).status == 0
    assert steps == [3, 6, 7, 10, 12]


def test_a_run_that_left_no_checkpoint_says_that_it_starts_again(run, shapes, tmp_path):
    arguments = watched(shapes, tmp_path, "training.epochs=1")
    assert "starting again" not in run("train", *arguments).err
    (tmp_path / "checkpoint.safetensors").unlink()
    assert "starting again" in run("train", *arguments).err
