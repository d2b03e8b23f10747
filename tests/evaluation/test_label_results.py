"""`segrecord score` on label maps, held to cityscapesscripts and to an evaluator of DAVIS's J&F."""

import cv2
import numpy as np
import pytest

import segrecord
from tests import coco_sets
from tests.conftest import unavailable
from tests.evaluation.runs import scored, write_video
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
    assert said == ""
    assert 0.2 < expected < 0.9 and ours["miou"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "such as '{}'. To score a holdout"),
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


@pytest.mark.parametrize(
    ("stems", "names", "named_by"),
    [
        ("123", "{key}.png", "key"),
        ("123", "{stem}.png", "file"),
        ("123", "{stem}.jpg.png", None),
        ("234", "{stem}.png", None),
    ],
)
def test_numbers_that_are_both_keys_and_file_names(run, tmp_path, stems, names, named_by):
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
    arguments = [records, label_sets.write(tmp_path / "predicted", files)]
    if named_by:
        assert "--named-by key, or --named-by file" in run("score", *arguments).err
        arguments += ["--named-by", named_by]
    ours, said = scored(run, *arguments)
    assert (ours["miou"], said) == (1, "")


def test_a_panoptic_result_goes_by_the_name_of_its_file(run, streets, tmp_path):
    records, annotations = segrecord.open(streets.parent / "panoptic"), []
    ids = records.labels.source_ids
    for row, sample in enumerate(records):
        values = np.where(sample.label_map == 255_000, 0, sample.label_map + 1)
        segments = [
            {"id": id, "category_id": ids[(id - 1) // 1000]} for id in {*values.ravel().tolist()} - {0}
        ]
        name = f"{sample.key}_leftImg8bit.png"
        label_sets.write(tmp_path / "predicted", {name: values.astype(np.uint16)})
        annotations.append({"image_id": records[row - 1].key, "file_name": name, "segments_info": segments})
    file = coco_sets.put(tmp_path / "predicted.json", {"annotations": annotations})
    assert scored(run, streets.parent / "panoptic", file)[0]["pq"] == 1


def test_panoptic_label_maps_are_read_as_numbers_or_as_colors(run, streets, tmp_path):
    for sample in segrecord.open(streets.parent / "panoptic"):
        values = np.where(sample.label_map == 255_000, 0, sample.label_map)
        colors = np.dstack([sample.label_map >> shift & 255 for shift in (0, 8, 16)]).astype(np.uint8)
        files = {f"numbers/{sample.key}.png": values.astype(np.uint16), f"colors/{sample.key}.png": colors}
        label_sets.write(tmp_path, files)
    for name in ("numbers", "colors"):
        assert scored(run, streets.parent / "panoptic", tmp_path / name)[0]["pq"] == 1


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


def test_white_is_ignore_only_where_some_file_has_the_objects_own_value(run, tmp_path):
    files = {"classes.txt": "background\ncrack", "images/a.png": 0, "images/b.png": 1}
    files.update({"masks/a.png": label_sets.stripes(0, 1, 1, 255), "masks/b.png": label_sets.stripes(0, 1)})
    records = coco_sets.converted(label_sets.write(tmp_path / "set", files), tmp_path / "out")
    guesses = {"a.png": label_sets.stripes(0, 255, 255, 0), "b.png": label_sets.stripes(0, 255)}
    assert scored(run, records, label_sets.write(tmp_path / "predicted", guesses))[0]["miou"] == 1
    label_sets.write(tmp_path / "predicted", {"b.png": label_sets.stripes(0, 1)})
    assert scored(run, records, tmp_path / "predicted")[0]["iou"] == {"background": 1, "crack": 0.5}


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
    arguments = tmp_path / "records", label_sets.write(tmp_path / "predicted", guesses)
    refused = run("score", *arguments)
    assert refused.status == 1 and "the id 7 in the video 'long', whose objects are [1, 2]" in refused.err
    ours, said = scored(run, *arguments, "--as-numbered")
    assert ours["j"] == (1 + 0.5) / 2 and "such as 'short', are not scored" in said
    (tmp_path / "predicted/long/00002.png").unlink()
    assert "such as 'long/00002'" in run("score", *arguments).err


@pytest.mark.parametrize(
    ("start", "first", "later", "message"),
    [
        (1, (1, 2), (1, 2), "frames seem to be numbered from another start"),
        (0, (0, 1), (0, 1), "object 2 of the video 'bear' begins as 1"),
        (0, (2, 1), (2, 1), "objects seem to be numbered otherwise"),
        (0, (1, 2), (2, 1), None),
        (0, (1, 1), (1, 1), None),
    ],
)
def test_misnumbered_videos_stop_and_poor_tracking_does_not(run, tmp_path, start, first, later, message):
    write_video(tmp_path / "set", "bear", [label_sets.stripes(0, 1, 0, 2)] * 4)
    segrecord.convert(tmp_path / "set", tmp_path / "records", workers=1)
    frames = [label_sets.stripes(0, one, 0, two) for one, two in (first, later, later, later)]
    files = {f"bear/{number:05}.png": frame for number, frame in enumerate(frames, start)}
    arguments = "score", tmp_path / "records", label_sets.write(tmp_path / "predicted", files)
    result = run(*arguments)
    assert result.status == bool(message) and (message or "") in result.err
    assert run(*arguments, "--as-numbered").status == 0
