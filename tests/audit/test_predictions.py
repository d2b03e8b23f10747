"""Suspects, confusion and scores, from files of predictions."""

import contextlib
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segrecord
from tests.audit.conftest import box, detection, painted, sample, save_maps, save_results, scene, written

FAULTS = {
    3: ("swapped classes", lambda masks: (masks, (2, 1, 3))),
    14: ("mirrored labels", lambda masks: ([mask[:, ::-1] for mask in masks], (1, 2, 3))),
    25: ("another image's labels", lambda masks: ([box(100, y, 26, 28) for y in (0, 32, 64)], (1, 2, 3))),
    46: ("missing label", lambda masks: (masks[:1], (1,))),
}


def roughly(seed):
    """What a fair model finds: every outline is a little off."""
    rng = np.random.default_rng(seed)
    return [np.roll(mask, rng.integers(-2, 3, 2), (0, 1)) for mask in scene(seed)]


@pytest.mark.parametrize("task", ["semantic", "instance"])
def test_wrong_labels_of_every_split_come_first_with_their_reason(audit, tmp_path, task):
    samples = [sample(n, n, task, *(FAULTS[n][1](scene(n)) if n in FAULTS else ())) for n in range(60)]
    records = written(tmp_path / "r", train=samples[:40], val=samples[40:])
    if task == "semantic":
        files = save_maps(tmp_path / "p", {str(n): painted(roughly(n)) for n in range(60)})
    else:
        found = [detection(n, label, mask) for n in range(60) for label, mask in enumerate(roughly(n), 1)]
        files = save_results(tmp_path / "p.json", found)
    suspects = audit(records, "--predictions", files)["suspects"]
    assert {(each["split"], each["key"], each["kind"]) for each in suspects[:4]} == {
        ("train" if n < 40 else "val", str(n), kind) for n, (kind, _) in FAULTS.items()
    }
    assert [each["score"] for each in suspects] == sorted((each["score"] for each in suspects), reverse=True)
    swapped = next(each["reason"] for each in suspects if each["key"] == "3")
    assert "'cat'" in swapped and "'dog'" in swapped


def test_the_truth_as_prediction_has_no_suspect(audit, tmp_path):
    records = written(tmp_path / "r", train=[sample(n, n) for n in range(4)])
    found = audit(
        records, "--predictions", save_maps(tmp_path / "p", {str(n): painted(scene(n)) for n in range(4)})
    )
    assert (found["suspects"], found["scores"]["train"]["miou"]) == ([], 1)


def test_the_confusion_of_pixels_and_the_recall_by_size(audit, tmp_path):
    truth = painted([box(0, 0, 10, 10), box(20, 0, 40, 40), box(100, 0, 28, 96)], (1, 1, 255))
    guess = painted([box(0, 0, 10, 5), box(20, 0, 40, 30), box(20, 30, 90, 10)], (1, 1, 2))
    records = written(tmp_path / "r", train=[{**sample("a", 0), "label_map": truth}], val=[sample("b", 1)])
    found = audit(records, "--predictions", save_maps(tmp_path / "p", {"a": guess}))
    expected = np.zeros((4, 4), int)
    np.add.at(expected, (truth[truth != 255], guess[truth != 255]), 1)
    assert found["confusion"] == expected.tolist() and list(found["scores"]) == ["train"]
    cat = found["scores"]["train"]["classes"]["cat"]
    assert cat == {
        "precision": 1,
        "recall": 1250 / 1700,
        "recall_by_size": {"small": 0.5, "medium": 0.75, "large": None},
    }


def test_the_errors_of_objects_by_kind(audit, tmp_path):
    masks = [
        box(0, 0, 20, 20),
        box(30, 0, 20, 20),
        box(60, 0, 20, 20),
        box(0, 50, 40, 40),
        box(90, 50, 38, 46),
    ]
    own = {**sample(1, 0, "instance", masks, [1, 1, 2, 3, 1]), "crowd": [False] * 4 + [True]}
    results = [
        detection(1, 1, masks[0]),
        detection(1, 2, masks[1]),  # a wrong class
        detection(1, 2, box(60, 0, 20, 6)),  # a poor mask
        detection(1, 3, masks[3], 0.2),  # too unsure, so the fox is missed
        detection(1, 3, box(90, 0, 9, 9)),  # a false alarm
        detection(1, 1, box(95, 55, 9, 9)),  # within a crowd
    ]
    records, file = written(tmp_path / "r", train=[own]), save_results(tmp_path / "p.json", results)
    found = audit(records, "--predictions", file)
    assert found["confusion"] == [[0, 0, 1, 1], [0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0]]
    scores = found["scores"]["train"]
    assert scores["errors"] == {"missed": 1, "wrong class": 1, "poor mask": 1, "false alarm": 1}
    assert scores["recall_by_size"] == {"small": 1 / 3, "medium": 0, "large": None}
    assert audit(records, "--predictions", file, "--min-score=0.1")["confusion"][3] == [0, 0, 0, 1]


