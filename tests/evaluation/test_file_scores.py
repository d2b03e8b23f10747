"""`segrecord score` under a config, and on files that do not fit the records."""

import json

import numpy as np
import pytest
import yaml

import segrecord
from tests import coco_sets
from tests.evaluation.runs import config_for, echo, evaluated, official, scored, some
from tests.sources import label_sets

STEPS = "eval.steps=[pad: {width: 40, height: 30}]"


def converted(root, count, first_seed=1, names=("cat", "dog"), split="val"):
    """Each image has a cat and a dog, with the ids of `coco_sets.document`."""
    document = coco_sets.document(count)
    document["categories"] = [{"id": id, "name": name} for id, name in enumerate(names, 1)]
    coco_sets.put(root / f"set/annotations/instances_{split}.json", document)
    coco_sets.put_images(root / f"set/{split}", count, first_seed)
    segrecord.convert(root / "set", root / "records", workers=1)
    return root / "records"


def perfect(count):
    return [{**each, "score": 0.9} for each in coco_sets.document(count)["annotations"]]


def config_file(folder, **keys):
    return coco_sets.put(
        folder / "config.yaml", yaml.safe_dump(json.loads(json.dumps(keys, default=str))).encode()
    )


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """A folder with 20 images in `train`, and 6 others in `val`."""
    root = tmp_path_factory.mktemp("pets")
    coco_sets.write_set(root / "set", count=20)
    return converted(root, 6, 100)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Four further images in `val`, with the ids of the first ones, and the classes in another order."""
    return converted(tmp_path_factory.mktemp("others"), 4, 200, ("dog", "cat"))


@pytest.mark.parametrize(
    ("keys", "images"),
    [
        ({"holdout": 0.3}, None),
        ({"classes": {"pet": ["cat", "dog"]}}, 6),
        ({"classes": {"dog": "dog"}, "exclude": "bad.txt"}, 4),
        ({"eval": {"tiles": {"width": 24, "height": 24}, "max_detections": 1}}, 6),
        ({"eval": {"max_detections": 1}, "classes": {"pet": ["cat", "dog"]}}, 6),
        ({"several": True}, 10),
    ],
)
def test_score_agrees_with_eval_on_its_results(run, pets, others, tmp_path, monkeypatch, keys, images):
    monkeypatch.chdir(tmp_path)
    coco_sets.put(tmp_path / "bad.txt", b"2\n5\n")
    rng = np.random.default_rng(0)

    def sloppy(sample):
        box = sample["box"] + rng.normal(0, 1, sample["box"].shape)
        return {**sample, "box": box, "score": np.where(sample["valid_num"], rng.random(len(box)), -1)}

    keys = {"records": [str(pets), str(others)]} if "several" in keys else {"records": str(pets), **keys}
    settings = [f"{key}={json.dumps(value)}" for key, value in keys.items()]
    expected = evaluated(pets, tmp_path, sloppy, *settings, STEPS)
    config, results = config_file(tmp_path, **keys), expected.pop("results")
    del expected["warnings"]
    assert 0.1 < expected["box_ap"] < 0.9 and expected["images"] == (images or expected["images"]) < 20
    assert scored(run, results, "--config", config)[0] == expected


def test_a_holdout_is_scored_with_its_config_and_stops_without(run, pets, tmp_path):
    config = config_file(tmp_path, records=pets, holdout=0.25, engine="plain")
    held = segrecord.create_loader(config_for(pets, "holdout=0.25", STEPS), "eval")
    images = {image.tobytes() for batch in held for image in batch["image"].transpose(0, 2, 3, 1)}
    ids = {int(sample.key) for sample in segrecord.open(pets / "train") if sample.image.tobytes() in images}
    file = coco_sets.put(tmp_path / "held.json", [each for each in perfect(20) if each["image_id"] in ids])
    whole = coco_sets.put(tmp_path / "whole.json", perfect(20))
    for arguments in ([file], [pets, file], [pets / "train", "--json", file], [whole]):
        ours, said = scored(run, *arguments, "--config", config)
        assert (ours["mask_ap"], ours["images"], said) == (pytest.approx(1), len(ids), "")

    refused = run("score", pets / "train", file)
    assert refused.status == 1 and f"{20 - len(ids)} of the 20 images with objects" in refused.err
    assert "--config" in refused.err and "--allow-missing" in refused.err
    theirs = official(pets.parent / "set/annotations/instances_train.json", file)
    assert some(scored(run, pets / "train", file, "--allow-missing")[0], theirs) == theirs


def test_records_take_the_place_of_the_configs(run, pets, tmp_path):
    config = config_file(tmp_path, records="elsewhere", holdout=0.25)
    file = coco_sets.put(tmp_path / "results.json", perfect(6))
    assert scored(run, pets / "val", file, "--config", config)[0]["images"] == 6
    assert scored(run, pets, file, "--config", config, "--set", "holdout=0")[0]["images"] == 6
    for arguments, message in [
        ([file], "name the records"),
        ([pets, file, "--set", "seed=1"], "--config"),
        ([pets, file, "--config", config, "--set", "eval.trained_images=skip"], "trained_images=score"),
    ]:
        result = run("score", *arguments)
        assert result.status == 2 and message in result.err


def test_one_of_several_sets_is_scored_with_the_classes_of_all(run, pets, others, tmp_path):
    results = evaluated(f"[{pets}, {others}]", tmp_path, echo, STEPS)["results"]
    config = config_file(tmp_path, records=[pets, others])
    for records in (others, others / "val"):
        ours, _ = scored(run, records, results, "--config", config)
        assert (ours["box_ap"], ours["images"]) == (pytest.approx(1), 4)
    result = run("score", pets / "train", results, "--config", config, "--set", f"records=[{others}, {pets}]")
    assert result.status == 2 and "numbers its classes otherwise" in result.err


def test_one_of_several_sets_is_scored_by_its_own_ids(run, pets, tmp_path):
    more = converted(tmp_path, 4, 300)
    config = config_file(tmp_path, records=[pets, more], exclude=["4"])
    ours, _ = scored(run, more, coco_sets.put(tmp_path / "results.json", perfect(4)), "--config", config)
    assert (ours["mask_ap"], ours["images"]) == (pytest.approx(1), 3)
    refused = run("score", more, coco_sets.put(tmp_path / "results.json", perfect(6)), "--config", config)
    assert f"image_id 5, which is not one of the images in {more}" in refused.err


def test_an_image_whose_name_has_leading_zeros_is_known_by_its_number(run, tmp_path):
    line = "0 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75"
    for number in (1, 2):
        coco_sets.put(tmp_path / f"set/images/{number:012}.jpg", coco_sets.encoded(coco_sets.pixels(number)))
        coco_sets.put(tmp_path / f"set/labels/{number:012}.txt", line.encode())
    records = coco_sets.converted(tmp_path / "set", tmp_path / "out")
    box = [coco_sets.WIDTH / 4, coco_sets.HEIGHT / 4, coco_sets.WIDTH / 2, coco_sets.HEIGHT / 2]
    results = [{"image_id": id, "category_id": 0, "bbox": box, "score": 1} for id in (1, 2)]
    assert scored(run, records, coco_sets.put(tmp_path / "results.json", results))[0]["box_ap50"] == 1


def test_panoptic_files_of_segment_ids_need_their_json(run, streets, tmp_path):
    records = streets.parent / "panoptic"
    for sample in segrecord.open(records):
        ids = np.unique(sample.label_map, return_inverse=True)[1].reshape(sample.label_map.shape) + 1
        label_sets.write(tmp_path / "ids", {f"{sample.key}.png": ids.astype(np.uint8)})
    assert "Name the JSON file that describes the segments" in run("score", records, tmp_path / "ids").err
    assert run("score", records, tmp_path / "ids", "--as-numbered").status == 0


@pytest.mark.parametrize(("predicted", "status"), [(3, 0), (2, 1), (0, 1)])
def test_half_of_the_images_may_have_no_detection(run, pets, tmp_path, predicted, status):
    result = run("score", pets / "val", coco_sets.put(tmp_path / "results.json", perfect(predicted)))
    assert (result.status, "--allow-missing" in result.err) == (status, bool(status))


def test_a_file_name_goes_before_the_image_id(run, tmp_path):
    """Each image's dog lies elsewhere, and its id is the name of another image."""
    document = coco_sets.document(4)
    for each in document["annotations"][1::2]:
        each["segmentation"], each["bbox"] = [[0, 0, 9, 0, 9, 9, 0, 9]], [0, 0, 9, 9]
        each["segmentation"][0][::2] = [x + 10 * each["image_id"] - 10 for x in (0, 9, 9, 0)]
        each["bbox"][0] = 10 * each["image_id"] - 10
    for each in document["images"]:
        each["file_name"] = f"{5 - each['id']}.jpg"
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "set", document, 4), tmp_path / "out")
    for ending in ("jpg", "png"):
        results = [
            {**each, "score": 1, "image_id": (stem := 5 - each["image_id"]), "file_name": f"{stem}.{ending}"}
            for each in document["annotations"]
        ]
        ours, said = scored(run, records, coco_sets.put(tmp_path / "results.json", results))
        assert (ours["mask_ap"], said) == (pytest.approx(1), "")
    results[0]["file_name"] = "9.jpg"
    assert "the image '9.jpg'" in run("score", records, coco_sets.put(tmp_path / "results.json", results)).err


