"""Ground truth that is cut into tiles, and put together again as if a model had predicted it."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import segrecord
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.evaluation.predictions import Detection, WildPrediction
from segrecord.evaluation.stitching import TilePrediction, stitch
from tests import coco_sets
from tests.evaluation.runs import echo, evaluated, official


def tiles(width, height, overlap, *steps):
    steps = ", ".join([f"pad: {{width: {width}, height: {height}}}", *steps])
    return f"eval.tiles={{width: {width}, height: {height}, overlap: {overlap}}}", f"eval.steps=[{steps}]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "annotations", "side", "overlap", "ranks"),
    [
        ("coco-val50", "annotations/instances_val2017.json", 256, 64, 3),
        ("exports/roboflow/valid", "_annotations.coco.json", 384, 32, 1),
        ("exports/roboflow/test", "_annotations.coco.json", 512, 0, 2),
    ],
)
def test_real_objects_come_back_whole_and_once(shared, tmp_path, source, annotations, side, overlap, ranks):
    source = shared / "data" / source
    segrecord.convert(source, tmp_path / "records", workers=1)
    (split,) = (path.parent for path in tmp_path.glob("records/*/manifest.json"))
    settings = *tiles(side, side, overlap, "flip: {prob: 1}"), "output.max_instances=64"
    ours = evaluated(split, tmp_path, echo, *settings, ranks=ranks)
    theirs = official(source / annotations, ours["results"], ["segm"])
    assert ours["mask_ap"] >= 0.95 and theirs["mask_ap"] >= 0.95
    objects = sum((~sample.crowd).sum() for sample in segrecord.open(split))
    assert len(json.loads((tmp_path / "results.json").read_bytes())) == pytest.approx(objects, rel=0.04)


@pytest.mark.parametrize(("overlap", "ranks"), [(0, 1), (13, 3), (40, 2)])
def test_label_maps_come_back_exactly(streets, tmp_path, overlap, ranks):
    settings = tiles(70, 50, overlap, "resize: {width: 140, height: 100}")
    scores = evaluated(streets.parent / "records", tmp_path, echo, *settings, ranks=ranks)
    assert (scores["miou"], scores["images"], scores["warnings"]) == (1, 5, "")


def test_a_things_pieces_get_one_number_whatever_each_tile_calls_them(shared, tmp_path):
    source = shared / "data/coco-panoptic/sample_data/panoptic_examples.json"
    segrecord.convert(source, tmp_path / "records", workers=1)

    def renumbered(sample):
        labels, instances = np.divmod(sample["label_map"], 1000)
        return {
            "label_map": labels * 1000 + np.where(instances, (instances + 7 * sample["index"]) % 999 + 1, 0)
        }

    scores = evaluated(tmp_path / "records/train", tmp_path, renumbered, *tiles(200, 200, 48), ranks=2)
    assert scores["pq_stuff"] == 1 and scores["pq_things"] > 0.98


def test_more_objects_than_cocos_limit_all_count(tmp_path):
    document = coco_sets.document(1)
    corners = [(x, y) for x in range(0, 39, 3) for y in range(0, 30, 3)]
    document["annotations"] = [
        {
            "id": id,
            "image_id": 1,
            "category_id": 1,
            "segmentation": [[x, y, x + 2, y, x + 2, y + 2, x, y + 2]],
        }
        for id, (x, y) in enumerate(corners, 1)
    ]
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "set", document, 1), tmp_path / "out")
    assert evaluated(records, tmp_path, echo, *tiles(16, 16, 5))["mask_ap"] == pytest.approx(1)
    assert len(json.loads((tmp_path / "results.json").read_bytes())) == 130


@pytest.mark.parametrize("overlap", ["", ", overlap: 1", ", overlap: 8", ", overlap: 7"])
def test_objects_that_touch_stay_apart_wherever_the_tiles_end(tmp_path, overlap):
    """Five pairs of boxes in each image. Between them, the pairs touch at every column."""
    document = coco_sets.document(8)
    document["annotations"] = [
        {
            "image_id": 1 + x // 5,
            "category_id": 1,
            "segmentation": [[left, y, right, y, right, y + 4, left, y + 4]],
        }
        for x in range(1, 40)
        for y in [x % 5 * 6]
        for left, right in ((max(x - 9, 0), x), (x, min(x + 9, 40)))
    ]
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "set", document, 8), tmp_path / "out")
    scores = evaluated(
        records, tmp_path, echo, f"eval.tiles={{width: 16, height: 16{overlap}}}", "eval.steps=[]"
    )
    assert scores["mask_ap"] == pytest.approx(1)
    assert len(json.loads((tmp_path / "results.json").read_bytes())) == 78


def test_more_segments_than_a_label_map_can_number_are_an_error():
    labels = LabelSpace(Task.PANOPTIC, ("cell",), (True,), (1,), divisor=4)
    label_map = np.tile(np.array([1, 2, 3] + [0] * 47), (40, 1))
    with pytest.raises(WildPrediction, match="more than 3 segments of 'cell'"):
        stitch([TilePrediction.of(0, window, label_map) for window in ABUTTING], labels)


def stitched(windows, *boxes_of_tiles):
    """The label, score and box of what comes of each tile's (label, score, x0, y0, x1, y1), 100 by 40."""
    found = []
    for window, boxes in zip(windows, boxes_of_tiles):
        detections = []
        for label, score, x0, y0, x1, y1 in boxes:
            mask = np.zeros((40, 100), np.uint8, order="F")
            mask[y0:y1, x0:x1] = 1
            counts = coco_mask.encode(mask)["counts"].decode()
            detections.append(Detection(label, score, (x0, y0, x1 - x0, y1 - y0), counts))
        found.append(TilePrediction.of(0, window, detections))
    whole = stitch(found[::-1], LabelSpace.of_names(Task.INSTANCE, []))
    return [(each.label, pytest.approx(each.score), *each.box) for each in whole]


