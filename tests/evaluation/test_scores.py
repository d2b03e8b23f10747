import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import segrecord
from segrecord.core.errors import RunError
from tests import coco_sets
from tests.evaluation.runs import echo, evaluated, official, some


@pytest.mark.slow
def test_ground_truth_comes_back_through_a_pipeline_that_scales_pads_and_flips(shared, coco128, tmp_path):
    steps = "[rescale: {width: 900, height: 700}, pad: {width: 1000, height: 768}, flip: {prob: 1}]"
    settings = ["eval.split=train", f"eval.steps={steps}"]
    ours = evaluated(coco128, tmp_path, echo, *settings, ranks=3)
    theirs = official(shared / "data/coco128/annotations/instances_train2017.json", ours["results"])
    assert theirs["box_ap"] >= 0.99 and theirs["mask_ap"] >= 0.95 and "cut off" not in ours["warnings"]


@pytest.mark.slow
def test_scores_from_the_records_equal_those_from_the_source(shared, coco128, tmp_path):
    rng = np.random.default_rng(0)

    def sloppy(sample):
        sides = np.tile(sample["box"][:, 2:] - sample["box"][:, :2], 2)
        wrong = np.where(rng.random(128) < 0.2, np.roll(sample["label"], 1), sample["label"])
        box = sample["box"] + sides * rng.normal(0, 0.07, sides.shape)
        return {**sample, "box": box, "label": wrong, "score": rng.random(128)}

    ours = evaluated(coco128, tmp_path, sloppy, "eval.split=train", ranks=2)
    theirs = official(shared / "data/coco128/annotations/instances_train2017.json", ours["results"])
    assert 0.1 < ours["mask_ap"] < ours["box_ap"] < 0.7
    assert some(ours, theirs) == pytest.approx(theirs, abs=1e-9)


def test_results_carry_the_sources_ids_and_finding_nothing_scores_zero(tmp_path):
    document = coco_sets.document(2)
    for entry in document["images"]:
        entry["id"] = f"photo-{entry['id']}"
    for entry in document["annotations"]:
        entry.update(image_id=f"photo-{entry['image_id']}", category_id=entry["category_id"] * 50)
    document["categories"] = [{"id": 50, "name": "cat"}, {"id": 100, "name": "dog"}]
    segrecord.convert(coco_sets.write_set(tmp_path / "set", document, 2, "val"), tmp_path / "out", workers=1)
    evaluated(tmp_path / "out", tmp_path, echo)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(entry["image_id"], entry["category_id"]) for entry in results] == [
        (f"photo-{image}", category) for image in (1, 2) for category in (50, 100)
    ]
    assert results[1]["bbox"] == pytest.approx([20, 10, 12, 12], abs=1e-3)
    blind = evaluated(tmp_path / "out", tmp_path, lambda s: {**s, "score": -np.ones(128)})
    assert (blind["box_ap"], blind["mask_ap50"]) == (0, 0)


def test_iou_equals_cityscapesscripts(streets, tmp_path):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as theirs
    from cityscapesscripts.helpers.labels import trainId2label

    records, rng = segrecord.open(streets.parent / "records"), np.random.default_rng(0)
    label_ids = np.array([trainId2label[label].id for label in range(19)], np.uint8)

    def sloppy(sample):
        guess = np.roll(records[sample["index"]].label_map, (2, 5), (0, 1))
        guess = np.where(
            (guess == 255) | (rng.random(guess.shape) < 0.1), rng.integers(0, 9, guess.shape), guess
        )
        Image.fromarray(label_ids[guess]).save(tmp_path / f"{records[sample['index']].key}.png")
        doubled = guess.repeat(2, 0).repeat(2, 1)
        return {"label_map": np.pad(doubled, ((0, 8), (0, 16)))[:, ::-1]}

    steps = "eval.steps=[resize: {width: 384, height: 192}, pad: {width: 400, height: 200}, flip: {prob: 1}]"
    ours = evaluated(streets.parent / "records", tmp_path, sloppy, steps, ranks=2)

    theirs.args.quiet, theirs.args.evalInstLevelScore = True, False
    theirs.args.exportFile = str(tmp_path / "theirs.json")
    truths = sorted(streets.rglob("*_labelIds.png"))
    guesses = [str(tmp_path / path.name.replace("_gtFine_labelIds", "")) for path in truths]
    expected = theirs.evaluateImgLists(guesses, list(map(str, truths)), theirs.args)
    assert 0.2 < ours["miou"] < 0.9
    assert ours["miou"] == pytest.approx(expected["averageScoreClasses"], abs=1e-12)
    for name, iou in ours["iou"].items():
        assert (np.nan if iou is None else iou) == pytest.approx(expected["classScores"][name], nan_ok=True)


