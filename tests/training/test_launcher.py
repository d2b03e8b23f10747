"""Real processes: kills, Ctrl-C, and ranks under msrun on the loopback interface."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

import segrecord
from segrecord.inference.checkpoint import read_checkpoint
from segrecord.training.launcher import _MSRUN, Hosts
from tests.conftest import ROOT
from tests.training.runs import PLAIN_SGD, metrics, seen, shown, tiny, watched, weights

pytestmark = pytest.mark.slow

PATIENCE = 300
ENVIRONMENT = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}


@contextmanager
def script(arguments, devices):
    command = [ROOT / "scripts/run_train.sh", arguments[0], str(devices), *arguments[1:]]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(arguments, devices):
    with script(arguments, devices) as process:
        out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_of(folder):
    """The living processes whose arguments name this test's folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(folder) in " ".join(process.cmdline()):
                found.append(process)
    return found


def losses(folder):
    return [(line["step"], line["loss"]) for line in metrics(folder)]


@pytest.fixture(scope="module")
def two_ranks(shapes, tmp_path_factory):
    """An unbroken run of 12 steps on two ranks, which validates after each epoch."""
    folder = tmp_path_factory.mktemp("two")
    status, out, err = finish(watched(shapes, folder, "batch_size=2", "training.eval_epochs=1"), 2)
    assert status == 0, err
    assert out.count("Took 12 steps on 2 x CPU") == 1 and "12/12" in err
    assert "The best miou" in out and err.count("after epoch 2, miou") == 1, err
    assert not processes_of(folder)
    return folder


def test_the_plain_engine_trains_on_the_same_samples_and_resumes_a_fused_run(run, shapes, tmp_path):
    fused, plain = tmp_path / "fused", tmp_path / "plain"
    assert run("train", *watched(shapes, fused, "training.schedule=constant")).status == 0
    arguments = watched(shapes, plain, "training.schedule=constant")
    assert run("train", *arguments, "--set=training.epochs=1").status == 0
    status, out, err = finish([*arguments, "--set=engine=plain", "--set=cache_mb=8"], 1)
    assert status == 0 and "Took 6 steps" in out and "warning" not in err, err
    assert seen(plain)[0] == seen(fused)[0]
    np.testing.assert_allclose(losses(plain), losses(fused), rtol=0.01)


def test_a_run_killed_mid_epoch_ends_with_the_weights_of_an_unbroken_one(run, shapes, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert run("train", *watched(shapes, whole)).status == 0
    arguments = watched(shapes, broken)
    (broken / "kill-0-11").touch()
    assert finish(arguments, 1)[0] == -signal.SIGKILL
    (broken / "rank-0").unlink()
    assert "Took 4 steps" in run("train", *arguments).out
    assert seen(broken)[0] == seen(whole)[0][8:]
    assert weights(broken) == weights(whole) and losses(broken) == losses(whole)


def test_two_ranks_share_out_the_samples_and_keep_equal_weights(run, shapes, tmp_path, two_ranks):
    (rows0, weights0), (rows1, weights1) = seen(two_ranks, 0), seen(two_ranks, 1)
    assert weights0 == weights1 and len(set(weights0)) == 12
    assert run("train", *watched(shapes, tmp_path)).status == 0
    assert np.hstack([rows0, rows1]).tolist() == seen(tmp_path)[0]


def test_a_failed_rank_stops_all_and_the_same_command_goes_on(run, shapes, tmp_path, two_ranks):
    arguments = watched(shapes, tmp_path, "batch_size=2")
    (tmp_path / "raise-1-10").touch()
    status, _, err = finish(arguments, 2)
    assert status == 1 and "rank 1 failed" in err and "the model's own fault" in err
    assert not processes_of(tmp_path)
    saved = (tmp_path / "checkpoint.safetensors").read_bytes()

    assert finish(arguments, 2)[0] == 0  # It never validates, which must make no difference either.
    assert weights(tmp_path) == weights(two_ranks) and losses(tmp_path) == losses(two_ranks)

    (tmp_path / "checkpoint.safetensors").write_bytes(saved)
    (tmp_path / "rank-0").unlink()
    assert run("train", *arguments).status == 0  # now on one device
    unseen = np.hstack([seen(two_ranks, rank)[0] for rank in (0, 1)])[8:]
    assert np.ravel(seen(tmp_path)[0]).tolist() == unseen.ravel().tolist()


def test_two_ranks_validate_on_each_image_once(run, shapes, two_ranks):
    alone = json.loads(run("eval", *watched(shapes, two_ranks), "--checkpoint", "latest", "--json").out)
    first, last = metrics(two_ranks, "validation.jsonl")
    assert first["step"] == 6 and last == {**alone, "epoch": 1}


def test_two_ranks_average_their_gradients_until_a_bad_sample_which_is_traced(run, shapes, tmp_path):
    settings = ("batch_size=2", "train.shuffle=false", "model.options={bad: 15}", "training.compile=true")
    settings += (*PLAIN_SGD, "training.clip_norm=null", "training.checkpoint_steps=3")
    status, _, err = finish(tiny(shapes, tmp_path, *settings, model="Linear"), 2)
    keys = segrecord.open(shapes / "semantic/records/train").column("key")
    assert status == 1 and "error: at step 4, on rank 1, the loss is not finite" in err, err
    assert f"are '{keys[14]}', '{keys[15]}'." in err and "--step 4 --rank 1 --devices 2" in err
    assert "rank 0" not in err and "training.lr" not in err
    assert shown(run, err) == keys[14:16]

    weight, velocity = 1.0, 0.0
    for gradient in np.arange(12).reshape(3, 4).mean(1):
        velocity = 0.9 * velocity + gradient
        weight -= 0.01 * velocity
    assert weights(tmp_path)["weight"] == pytest.approx([weight], rel=1e-5)


@pytest.mark.parametrize(("devices", "how"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)])
def test_a_signal_before_the_first_step_ends_every_process_at_once(shapes, tmp_path, devices, how):
    arguments = watched(shapes, tmp_path)
    (tmp_path / "hang-0-1").touch()
    started = "rank-0" if devices == 1 else "logs/train-node0/.rank-1.json"
    with script(arguments, devices) as process:
        wait_until(lambda: (tmp_path / started).exists() or process.poll() is not None)
        process.send_signal(how)
        _, err = process.communicate(timeout=PATIENCE)
    assert process.returncode in (-how, 128 + how) and "Traceback" not in err
    wait_until(lambda: not processes_of(tmp_path))