OVERLAPPING, ABUTTING = [(0, 0, 60, 40), (40, 0, 100, 40)], [(0, 0, 50, 40), (50, 0, 100, 40)]


def test_pieces_that_roughly_agree_are_joined_and_other_classes_are_not():
    left, right = [(1, 0.9, 30, 10, 59, 20)], [(1, 0.6, 41, 11, 70, 21), (2, 0.5, 40, 10, 70, 20)]
    assert stitched(OVERLAPPING, left, right) == [(1, 0.75, 30, 10, 40, 11), (2, 0.5, 40, 10, 30, 10)]


def test_neighbors_stay_apart():
    left = [(1, 0.9, 30, 0, 60, 10), (1, 0.8, 30, 10, 60, 20)]
    right = [(1, 0.8, 40, 10, 70, 20), (1, 0.9, 40, 0, 70, 10), (1, 0.1, 40, 20, 70, 30)]
    assert [each[2:] for each in stitched(OVERLAPPING, left, right)] == [
        (30, 0, 40, 10),
        (30, 10, 40, 10),
        (40, 20, 30, 10),
    ]


def test_a_sliver_that_repeats_a_neighboring_tiles_object_is_dropped():
    assert stitched(OVERLAPPING, [(1, 0.9, 20, 0, 50, 30)], [(1, 0.5, 40, 0, 45, 8)]) == [
        (1, 0.9, 20, 0, 30, 30)
    ]


def test_without_overlap_masks_may_stop_a_little_short_of_the_border():
    assert len(stitched(ABUTTING, [(1, 0.9, 30, 10, 49, 20)], [(1, 0.9, 51, 10, 70, 20)])) == 1
    assert len(stitched(ABUTTING, [(1, 0.9, 30, 10, 47, 20)], [(1, 0.9, 53, 10, 70, 20)])) == 2


def test_an_overlap_is_cut_in_the_middle():
    parts = [
        TilePrediction.of(0, window, np.full((40, 60), label)) for label, window in enumerate(OVERLAPPING)
    ]
    assert stitch(parts, LabelSpace.of_names(Task.SEMANTIC, [])).tolist() == [[0] * 50 + [1] * 50] * 40
