"""`segrecord score` on label maps, held to cityscapesscripts and to an evaluator of DAVIS's J&F."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

import segrecord
from tests import coco_sets
from tests.conftest import unavailable
from tests.evaluation.runs import scored, some
from tests.sources import label_sets


def truth_as_files(records, folder, name="{}.png"):
    files = {name.format(each.key): each.label_map.astype(np.uint8) for each in segrecord.open(records)}
    return label_sets.write(folder, files)


def test_iou_equals_cityscapesscripts_and_predicted_ignore_is_a_miss(run, streets, tmp_path):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as theirs
    from cityscapesscripts.helpers.labels import trainId2label

    label_ids = np.array([trainId2label[label].id if label < 19 else 0 for label in range(256)], np.uint8)
    for sample in segrecord.open(streets.parent / "records"):
        guess = np.roll(sample.label_map, (3, 4), (0, 1)).astype(np.uint8)
        guess[:10] = 255
        files = {f"ours/{sample.key}_leftImg8bit.png": label_sets.palette(guess)}
        label_sets.write(tmp_path, {**files, f"theirs/{sample.key}.png": label_ids[guess]})
    theirs.args.quiet, theirs.args.evalInstLevelScore = True, False
    theirs.args.exportFile = str(tmp_path / "theirs.json")
    truths = sorted(streets.rglob("*_labelIds.png"))
    guesses = [str(tmp_path / "theirs" / path.name.replace("_gtFine_labelIds", "")) for path in truths]
    expected = theirs.evaluateImgLists(guesses, list(map(str, truths)), theirs.args)["averageScoreClasses"]
    ours, said = scored(run, streets.parent / "records", tmp_path / "ours")
    assert "predicted as 255" in said
    assert 0.2 < expected < 0.9 and ours["miou"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no prediction for '{}', and has one for 4 of the 5 images"),
        (np.zeros((48, 96), np.uint8), "is 96x48, but the image '{}' is 192x96"),
        (np.full((96, 192), 33, np.uint8), "{}.png holds the value 33"),
        (coco_sets.pixels(0, 96, 192), "{}.png holds colors"),
        (coco_sets.encoded(np.zeros((96, 192), np.uint8)), "{}.png is really a JPEG"),
        (b"", "{0}.png: image {0}: its label file cannot be read: the file is empty"),
    ],
    ids=["missing", "size", "value", "colors", "jpeg", "empty"],
)
def test_a_bad_label_file_is_named(run, streets, tmp_path, content, message):
    file = max(truth_as_files(streets.parent / "records", tmp_path).iterdir())
    file.unlink()
    label_sets.write(tmp_path, {} if content is None else {file.name: content})
    result = run("score", streets.parent / "records", tmp_path)
    assert result.status == 1 and message.format(file.stem) in result.err


def test_files_of_no_image_are_pointed_out_and_two_for_one_are_refused(run, streets, tmp_path):
    records = streets.parent / "records"
    label_sets.write(truth_as_files(records, tmp_path), {"other.png": 0})
    ours, said = scored(run, records, tmp_path)
    assert ours["miou"] == 1 and "other.png, belong to no image" in said
    assert "are both predictions" in run("score", records, truth_as_files(records, tmp_path, "b/{}.png")).err


def test_labels_that_stop_short_of_the_records_classes_are_pointed_out(run, tmp_path):
    files = {"images/a.png": 0, "masks/a.png": label_sets.stripes(0, 1, 2), "classes.txt": "sky\ncat\ndog"}
    records = coco_sets.converted(label_sets.write(tmp_path / "set", files), tmp_path / "out")
    assert "warning" not in scored(run, records, tmp_path / "set/masks")[1]
    merged = label_sets.write(tmp_path / "merged", {"a.png": label_sets.stripes(0, 1, 1)})
    assert "has no prediction of 'dog'" in scored(run, records, merged)[1]


@pytest.mark.parametrize(
    ("stems", "names", "warns"),
    [("123", "{key}.png", True), ("123", "{stem}.jpg.png", False), ("234", "{stem}.png", False)],
)
def test_numbers_that_are_both_keys_and_file_names(run, tmp_path, stems, names, warns):
    """The image with the id 1 is the last file. No two images have the same labels."""
    document = coco_sets.document()
    del document["annotations"][1:3]
    source = coco_sets.write_set(tmp_path / "set", None, 4)
    (source / f"train/{({*'1234'} - {*stems}).pop()}.jpg").unlink()
    for image, stem in zip(document["images"], stems[::-1]):
        image["file_name"] = f"{stem}.jpg"
    coco_sets.put(source / "annotations/instances_train.json", document)
    records = coco_sets.converted(source, tmp_path / "out", task="semantic")
    files = {
        names.format(key=each.key, stem=stems[-int(each.key)]): each.label_map.astype(np.uint8)
        for each in segrecord.open(records)
    }
    ours, said = scored(run, records, label_sets.write(tmp_path / "predicted", files))
    assert ours["miou"] == 1 and ("taken to be named by key" in said) == warns


def sloppy_panoptic(truth, folder):
    """Results with moved outlines, a hole, wrong classes, and crowds taken for things."""
    rng, annotations = np.random.default_rng(0), json.loads(truth.read_bytes())["annotations"]
    for each in annotations:
        colors = np.roll(label_sets.pixels(truth.with_suffix("") / each["file_name"]), (2, 3), (0, 1))
        colors[20:40, :60] = 0
        label_sets.write(folder, {each["file_name"]: colors})
        ids, segments = colors.astype(int) @ [1, 256, 65536], each["segments_info"]
        categories = [segment["category_id"] for segment in segments]
        each["segments_info"] = [
            {"id": segment["id"], "category_id": int(rng.choice(categories)) if rng.random() < 0.3 else own}
            for segment, own in zip(segments, categories)
            if segment["id"] in ids
        ]
    return coco_sets.put(folder.with_suffix(".json"), {"annotations": annotations})


def official_pq(truth, results):
    from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as theirs

    documents = [json.loads(path.read_bytes()) for path in (truth, results)]
    categories = {each["id"]: each for each in documents[0]["categories"]}
    pairs = list(zip(*(each["annotations"] for each in documents)))
    counts = theirs.pq_compute_single_core(
        0, pairs, truth.with_suffix(""), results.with_suffix(""), categories
    )
    scores = theirs.average_pq(counts, categories)
    whole = {key: scores["All"][key] for key in ("pq", "sq", "rq")}
    return {**whole, "pq_things": scores["Things"]["pq"], "pq_stuff": scores["Stuff"]["pq"]}


def test_pq_on_real_coco_equals_the_official_evaluator(run, shared, tmp_path):
    truth = shared / "data/coco-panoptic/sample_data/panoptic_examples.json"
    results = sloppy_panoptic(truth, tmp_path / "predicted")
    segrecord.convert(truth, tmp_path / "crowds", workers=1, panoptic_crowd="zero")
    expected = official_pq(truth, results)
    assert 0.2 < expected["pq"] < 0.9
    for path in (results, tmp_path / "predicted"):
        ours, said = scored(run, tmp_path / "crowds", path)
        assert some(ours, expected) == pytest.approx(expected, abs=1e-12) and "warning" not in said


def test_pq_on_cityscapes_equals_the_official_evaluator(run, streets, tmp_path):
    from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic

    convert2panoptic(str(streets / "gtFine"), str(tmp_path), setNames=["val"])
    truth = tmp_path / "cityscapes_panoptic_val.json"
    results = sloppy_panoptic(truth, tmp_path / "predicted")
    expected = official_pq(truth, results)
    ours, _ = scored(run, streets.parent / "panoptic", results)
    assert 0.1 < expected["pq"] < 0.9 and some(ours, expected) == pytest.approx(expected, abs=1e-12)


def test_panoptic_results_must_be_whole(run, shared, tmp_path):
    truth = shared / "data/coco-panoptic/sample_data/panoptic_examples.json"
    results = sloppy_panoptic(truth, tmp_path / "predicted")
    segrecord.convert(truth, tmp_path / "records", workers=1)
    assert "panoptic_crowd" in scored(run, tmp_path / "records", results)[1]
    first, second = json.loads(results.read_bytes())["annotations"]
    for annotations, message in [
        ([first], "has no prediction for"),
        ([first, second, first], "has two predictions"),
        ([first, {**second, "segments_info": second["segments_info"][1:]}], "is in only one of"),
    ]:
        result = run("score", tmp_path / "records", coco_sets.put(results, {"annotations": annotations}))
        assert result.status == 1 and message in result.err


def test_panoptic_label_maps_are_read_as_numbers_or_as_colors(run, streets, tmp_path):
    for sample in segrecord.open(streets.parent / "panoptic"):
        values = np.where(sample.label_map == 255_000, 0, sample.label_map)
        colors = np.dstack([sample.label_map >> shift & 255 for shift in (0, 8, 16)]).astype(np.uint8)
        files = {f"numbers/{sample.key}.png": values.astype(np.uint16), f"colors/{sample.key}.png": colors}
        label_sets.write(tmp_path, files)
    for name in ("numbers", "colors"):
        assert scored(run, streets.parent / "panoptic", tmp_path / name)[0]["pq"] == 1


def write_video(root, name, frames):
    for number, labels in enumerate(frames):
        image = Image.new("L", labels.shape[::-1])
        files = {f"JPEGImages/480p/{name}/{number:05d}.jpg": image}
        label_sets.write(
            root, {**files, f"Annotations/480p/{name}/{number:05d}.png": label_sets.palette(labels)}
        )


def test_j_and_f_equal_an_evaluator_of_davis(run, shared, tmp_path):
    try:
        from vos_benchmark.benchmark import VideoEvaluator
    except ImportError:
        unavailable("the package vos-benchmark")
    rng, real = np.random.default_rng(0), shared / "data/davis2017/Annotations/480p"
    for name, length in (("bear", 4), ("tennis", 6)):
        pair = [label_sets.pixels(file) for file in sorted((real / name).iterdir())]
        frames = [np.roll(pair[number % 2], 150 * number, 1) for number in range(length)]
        frames[2][frames[2] == 2] = 0  # An object that is hidden for a frame.
        write_video(tmp_path / "set", name, frames)
        for number, labels in list(enumerate(frames))[1:-1]:
            guess = np.roll(np.where(labels == 255, 1, labels), rng.integers(-12, 12, 2), (0, 1))
            guess = cv2.erode(guess, np.ones((number, 2 * number))) * (number != 3)
            label_sets.write(tmp_path / "predicted", {f"{name}/{number:05d}.png": guess})
    segrecord.convert(tmp_path / "set", tmp_path / "records", workers=1)
    theirs = VideoEvaluator(tmp_path / "set/Annotations/480p", tmp_path / "predicted")
    videos = [theirs(name)[1:] for name in ("bear", "tennis")]
    # That package takes void for one more object. DAVIS's own evaluator takes it for background.
    j, f = (np.mean([video[n][id] for video in videos for id in video[n] if id != 255]) / 100 for n in (0, 1))
    ours, said = scored(run, tmp_path / "records", tmp_path / "predicted")
    assert 0.2 < j < 0.9 and 0.2 < f < 0.9 and "warning" not in said
    assert ours == pytest.approx({"j_and_f": (j + f) / 2, "j": j, "f": f, "images": 10}, abs=1e-12)


def test_white_is_the_object_where_the_records_have_only_one(run, shared, tmp_path):
    masks = shared / "data/davis2016/Annotations/480p"
    segrecord.convert(shared / "data/davis2016", tmp_path / "videos", workers=1)
    assert scored(run, tmp_path / "videos", masks)[0]["j_and_f"] == 1
    source = label_sets.write(
        tmp_path / "set", {"images/a.png": 0, "masks/a.png": label_sets.stripes(0, 255)}
    )
    segrecord.convert(source, tmp_path / "records", workers=1)
    assert scored(run, tmp_path / "records", source / "masks")[0]["miou"] == 1


def test_late_objects_short_videos_and_unknown_ids(run, tmp_path):
    one, two = label_sets.stripes(0, 0, 1, 1), label_sets.stripes(2, 2, 1, 1)
    write_video(tmp_path / "set", "long", [one, one, two, two, two])
    write_video(tmp_path / "set", "short", [one, one])
    guesses = {
        "long/00001.png": one,
        "long/00002.png": one,
        "long/00003.png": label_sets.stripes(2, 7, 1, 1, 2, 255, 1, 1),
    }
    segrecord.convert(tmp_path / "set", tmp_path / "records", workers=1)
    ours, said = scored(run, tmp_path / "records", label_sets.write(tmp_path / "predicted", guesses))
    assert ours["j"] == (1 + 0.5) / 2
    assert "such as 'short', are not scored" in said and "2 predicted ids, such as 7 in 'long'" in said
    (tmp_path / "predicted/long/00002.png").unlink()
    assert "no prediction for 'long/00002'" in run("score", tmp_path / "records", tmp_path / "predicted").err