@pytest.mark.parametrize(
    ("ids", "message"),
    [((3, 4), "one too high"), ((1, 2), "one too low"), ((4, 1), "in another order"), ((2, 1), None)],
)
def test_misnumbered_objects_stop(run, tmp_path, ids, message):
    """The cats are of class 2, and the dogs of class 3. To get one of the two wrong proves nothing."""
    document = coco_sets.document()
    document["categories"] = [
        {"id": id, "name": name} for id, name in enumerate(["ant", "cat", "dog", "eel"], 1)
    ]
    results = [{**each, "category_id": ids[each["category_id"] - 1]} for each in perfect(3)]
    if message is None:
        results[1]["category_id"] = 3
    for each in document["annotations"]:
        each["category_id"] += 1
    records = coco_sets.converted(coco_sets.write_set(tmp_path / "set", document), tmp_path / "out")
    file = coco_sets.put(tmp_path / "results.json", results)
    result = run("score", records, file)
    if message:
        assert result.status == 1 and message in result.err and "--as-numbered" in result.err
    else:
        assert result.status == 0 and "warning" not in result.err
    theirs = official(tmp_path / "set/annotations/instances_train.json", file)
    assert some(scored(run, records, file, "--as-numbered")[0], theirs) == theirs


@pytest.mark.parametrize("task", ["records", "panoptic"])
@pytest.mark.parametrize(
    ("renumber", "message"),
    [
        (lambda labels, rng: np.minimum(labels + 1, 18), "one too high"),
        (lambda labels, rng: np.maximum(labels - 1, 0), "one too low"),
        (lambda labels, rng: np.where(rng.random(labels.shape) < 0.5, labels + 1, 3) % 19, "one too high"),
        (lambda labels, rng: labels * 7 % 19, "in another order"),
        (lambda labels, rng: np.where(rng.random(labels.shape) < 0.2, labels, 1), None),
        (lambda labels, rng: rng.integers(0, 19, labels.shape), None),
        (lambda labels, rng: np.ones_like(labels), None),
    ],
    ids=["high", "low", "high and poor", "order", "poor", "noise", "constant"],
)
def test_misnumbered_label_maps_stop_and_poor_ones_do_not(run, streets, tmp_path, task, renumber, message):
    records, divisor, rng = streets.parent / task, 1000 if task == "panoptic" else 1, np.random.default_rng(0)
    for sample in segrecord.open(records):
        labels, instances = np.divmod(
            np.where(sample.label_map // divisor == 255, 0, sample.label_map), divisor
        )
        values = renumber(labels, rng) * divisor + instances
        label_sets.write(tmp_path, {f"{sample.key}.png": values.astype(np.uint16)})
    result = run("score", records, tmp_path)
    assert result.status == bool(message) and (message or "") in result.err
    assert not message or run("score", records, tmp_path, "--as-numbered").status == 0


def test_label_maps_are_scored_under_the_configs_classes_and_missing_ones_are_missed(run, tmp_path):
    files = {"classes.txt": "sky\ncat\ndog"}
    for shade, key in enumerate("abcd"):
        files.update({f"images/{key}.png": shade, f"masks/{key}.png": label_sets.stripes(0, 0, 1, 2)})
    records = coco_sets.converted(label_sets.write(tmp_path / "set", files), tmp_path / "out")
    folder = label_sets.write(
        tmp_path / "merged", {f"{key}.png": label_sets.stripes(1, 1, 0, 0) for key in "abc"}
    )
    config = config_file(tmp_path, records=records, exclude=["c", "d"])
    arguments = folder, "--config", config, "--set", "classes={pet: [cat, dog], sky: sky}"
    assert scored(run, *arguments) == ({"miou": 1, "iou": {"pet": 1, "sky": 1}, "images": 2}, "")
    refused = run("score", *arguments, "--set", "exclude=null")
    assert refused.status == 1 and "1 of the 4 images" in refused.err and "--allow-missing" in refused.err
    assert scored(run, *arguments, "--set", "exclude=null", "--allow-missing")[0]["miou"] == 3 / 4
