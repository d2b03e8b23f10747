"""`segrecord score` on instance records, held to pycocotools and to LVIS's evaluator."""

import json

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

import segrecord
from tests import coco_sets
from tests.conftest import unavailable
from tests.evaluation.runs import official, scored, some


def sloppy_results(document, rng, copies=2):
    """Objects moved a little, some under another class, some twice, and with many equal scores."""
    images, results = {each["id"]: each for each in document["images"]}, []
    categories = sorted({each["category_id"] for each in document["annotations"]})
    for each in document["annotations"]:
        image = images[each["image_id"]]
        mask = coco_sets.coco_masks(each["segmentation"], image["height"], image["width"])
        others = [*image.get("neg_category_ids", ()), *rng.choice(categories, 3).tolist()]
        for _ in range(rng.integers(copies + 1)):
            shift = (np.array(each["bbox"][2:]) * rng.normal(0, 0.07, 2)).round().astype(int)
            moved = np.roll(mask.T, shift, (0, 1)).T
            counts = coco_mask.encode(moved.astype(np.uint8, order="F"))["counts"].decode()
            results.append(
                {
                    "image_id": each["image_id"],
                    "category_id": int(rng.choice(others)) if rng.random() < 0.2 else each["category_id"],
                    "bbox": (each["bbox"] + np.append(shift, [0, 0])).tolist(),
                    "score": round(rng.random(), 1),
                    "segmentation": {"size": list(mask.shape), "counts": counts},
                }
            )
    return results


@pytest.fixture(scope="module")
def val50(shared, tmp_path_factory):
    """Records, the source's annotation file, and results for it."""
    out, source = tmp_path_factory.mktemp("val50"), shared / "data/coco-val50"
    segrecord.convert(source, out, workers=1)
    file = source / "annotations/instances_val2017.json"
    results = sloppy_results(json.loads(file.read_bytes()), np.random.default_rng(0))
    return out, file, results + [{**results[0], "score": 0.95}] * 120  # More than count for one class.


@pytest.mark.parametrize("left_out", ["nothing", "bbox", "segmentation"])
def test_ap_equals_pycocotools(run, val50, tmp_path, left_out):
    records, annotations, results = val50
    kept = [{key: value for key, value in each.items() if key != left_out} for each in results]
    file = coco_sets.put(tmp_path / "results.json", kept)
    ours, said = scored(run, records, file)
    theirs = official(annotations, file, ["bbox"] if left_out == "segmentation" else ["bbox", "segm"])
    assert 0.1 < theirs["box_ap"] < 0.7 and ours["images"] == 50
    assert some(ours, theirs) == theirs
    assert (ours["mask_ap"] is None) == ("no mask AP" in said) == (left_out == "segmentation")


def test_the_annotations_themselves_score_one(run, val50):
    ours, said = scored(run, *val50[:2])
    assert (ours["box_ap"], ours["mask_ap"]) == pytest.approx((1, 1)) and said == ""


@pytest.fixture(scope="module")
def lvis(shared, tmp_path_factory):
    """Forty real LVIS images' annotations over blank images, as records, as a file and as a document."""
    root = tmp_path_factory.mktemp("lvis")
    document = json.loads((shared / "data/exports/lvis/lvis_val_100.json").read_bytes())
    document["images"] = document["images"][:40]
    ids = {each["id"] for each in document["images"]}
    document["annotations"] = [each for each in document["annotations"] if each["image_id"] in ids]
    for each in document["images"]:
        blank = cv2.imencode(".jpg", np.zeros((each["height"], each["width"]), np.uint8))[1]
        coco_sets.put(root / "source/val" / each["file_name"], blank.tobytes())
    file = coco_sets.put(root / "source/annotations/instances_val.json", document)
    segrecord.convert(root / "source", root / "records", workers=1)
    return root / "records", file, document


@pytest.mark.slow
def test_ap_on_federated_records_equals_lvis(run, lvis, tmp_path, monkeypatch):
    try:
        from lvis import LVISEval
    except ImportError:
        unavailable("the package lvis")
    monkeypatch.setattr(np, "float", float, raising=False)  # It is older than NumPy 1.24.
    records, annotations, document = lvis
    results = sloppy_results(document, np.random.default_rng(0))
    file = coco_sets.put(tmp_path / "results.json", results + [{**results[0], "score": 0.55}] * 320)
    ours, _ = scored(run, records, file)
    for name, kind in (("box", "bbox"), ("mask", "segm")):
        theirs = LVISEval(str(annotations), str(file), kind)
        theirs.params.cat_ids = sorted({each["category_id"] for each in document["annotations"]})
        theirs.run()
        expected = {f"{name}_ap": theirs.results["AP"], f"{name}_ap50": theirs.results["AP50"]}
        assert some(ours, expected) == pytest.approx(expected, abs=1e-9)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    return coco_sets.converted(coco_sets.write_set(root / "set"), root / "out")