def release(folder, process, send):
    """Call `send` while a `Watched` model holds its step, and then let the step go on."""
    wait_until(lambda: (folder / "held").exists() or process.poll() is not None)
    send()
    time.sleep(1)  # The launcher polls.
    next(folder.glob("hold-*")).unlink()
    _, err = process.communicate(timeout=PATIENCE)
    (folder / "held").unlink()
    return err


def test_two_ranks_save_together_however_they_are_stopped(shapes, tmp_path, two_ranks):
    arguments = watched(shapes, tmp_path, "batch_size=2", "training.eval_epochs=1")

    (tmp_path / "hold-1-3").touch()
    with script(arguments, 2) as process:  # Ctrl-C in a terminal
        err = release(tmp_path, process, lambda: os.killpg(process.pid, signal.SIGINT))
    assert process.returncode == 130 and f"stopped. Step 3 is saved in {tmp_path}" in err, err
    assert not processes_of(tmp_path) and "error" not in err

    (tmp_path / "hold-0-2").touch()
    with script(arguments, 2) as process:  # Slurm signals the launcher, msrun, its scheduler and the ranks.
        err = release(tmp_path, process, lambda: [each.terminate() for each in processes_of(tmp_path)])
    assert process.returncode == 143 and "going on from step 3 of 12" in err and "Step 5 is" in err, err

    (tmp_path / "term-1-validating").touch()
    status, _, err = finish(arguments, 2)
    assert status == 143 and "Step 6 is saved" in err and "after epoch" not in err, err

    def spare_rank_0():
        for each in processes_of(tmp_path):
            if each.environ().get("MS_NODE_ID") != "0":
                each.terminate()

    (tmp_path / "hold-1-6").touch()  # The user's own msrun dies in the last step. Its scheduler must not.
    msrun = [sys.executable, "-c", _MSRUN, *Hosts(2).flags(), "--join=True", "--tail_worker_log=2"]
    command = [*msrun, f"--log_dir={tmp_path / 'own'}", "python3", "-m", "segrecord", "train", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=ENVIRONMENT) as process:
        release(tmp_path, process, spare_rank_0)
    wait_until(lambda: not processes_of(tmp_path))
    log = (tmp_path / "own/worker_0.log").read_text()
    assert "after epoch 1, miou" in log and "Step 12 is saved" in log and "ERROR" not in log, log
    assert weights(tmp_path) == weights(two_ranks) and losses(tmp_path) == losses(two_ranks)
    assert seen(tmp_path, 1) == seen(two_ranks, 1)


def test_ctrl_c_inside_a_compiled_graph_saves_though_it_comes_twice(shapes, tmp_path):
    """MindSpore has its own SIGINT handler there. `timeout` signals the process and then its group."""
    arguments = tiny(shapes, tmp_path, "training.compile=true", "training.epochs=999", model="Busy")
    log = tmp_path / "metrics.jsonl"
    with script([*arguments, "--set=training.checkpoint_steps=9999"], 1) as process:
        wait_until(lambda: (log.exists() and log.read_text().count("\n") > 2) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        err = process.stderr.read()
        assert process.wait(PATIENCE) == 130 and f"Step {len(metrics(tmp_path))} is saved" in err, err
    assert read_checkpoint(tmp_path / "checkpoint.safetensors").header.progress.step == len(metrics(tmp_path))


def test_a_second_ctrl_c_ends_a_step_that_hangs(shapes, tmp_path):
    arguments = watched(shapes, tmp_path)
    (tmp_path / "hold-0-2").touch()
    with script(arguments, 1) as process:
        wait_until(lambda: (tmp_path / "held").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert any("Another Ctrl-C" in line for line in process.stderr)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert not (tmp_path / "checkpoint.safetensors").exists()


def test_a_rank_that_is_killed_is_named(shapes, tmp_path):
    report = tmp_path / "logs/train-node0/.rank-1.json"
    with script(tiny(shapes, tmp_path), 2) as process:
        wait_until(lambda: report.exists() or process.poll() is not None)
        os.kill(json.loads(report.read_text())["pid"], signal.SIGKILL)
        _, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1 and "rank 1 was killed" in err
    assert not processes_of(tmp_path)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--devices=0"], 2, "must be 1 or more"),
        (["--nodes=2"], 2, "need --master-addr"),
        (["--nodes=2", "--node-rank=2", "--master-addr=127.0.0.1"], 2, "not one of 2"),
        (["--devices=8"], 1, "one step needs 32"),
    ],
)
def test_a_bad_layout_is_refused_before_any_rank_starts(run, shapes, tmp_path, flags, status, message):
    result = run("train", *tiny(shapes, tmp_path), *flags)
    assert result.status == status and message in result.err
    assert not (tmp_path / "logs").exists()
