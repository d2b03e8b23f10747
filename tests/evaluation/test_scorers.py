import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import segrecord
from segrecord.evaluation.scorers.instances import InstanceScorer
from segrecord.evaluation.scorers.semantic import SemanticScorer
from segrecord.pipeline.batches import Batches
from tests import coco_sets
from tests.conftest import ROOT
from tests.sources import cityscapes_set


def scores_of(records, folder, scorer_type, predict, *settings, ranks=1):
    """Runs the evaluation pipeline, with `predict` of each sample's columns as the model."""
    own = [f"records={records}", "output.masks=roi", "output.dtype=uint8", "batch_size=3", *settings]
    config, parts = segrecord.load_config(ROOT / "config/maskrcnn_coco.yaml", own), []
    for rank in range(ranks):
        batches = Batches(config, "eval", rank, ranks)
        scorer = scorer_type(batches.records)
        for batch in batches.iterate():
            for slot in np.flatnonzero(batch["index"] >= 0):
                sample = {name: column[slot] for name, column in batch.items()}
                scorer.add(int(sample["index"]), sample["image_shape"], predict(sample))
        parts.append(json.loads(json.dumps(scorer.part())))
    return scorer.finish(parts, folder)


def echo(sample):
    return {**sample, "score": np.where(sample["valid_num"], 1.0, -1.0)}


def official(annotations, results):
    truth, scores = COCO(annotations), {}
    truth.dataset.setdefault("info", {})
    for name, kind in (("box", "bbox"), ("mask", "segm")):
        scoring = COCOeval(truth, truth.loadRes(results), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        scores[f"{name}_ap"], scores[f"{name}_ap50"] = scoring.stats[:2]
    return scores


def test_ground_truth_comes_back_through_a_pipeline_that_scales_pads_and_flips(shared, coco128, tmp_path):
    steps = "[rescale: {width: 900, height: 700}, pad: {width: 1000, height: 768}, flip: {prob: 1}]"
    settings = ["eval.split=train", f"eval.steps={steps}"]
    ours = scores_of(coco128, tmp_path, InstanceScorer, echo, *settings, ranks=3)
    theirs = official(shared / "data/coco128/annotations/instances_train2017.json", ours["results"])
    assert theirs["box_ap"] >= 0.99 and theirs["mask_ap"] >= 0.95


def test_scores_from_the_records_equal_those_from_the_source(shared, coco128, tmp_path):
    rng = np.random.default_rng(0)

    def sloppy(sample):
        sides = np.tile(sample["box"][:, 2:] - sample["box"][:, :2], 2)
        wrong = np.where(rng.random(128) < 0.2, np.roll(sample["label"], 1), sample["label"])
        box = sample["box"] + sides * rng.normal(0, 0.07, sides.shape)
        return {**sample, "box": box, "label": wrong, "score": rng.random(128)}

    ours = scores_of(coco128, tmp_path, InstanceScorer, sloppy, "eval.split=train", ranks=2)
    theirs = official(shared / "data/coco128/annotations/instances_train2017.json", ours.pop("results"))
    assert 0.1 < ours["mask_ap"] < ours["box_ap"] < 0.7
    assert ours == pytest.approx(theirs, abs=1e-9)


def test_results_carry_the_sources_ids_and_finding_nothing_scores_zero(tmp_path):
    document = coco_sets.document(2)
    for entry in document["images"]:
        entry["id"] = f"photo-{entry['id']}"
    for entry in document["annotations"]:
        entry.update(image_id=f"photo-{entry['image_id']}", category_id=entry["category_id"] * 50)
    document["categories"] = [{"id": 50, "name": "cat"}, {"id": 100, "name": "dog"}]
    segrecord.convert(coco_sets.write_set(tmp_path / "set", document, 2, "val"), tmp_path / "out", workers=1)
    scores_of(tmp_path / "out", tmp_path, InstanceScorer, echo)
    results = json.loads((tmp_path / "results-val.json").read_text())
    assert [(entry["image_id"], entry["category_id"]) for entry in results] == [
        (f"photo-{image}", category) for image in (1, 2) for category in (50, 100)
    ]
    assert results[1]["bbox"] == pytest.approx([20, 10, 12, 12], abs=1e-3)
    blind = scores_of(tmp_path / "out", tmp_path, InstanceScorer, lambda s: {**s, "score": -np.ones(128)})
    assert (blind["box_ap"], blind["mask_ap50"]) == (0, 0)


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    root = cityscapes_set.build(tmp_path_factory.mktemp("streets") / "set", splits={"val": 5})
    segrecord.convert(root, root.parent / "records", workers=1)
    return root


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
    ours = scores_of(streets.parent / "records", tmp_path, SemanticScorer, sloppy, steps, ranks=2)

    theirs.args.quiet, theirs.args.evalInstLevelScore = True, False
    theirs.args.exportFile = str(tmp_path / "theirs.json")
    truths = sorted(streets.rglob("*_labelIds.png"))
    guesses = [str(tmp_path / path.name.replace("_gtFine_labelIds", "")) for path in truths]
    expected = theirs.evaluateImgLists(guesses, list(map(str, truths)), theirs.args)
    assert 0.2 < ours["miou"] < 0.9
    assert ours["miou"] == pytest.approx(expected["averageScoreClasses"], abs=1e-12)
    for name, iou in ours["iou"].items():
        assert (np.nan if iou is None else iou) == pytest.approx(expected["classScores"][name], nan_ok=True)


def test_pixels_that_a_crop_cuts_off_are_reported_and_not_scored(streets, tmp_path, caplog):
    def perfect(sample):
        return {"label_map": np.where(sample["label_map"] == 255, 0, sample["label_map"])}

    steps = "eval.steps=[center_crop: {width: 96, height: 96}]"
    assert scores_of(streets.parent / "records", tmp_path, SemanticScorer, perfect, steps)["miou"] == 1
    assert "are not scored" in caplog.text