def right_results():
    return [{**each, "score": 0.9} for each in coco_sets.document()["annotations"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "the image_id 99, which is not one of the images"),
        ({"category_id": 0}, "the category_id 0, which no class"),
        ({"score": None}, "number 6, for image '3': its score is missing"),
        ({"score": float("nan")}, "not a finite number"),
        ({"bbox": [1, 2, 3]}, "its bbox is"),
        ({"segmentation": None}, "it has no segmentation"),
        ({"segmentation": {"size": [40, 30], "counts": [1200]}}, "its mask is 30x40, but the image is 40x30"),
        ({"segmentation": {"size": [30, 40], "counts": [5, 5]}}, "its runs add up to 10 pixels, not 1,200"),
        ({"segmentation": {"size": [30, 40], "counts": "no RLE"}}, "it is not a compressed RLE string"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "the coordinate 1e+09, in a 40x30 image"),
        ({"segmentation": [[0, 0, 9, 9, 0, 9], [1, 1, 5, 5]]}, "part 2 of its polygon has 2 points"),
        ({"segmentation": [[-300, -300, 300, 300] * 100_000]}, "4,000,000 pixels of outline"),
    ],
)
def test_a_bad_prediction_is_named(run, small, tmp_path, change, message):
    results = right_results()
    results[-1].update(change)
    result = run("score", small, coco_sets.put(tmp_path / "results.json", results))
    assert result.status == 1 and message in result.err and "results.json" in result.err


def test_polygons_that_convert_would_refuse_score_as_in_pycocotools(run, small, tmp_path):
    results = right_results()
    results[0]["segmentation"] = [[*results[0]["segmentation"][0], 7]]  # an odd count of numbers
    results[1]["segmentation"] = [[20, 10, 32, 10, 32, 22, 390, 22, 20, 22.5]]  # far outside the image
    file = coco_sets.put(tmp_path / "results.json", results)
    theirs = official(coco_sets.put(tmp_path / "truth.json", coco_sets.document()), file, ["segm"])
    assert some(scored(run, small, file)[0], theirs) == theirs


def test_an_image_without_predictions_counts_as_missed(run, small, tmp_path):
    ours, said = scored(run, small, coco_sets.put(tmp_path / "results.json", right_results()[:4]))
    assert ours["mask_ap"] == pytest.approx(67 / 101) and said == ""


def test_results_need_scores(run, small, tmp_path):
    results = [{**each, "confidence": 0.9} for each in coco_sets.document()["annotations"]]
    result = run("score", small, coco_sets.put(tmp_path / "results.json", results))
    assert result.status == 1 and "its score is missing" in result.err


def test_a_dataset_is_matched_by_names_and_not_by_its_own_ids(run, small, tmp_path):
    document = {**coco_sets.document(), "annotations": right_results()}
    document["annotations"].pop(0)
    for each in document["images"]:
        each.update(id=4 - each["id"], file_name=f"photos/{each['id']}.png")
    for each in document["annotations"]:
        each.update(image_id=4 - each["image_id"], category_id=3 - each["category_id"])
    document["categories"] = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    file = coco_sets.put(tmp_path / "out/annotations/instances_default.json", document)
    assert scored(run, small, tmp_path / "out")[0]["mask_ap"] == pytest.approx((1 + 67 / 101) / 2)
    document["images"][0]["file_name"] = "other.jpg"
    assert "the image 'other.jpg', which is not" in run("score", small, coco_sets.put(file, document)).err


def test_a_file_that_lists_other_classes_is_refused(run, small, tmp_path):
    dogs = [{**each, "category_id": 1} for each in right_results()[1::2]]
    for name, message in (("pet", "the category 'pet'"), ("dog", "but not 'cat'")):
        dataset = {"annotations": dogs, "categories": [{"id": 1, "name": name}]}
        result = run("score", small, coco_sets.put(tmp_path / "dataset.json", dataset))
        assert result.status == 1 and message in result.err and "--config" in result.err
    assert scored(run, small, tmp_path / "dataset.json", "--allow-missing")[0]["mask_ap"] == pytest.approx(
        0.5
    )


def test_the_limit_on_detections_is_pointed_out_and_can_be_raised(run, tmp_path):
    document = coco_sets.document(1)
    corners = [(x, y) for x in range(0, 40, 2) for y in range(0, 20, 2)]
    polygons = [[x, y, x + 2, y, x + 2, y + 2, x, y + 2] for x, y in corners]
    document["annotations"] = [
        {"id": id, "image_id": 1, "category_id": 1, "segmentation": [polygon], "score": 1}
        for id, polygon in enumerate(polygons, 1)
    ]
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "set", document, 1), tmp_path / "out")
    file = coco_sets.put(tmp_path / "results.json", document["annotations"])
    ours, said = scored(run, records, file)
    assert ours["mask_ap"] == pytest.approx(51 / 101) and "--max-detections" in said
    assert scored(run, records, file, "--max-detections", 200)[0]["mask_ap"] == pytest.approx(1)
