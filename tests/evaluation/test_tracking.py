"""`eval` on videos: what a model is given, and its J&F beside that of an evaluator of DAVIS."""

import json

import numpy as np
import pytest

import segrecord
from segrecord.evaluation.tracking import Tracking
from segrecord.pipeline.batcher import Batcher
from tests.conftest import ROOT, unavailable
from tests.evaluation.runs import config_for, evaluated, some, write_video
from tests.sources import label_sets
from tests.training.runs import flags, metrics

HEIGHT, WIDTH = 24, 40
PAD = "eval.steps=[pad: {width: 48, height: 32, align: center}]"


def moving(length, *first_frames):
    """Object n shows from its first frame on, in a band of its own, and moves right by a pixel a frame."""
    frames = np.zeros((length, HEIGHT, WIDTH), np.uint8)
    for id, first in enumerate(first_frames, 1):
        for frame in range(first, length):
            frames[frame, 7 * id - 6 : 7 * id, frame + id : frame + id + 12] = id
    return frames


VIDEOS = {"long": (17, 0, 0), "short": (3, 0), "late": (11, 0, 4, 5), "later": (9, 2), "even": (8, 0, 6)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for name, shape in VIDEOS.items():
        write_video(root / "set", name, moving(*shape))
    segrecord.convert(root / "set", root / "records", workers=1)
    return root


@pytest.fixture(scope="module")
def official(root):
    """The J and F of masks that stay where their objects were introduced."""
    try:
        from vos_benchmark.evaluator import Evaluator
    except ImportError:
        unavailable("the package vos-benchmark")
    js, fs = [], []
    for length, *first_frames in VIDEOS.values():
        frames = moving(length, *first_frames)
        for id, first in enumerate(first_frames, 1):
            evaluator = Evaluator()
            for truth in frames[first + 1 : -1]:
                evaluator.feed_frame(frames[first] == id, truth == id)
            j, f = evaluator.conclude()
            js += j.values()
            fs += f.values()
    return {"j": np.mean(js) / 100, "f": np.mean(fs) / 100}


def repeating(sample):
    return {"label_map": np.broadcast_to(sample["label_map"][:1], sample["label_map"].shape)}


@pytest.mark.parametrize(
    ("frames", "batch_size", "ranks", "steps"),
    [
        (8, 1, 1, PAD),
        (1, 2, 1, PAD),
        (2, 3, 2, PAD),
        (5, 1, 7, PAD),
        (32, 2, 1, PAD),
        (3, 2, 2, "eval.steps=[resize: {width: 80, height: 48}, flip: {prob: 0.5}]"),
    ],
)
def test_a_model_that_repeats_its_first_frame_has_one_score(root, official, frames, batch_size, ranks, steps):
    settings = steps, f"clip.frames={frames}", f"batch_size={batch_size}"
    ours = evaluated(root / "records/train", root, repeating, *settings, ranks=ranks)
    assert 0.3 < official["j"] < 0.7 and (ours["images"], ours["warnings"]) == (48, "")
    assert (ours["j"], ours["f"]) == pytest.approx((official["j"], official["f"]), abs=1e-12)


@pytest.mark.slow
def test_validation_on_two_devices_and_eval_have_that_score(run, root, official, tmp_path):
    settings = f"records={root / 'records/train'}", "model.name=tests.evaluation.own_models:FirstFrame", PAD
    training = f"training={{folder: {tmp_path}, epochs: 1, eval_epochs: 1, compile: false}}"
    arguments = ROOT / "config/davis_clips.yaml", *flags(*settings, training, PAD.replace("eval", "train"))
    assert run("train", *arguments, "--devices", 2).status == 0
    result = run("eval", *arguments, "--set", "clip.frames=3", "--json")
    for scores in (*metrics(tmp_path, "validation.jsonl"), json.loads(result.out)):
        assert some(scores, official) == pytest.approx(official, abs=1e-12)


@pytest.mark.parametrize("frames", [2, 4, 8])
def test_a_prediction_is_handed_on_with_its_own_frame(root, frames):
    """So a model that knows the objects' speed loses nothing between two clips."""

    def following(sample):
        first = np.where(sample["label_map"][0] == 255, 0, sample["label_map"][0])
        return {"label_map": np.stack([np.roll(first, frame, 1) for frame in range(frames)])}

    assert evaluated(root / "records/train", root, following, PAD, f"clip.frames={frames}")["j_and_f"] == 1


def test_a_model_gets_each_objects_truth_once_and_otherwise_its_own_prediction(root):
    records, given = segrecord.open(root / "records/train"), {}

    def painting(sample):
        given[records[sample["index"][0]].key] = sample["label_map"].copy()
        return {"label_map": np.full_like(sample["label_map"], 9)}

    evaluated(root / "records/train", root, painting, PAD, "clip.frames=4")
    truth = moving(*VIDEOS["late"])
    wanted = {0: truth[0], 3: 9, 4: np.where(truth[4] == 2, 2, 9), 5: np.where(truth[5] == 3, 3, 9), 8: 9}
    assert [key for key in given if key.startswith("late/")] == [f"late/{frame:05d}" for frame in wanted]
    for frame, first in wanted.items():
        labels = np.full((4, 32, 48), 255)
        labels[0, 4:-4, 4:-4] = first
        np.testing.assert_array_equal(given[f"late/{frame:05d}"], labels)


def test_all_ranks_call_the_model_equally_often(root):
    config = config_for(root / "records/train", PAD, "clip.frames=4", "batch_size=1")
    assert [len(Tracking(Batcher(config, "eval", rank, 7))) for rank in range(7)] == [6] * 7


def test_a_video_may_begin_with_a_frame_that_has_no_label(tmp_path):
    write_video(tmp_path / "set", "still", [label_sets.stripes(0, 0, 1, 1)] * 6)
    (tmp_path / "set/Annotations/480p/still/00000.png").unlink()
    segrecord.convert(tmp_path / "set", tmp_path / "records", workers=1)
    assert evaluated(tmp_path / "records/train", tmp_path, repeating, PAD, "clip.frames=3")["j_and_f"] == 1