@pytest.mark.parametrize("shape", ["segm", "bbox"])
def test_each_class_has_the_ap50_of_pycocotools(audit, shared, tmp_path, shape):
    root, rng = shared / "data/coco-val50", np.random.default_rng(0)
    segrecord.convert(root, tmp_path / "r", workers=1)
    with contextlib.redirect_stdout(None):
        truth = COCO(root / "annotations/instances_val2017.json")
    results = []
    for each in truth.anns.values():
        moved = np.roll(truth.annToMask(each), rng.integers(8), 1)
        results.append(detection(each["image_id"], each["category_id"], moved, rng.random()))
        if shape == "bbox":
            del results[-1]["segmentation"]
            results[-1]["bbox"] = [each["bbox"][0] + 5, *each["bbox"][1:]]
    file = save_results(tmp_path / "p.json", results)
    classes = audit(tmp_path / "r", "--predictions", file)["scores"]["val"]["classes"]
    with contextlib.redirect_stdout(None):
        official = COCOeval(truth, truth.loadRes(json.loads(file.read_text())), shape)
        official.evaluate()
        official.accumulate()
    precisions = zip(official.params.catIds, official.eval["precision"][0, :, :, 0, -1].mean(0))
    expected = {truth.cats[id]["name"]: ap for id, ap in precisions if ap >= 0}
    assert {name: own["ap50"] for name, own in classes.items() if "ap50" in own} == pytest.approx(expected)


def test_a_key_that_two_splits_share_needs_its_split(audit, run, tmp_path):
    records = written(tmp_path / "r", train=[sample(1, 1, "instance")], val=[sample(1, 2, "instance")])
    files = [
        save_results(
            tmp_path / name, [detection(1, label, mask) for label, mask in enumerate(scene(seed), 1)]
        )
        for name, seed in (("p.json", 1), ("results-val.json", 2))
    ]
    result = run("audit", records, tmp_path / "a.html", "--predictions", files[0])
    assert result.status == 1 and f"--predictions val={files[0]}" in result.err
    scores = audit(records, "--predictions", f"train={files[0]}", "--predictions", files[1])["scores"]
    assert {split: own["mask_ap"] for split, own in scores.items()} == pytest.approx({"train": 1, "val": 1})


def test_label_maps_in_a_folder_for_each_split(audit, tmp_path):
    records = written(tmp_path / "r", train=[sample("a", 1)], val=[sample("a", 2)])
    files = save_maps(tmp_path / "p", {"train/a": painted(scene(1)), "val/a": painted(scene(2))})
    scores = audit(records, "--predictions", files)["scores"]
    assert {split: own["miou"] for split, own in scores.items()} == {"train": 1, "val": 1}


def test_results_for_a_few_images_or_misnumbered_ones_stop(audit, run, tmp_path):
    records = written(tmp_path / "r", train=[sample(n, n, "instance") for n in range(6)])
    few = save_results(tmp_path / "few.json", [detection(0, 1, scene(0)[0])])
    assert "--allow-missing" in run("audit", records, tmp_path / "a.html", "--predictions", few).err
    assert audit(records, "--predictions", few, "--allow-missing")["scores"]["train"]["images"] == 1
    moved = [detection(n, label, mask) for n in range(6) for label, mask in zip((2, 3, 1), scene(n))]
    result = run(
        "audit", records, tmp_path / "a.html", "--predictions", save_results(tmp_path / "p.json", moved)
    )
    assert result.status == 1 and "--as-numbered" in result.err


def test_a_video_is_compared_as_object_and_background(audit, shared, tmp_path):
    segrecord.convert(shared / "data/davis2016", tmp_path / "r", workers=1)
    maps = {frame.key: frame.label_map.astype(np.uint8) for frame in segrecord.open(tmp_path / "r")}
    wrong = list(maps)[2]
    pixels, maps[wrong] = int(maps[wrong].sum()), maps[wrong] * 0
    found = audit(tmp_path / "r", "--predictions", save_maps(tmp_path / "p", maps))
    assert (found["classes"], found["confusion"][1][0]) == (["background", "object"], pixels)
    assert [each["key"] for each in found["suspects"]] == [wrong]


def test_panoptic_truth_with_crowds_has_no_suspect(audit, shared, tmp_path):
    file = shared / "data/coco-panoptic/sample_data/panoptic_examples.json"
    segrecord.convert(file, tmp_path / "r", images=str(file.with_name("input_images")), workers=1)
    found = audit(tmp_path / "r", "--predictions", file)
    matrix = np.array(found["confusion"])
    assert (found["suspects"], found["scores"]["train"]["pq"]) == (
        [],
        1,
    ) and matrix.trace() == matrix.sum() > 0


def test_wrong_labels_of_thin_lines_are_found(audit, tmp_path):
    lines = [box(5 + 2 * n, 10, 1, 70) for n in range(24)]
    samples = [sample(n, n, masks=[line[:, ::-1] if n == 4 else line]) for n, line in enumerate(lines)]
    predicted = {str(n): painted([np.roll(line, 1, 1)]) for n, line in enumerate(lines)}
    found = audit(
        written(tmp_path / "r", train=samples), "--predictions", save_maps(tmp_path / "p", predicted)
    )
    assert [each["key"] for each in found["suspects"]] == ["4"]