def test_pixels_that_a_crop_cuts_off_are_reported_and_not_scored(streets, tmp_path):
    steps = "eval.steps=[center_crop: {width: 96, height: 96}]"
    scores = evaluated(streets.parent / "records", tmp_path, echo, steps)
    assert scores["miou"] == 1 and "are not scored" in scores["warnings"]


@pytest.mark.parametrize("task", ["instance", "panoptic", "video"])
def test_images_that_a_crop_cuts_are_counted_aloud(shared, streets, tmp_path, task):
    records, count = streets.parent / "panoptic", 5
    if task == "instance":
        records, count = coco_sets.converted(coco_sets.write_set(tmp_path / "set"), tmp_path / "out"), 3
    elif task == "video":
        records = coco_sets.converted(shared / "data/davis2016", tmp_path / "out")
    settings = ["eval.steps=[resize: {width: 32, height: 32}, center_crop: {width: 32, height: 28}]"]
    scores = evaluated(records, tmp_path, echo, *settings, "clip.frames=2", "batch_size=1", ranks=2)
    assert f"eval.steps cut off parts of {count} images" in scores["warnings"]


def test_panoptic_and_video_ground_truth_scores_one(shared, streets, tmp_path):
    steps = "eval.steps=[resize: {width: 384, height: 192}, flip: {prob: 1}]"
    assert evaluated(streets.parent / "panoptic", tmp_path, echo, steps, ranks=2)["pq"] == 1
    segrecord.convert(shared / "data/davis2016", tmp_path / "videos", workers=1)
    settings = ["eval.steps=[pad: {width: 864, height: 480}]", "clip.frames=2", "batch_size=1"]
    scores = evaluated(tmp_path / "videos/train", tmp_path, echo, *settings, ranks=2)
    assert (scores["j_and_f"], scores["images"], scores["warnings"]) == (1, 5, "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels[::2, ::2], r"shape \[3, 48, 96\], and the batch needs \[3, 96, 192\]"),
        (lambda labels: np.full_like(labels, 19), "the label 19, but the records have 19 classes"),
        (lambda labels: np.full_like(labels, -1), "the label -1"),
        (lambda labels: np.full(labels.shape, 0.9), "holds fractions"),
    ],
)
def test_a_label_map_that_does_not_fit_is_refused(streets, tmp_path, change, message):
    def model(sample):
        return {"label_map": change(sample["label_map"])}

    with pytest.raises(RunError, match=message):
        evaluated(streets.parent / "records", tmp_path, model, "eval.steps=[pad: {width: 192, height: 96}]")


@pytest.mark.parametrize(
    "change", [{"mask": np.ones((128, 1, 4, 4))}, {"mask": np.ones((1, 4, 4))}, {"box": np.ones((128, 5))}]
)
def test_objects_whose_arrays_do_not_fit_are_refused(coco128, tmp_path, change):
    settings = ["eval.split=train", "eval.steps=[resize: {width: 32, height: 32}]"]
    with pytest.raises(RunError, match=r"score \[3, 128\], .* return box \[B, D, 4\]"):
        evaluated(coco128, tmp_path, lambda sample: {**echo(sample), **change}, *settings)


def test_objects_of_no_class_are_left_out_aloud(coco128, tmp_path, caplog):
    def model(sample):
        return {**echo(sample), "label": sample["label"] + 81}

    settings = ["eval.split=train", "eval.steps=[resize: {width: 32, height: 32}]"]
    assert evaluated(coco128, tmp_path, model, *settings)["box_ap"] == 0
    assert caplog.text.count("none of the 81 classes") == 1


def test_the_package_imports_neither_mindspore_nor_numba():
    code = (
        "import importlib, pkgutil, sys, segrecord.evaluation as package\n"
        "for module in pkgutil.walk_packages(package.__path__, 'segrecord.evaluation.'):\n"
        "    importlib.import_module(module.name)\n"
        "assert 'segrecord.evaluation.scorers.label_maps' in sys.modules\n"
        "assert not {'mindspore', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
