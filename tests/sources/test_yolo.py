"""YOLO segmentation: its layouts, its lines, and Ultralytics' way of filling them."""

import json
import re
import shutil

import numpy as np
import pytest

import segrecord
from segrecord.core.errors import Stop
from tests.coco_sets import HEIGHT, WIDTH, coco_masks, converted, kinds, problems
from tests.sources import label_sets
from tests.sources.instance_sets import PHOTO, block, expected, objects, tool_function, write, yolo_line

NAMES = "names: [cat, dog]\n"
CAT, DOG = (2, 3, 12, 9), (20, 10, 32, 22)
LINES = {"train": yolo_line(0, *CAT), "val": yolo_line(1, *DOG)}
INSIDE, AROUND = ("images/{}/a.jpg", "labels/{}/a.txt"), ("{}/images/a.jpg", "{}/labels/a.txt")
FOLDERS = "train: images/train\nval: images/val\n"
LISTS = {"train.txt": "./images/train/a.jpg\r\n\r\n", "val.txt": "\ufeffD:\\old\\images\\val\\a.jpg"}
# The other files, and where each split's image and label file lie.
LAYOUTS = {
    "stale path": ({"pets.yml": f"path: ../datasets/pets\n{FOLDERS}test:\n{NAMES}"}, INSIDE),
    "absolute entries": (
        {"d.yaml": f"train: /content/train/images\nval: C:\\x\\val\\images\n{NAMES}"},
        AROUND,
    ),
    "roboflow": ({"data.yaml": f"train: ../train/images\nval: ../val/images\nnc: 2\n{NAMES}"}, AROUND),
    "split folders named": ({"data.yaml": f"train: train\nval: [val]\n{NAMES}"}, AROUND),
    "names by number": ({"d.yaml": f"{FOLDERS}names:\n  1: dog\n  0: cat\n", "args.yaml": "task: x"}, INSIDE),
    "utf-16": ({"d.yaml": (NAMES + FOLDERS).encode("utf-16")}, INSIDE),
    "lists": ({"d.yaml": f"train: train.txt\nval: val.txt\n{NAMES}", **LISTS}, INSIDE),
    "lists and no yaml": ({"classes.txt": "cat\ndog\n", **LISTS}, INSIDE),
    "nothing named is there": ({"d.yaml": f"train: gone/pictures\n{NAMES}"}, INSIDE),
    "no yaml": ({"classes.txt": "cat\ndog\n"}, AROUND),
    "longer names": ({"classes.txt": "cat\ndog\n"}, ("images/pets_{}/a.jpg", "labels/pets_{}/a.txt")),
    "folders of any name": (
        {"d.yaml": f"train: [batch train 1/images]\nval: batch val 1/images\n{NAMES}"},
        ("batch {} 1/images/a.jpg", "batch {} 1/labels/a.txt"),
    ),
    "mindyolo": (
        {"d.yaml": f"data:\n  train_set: ./pets/train.txt\n  val_set: ./pets/val.txt\n  {NAMES}", **LISTS},
        INSIDE,
    ),
    "a missing test": ({"d.yaml": f"{FOLDERS}test: images/test\n{NAMES}"}, INSIDE),
    "other numbers": (
        {"d.yaml": FOLDERS + NAMES, "runs/predict/labels/a.txt": LINES["val"], "camera/k.txt": "1 0 0 0 1"},
        INSIDE,
    ),
    "darknet": ({"obj.names": "cat\ndog\n"}, ("obj_{}_data/a.jpg", "obj_{}_data/a.txt")),
    "yaml one folder up": (
        {"d.yaml": f"path: set\n{FOLDERS}{NAMES}"},
        ("set/images/{}/a.jpg", "set/labels/{}/a.txt"),
    ),
}


def lay_out(root, others, places):
    for split, line in LINES.items():
        write(root, {places[0].format(split): PHOTO + split.encode(), places[1].format(split): line})
    return write(root, others)


def assert_both_splits(out):
    assert segrecord.open(out / "val").classes == ["background", "cat", "dog"]
    assert objects(out / "train") == expected(("cat", block(*CAT)))
    assert objects(out / "val") == expected(("dog", block(*DOG)))
    assert segrecord.open(out / "train").column("key") == segrecord.open(out / "val").column("key") == ["a"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_need_no_flags(tmp_path, caplog, name):
    lay_out(tmp_path / "source/unzipped", *LAYOUTS[name])
    assert kinds(converted(tmp_path / "source", tmp_path / "out")) == []
    assert_both_splits(tmp_path / "out")
    assert not caplog.text


def test_the_yaml_file_as_the_source_chooses_among_several(tmp_path):
    others = {"a.yaml": FOLDERS + NAMES, "b.yaml": f"{FOLDERS}names: [dog, cat]"}
    source = lay_out(tmp_path / "source", others, INSIDE)
    with pytest.raises(segrecord.Error, match=r"a.yaml and .*b.yaml describe the dataset differently"):
        converted(source, tmp_path / "out")
    converted(source / "a.yaml", tmp_path / "out")
    assert_both_splits(tmp_path / "out")


@pytest.mark.parametrize("others", [{"d.yaml": FOLDERS + NAMES}, {"classes.txt": "cat\ndog"}])
def test_images_elsewhere(tmp_path, others):
    source = lay_out(tmp_path / "source", others, ("../photos/{}/a.jpg", INSIDE[1]))
    converted(source, tmp_path / "out", images=tmp_path / "photos")
    assert_both_splits(tmp_path / "out")


@pytest.fixture
def convert(tmp_path):
    def convert(lines, more=(), **options):
        files = {"images/a.jpg": PHOTO, "labels/a.txt": lines, "d.yaml": f"train: images\n{NAMES}"}
        return converted(write(tmp_path / "source", {**files, **dict(more)}), tmp_path / "out", **options)

    return convert


def test_polygons_fill_as_in_ultralytics(convert):
    polygon2mask = tool_function("ultralytics", "data/utils.py", "polygon2mask")
    generator = np.random.default_rng(0)
    lines = [[f"{each:.6f}" for each in generator.uniform(-0.01, 1.01, 2 * n)] for n in [3, 4, 5, 9] * 25]
    sample = segrecord.open(convert("".join(f"1 {' '.join(line)}\n" for line in lines)))[0]
    points = [np.array(line, np.float32).reshape(-1, 2) * np.float32([WIDTH, HEIGHT]) for line in lines]
    assert np.array_equal(sample.masks, [polygon2mask((HEIGHT, WIDTH), [each.ravel()]) for each in points])


def test_absent_and_empty_label_files_mean_no_objects(convert):
    split = convert(LINES["val"], {"images/b.png": PHOTO, "images/c.jpg": PHOTO, "labels/c.txt": "\n"})
    records = segrecord.open(split)
    assert [(each.key, each.labels.tolist()) for each in records] == [("a", [2]), ("b", []), ("c", [])]
    assert records.record(1).labelled and problems(split) == []


def test_box_lines_and_repeated_lines_are_repairs(convert):
    lines = f"0 0.125 0.2 0.25 0.2\r\n\t{LINES['val']}{LINES['val']}"
    split = convert(lines, {"labels/classes.txt": "cat\ndog"})
    assert objects(split) == expected(("cat", block(0, 3, 10, 9)), ("dog", block(*DOG)))
    assert sorted(kinds(split)) == ["box-as-mask", "repeated-object"]


def test_a_bad_label_file_beside_its_image_is_not_taken_for_an_absent_one(convert):
    with pytest.raises(segrecord.Error, match=r"b.txt: image b, line 1: it is not a class"):
        convert(LINES["val"], {"images/b.jpg": PHOTO, "images/b.txt": "0,0.5,0.5,0.2,0.2"})


def test_a_label_file_with_no_image_is_an_error(convert):
    with pytest.raises(segrecord.Error, match=r"gone.txt: label gone: no image has this name"):
        convert(LINES["val"], {"labels/gone.txt": LINES["train"]})
    split = convert(LINES["val"], on_error="skip")
    assert objects(split) == expected(("dog", block(*DOG))) and kinds(split) == ["missing-file"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("0 0.5 0.5 0.5 0.5 0.913 1", "a confidence and a track id"),
        ("0 0.5 0.5 0.5 0.5 0.913 1\n1 0.2 0.3 0.1 0.1 0.7 2", "a confidence and a track id"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5 0.88 1", "a confidence and a track id"),
        ("0 0.5 0.5 0.2 0.3 0.45 0.4 2 0.55 0.6 2", "poses"),
        ("0 0.5 0.5 0.6 0.6 0.3 0.4 1 0 0 0", "poses"),
        ("0 0.5 0.5 0.6 0.6 0.3 0.4 0.7 0.3 0.5 0.7", "poses"),
        ("0 0.7 0.7 0.2 0.2 0.65 0.65 0.93 0.68 0.66 0.81", "poses"),
    ],
)
def test_tracks_and_poses_are_never_polygons(convert, lines, cause):
    with pytest.raises(segrecord.Error, match=rf"labels: its lines .*{cause}"):
        convert(lines, on_error="skip")


@pytest.mark.parametrize(
    "line",
    [
        "0 0.5 0.5 0.1 1 0.9 1",  # a road
        "0 0.5 0.5 0.6 0.5 0.9 1.0",
        "0 0.45 0.45 0.55 0.45 0.55 0.55 0.45 0.55",
        "0 0.5 0.4 0.55 0.45 0.55 0.55 0.5 0.6 0.45 0.55 0.45 0.45",
    ],
)
def test_polygons_that_resemble_them_convert(convert, line):
    assert segrecord.open(convert(line))[0].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("val", "train"),
    [
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5 0.88 1", LINES["train"]),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5 0.88 1", "0 0.5 0.5 0.2 1"),
        ("0 0.7 0.7 0.2 0.2 0.65 0.65 0.75 0.62", "0 0.5 0.5 0.2 0.2"),
        (
            "0 0.7 0.7 0.2 0.2 0.65 0.65 0.75 0.62",
            "0 0.45 0.45 0.55 0.45 0.55 0.55 0.45 0.55\n0 0.4 0.4 0.55 0.4 0.55 0.55 0.4 0.55",
        ),
    ],
)
def test_a_split_of_one_look_alike_is_judged_with_the_rest(convert, val, train):
    with pytest.raises(segrecord.Error, match="its lines"):
        convert(val)
    more = {"d.yaml": f"train: images\nval: val/images\n{NAMES}", "val/images/b.jpg": PHOTO}
    split = convert(train, {**more, "val/labels/b.txt": val})
    assert segrecord.open(split.with_name("val"))[0].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (yolo_line(2, *CAT), "its class 2 is not among the 2 named ones, 0 to 1"),
        (yolo_line(0.5, *CAT), "its class, 0.5, is not a whole number"),
        (yolo_line("cat", *CAT), "not a class and coordinates"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.93", "odd count of coordinates, 7. Remove any confidence"),
        ("0 2 3 12 3 12 9", "the coordinate 2, which is not a fraction"),
        ("0 0.1 nan 0.5 0.1 0.5 0.5", "the coordinate nan"),
    ],
)
def test_a_bad_line_is_named(convert, line, cause):
    with pytest.raises(segrecord.Error, match=rf"labels/a.txt: image a, line 2: .*{cause}"):
        convert(LINES["val"] + line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{NAMES}nc: 3", "has 2 names, but nc is 3"),
        (f"{NAMES}kpt_shape: [17, 3]", "a YOLO pose dataset"),
        ("names:\n  0: cat\n  0: dog", "line 3: found duplicate key"),
        ("names: [cat, dog\ntrain: x", "line 2"),
        (NAMES + "# padding\n" * 30_000, "past the limit of 262,144 bytes"),
        (f"{NAMES}a: &a [1]\nb: [{'*a, ' * 9}]", "past the limit of 8 aliases"),
        (f"{NAMES}a: [{'1,' * 20_000}]", "past the limit of 20,000 values"),
        (f"{NAMES}a: {'[' * 1000}", "past the limit of 500 brackets"),
        (f"{NAMES}a:\n{'- ' * 5000}", "nesting is past the limit"),
        ("names: cat", "names is not a list"),
        (f"{NAMES}\n[[a]]: 1", "one of its keys is a list"),
        ("names: {[a]: cat}", "names is not a list of names"),
        ('names: ["\\U00110000"]', "Correct the YAML"),
        (f"%YAML 1.9\n---\n{NAMES}", "Correct the YAML"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_yaml_file_says_why(convert, text, cause):
    with pytest.raises(segrecord.Error, match=rf"d.yaml.*{cause}"):
        convert(LINES["val"], {"d.yaml": text})


def test_names_stay_text_and_may_have_gaps(convert):
    split = convert(yolo_line(5, *CAT), {"d.yaml": "names: {0: no, 2: 007, 5: 1.10}"})
    assert segrecord.open(split).classes == ["background", "no", "007", "1.10"]
    assert objects(split) == expected(("1.10", block(*CAT)))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1: dog\n0: cat", ["cat", "dog"]),
        ("7\n3", ["7", "3"]),
    ],
)
def test_a_list_of_names(convert, text, names):
    split = convert(LINES["val"], {"d.yaml": "", "classes.txt": text})
    assert segrecord.open(split).classes == ["background", *names]
    assert objects(split) == expected((names[1], block(*DOG)))


def test_classes_with_no_names_are_numbered_or_named_by_the_option(tmp_path):
    source = lay_out(tmp_path / "source", {}, INSIDE)
    assert segrecord.open(converted(source, tmp_path / "a")).classes == ["background", "class_0", "class_1"]
    assert "--classes names them" in "".join(segrecord.open(tmp_path / "a/train").manifest.description)
    converted(source, tmp_path / "b", classes=["cat", "dog"])
    assert_both_splits(tmp_path / "b")


def offered(source, tmp_path, **options):
    with pytest.raises(Stop) as stop:
        label_sets.convert(source, tmp_path, **options)
    return list(stop.value.readings)


def test_labels_that_no_split_uses_are_a_stop(tmp_path):
    source = lay_out(tmp_path, {"d.yaml": f"train: images/train\n{NAMES}"}, INSIDE)
    assert offered(source, tmp_path) == ["--skip-unread"]
    assert class_names(source, tmp_path, skip_unread=True) == {"train": ["cat"]}


def test_a_listed_folder_that_is_missing_fails_its_split(tmp_path):
    source = lay_out(tmp_path, {"d.yaml": FOLDERS + NAMES}, INSIDE)
    shutil.rmtree(source / "images/val")
    assert re.search(r"d.yaml: val: .*images/val is missing", label_sets.refusal(source, tmp_path))
    assert class_names(source, tmp_path, splits=["train"]) == {"train": ["cat"]}


def test_a_split_with_no_label_files(tmp_path):
    files = {"d.yaml": f"{FOLDERS}test: images/test\n{NAMES}", "images/test/t.jpg": PHOTO}
    source = lay_out(tmp_path, files, INSIDE)
    assert not label_sets.convert(source, tmp_path)["test"].record(0).labelled
    (source / "labels/val/a.txt").rename(source / "labels/val/a_seg.txt")
    assert "a_seg.txt belongs to no image" in label_sets.refusal(source, tmp_path, splits=["val"])
    (source / "labels/val/a_seg.txt").unlink()
    assert offered(source, tmp_path) == ["--no-mask empty", "--no-mask unlabelled"]
    for no_mask in ("empty", "unlabelled"):
        records = label_sets.convert(source, tmp_path, no_mask=no_mask)
        assert records["train"][0].labels.tolist() == [1]
        assert records["val"].record(0).labelled == (no_mask == "empty")


def test_one_splits_folder_takes_the_names_of_the_file_above_it(tmp_path):
    source = lay_out(tmp_path / "set", *LAYOUTS["roboflow"])
    assert class_names(source / "val", tmp_path) == {"val": ["dog"]}


@pytest.mark.parametrize("file", ["d.yaml", "classes.txt"])
def test_names_in_gbk(tmp_path, file):
    text = "names: [猫, 狗]" if file == "d.yaml" else "猫\r\n狗"
    source = lay_out(tmp_path, {file: text.encode("gbk")}, INSIDE)
    assert offered(source, tmp_path) == ["--encoding gbk"]
    assert class_names(source, tmp_path, encoding="gbk") == {"train": ["猫"], "val": ["狗"]}


def test_real_labels_match_their_coco_copy(shared, tmp_path):
    records = segrecord.open(converted(shared / "data/formats/yolo", tmp_path))
    coco = json.loads((shared / "data/formats/yolo/COCO/instances.json").read_text())
    for sample in records:
        own = [each for each in coco["annotations"] if each["image_id"] == int(sample.key)]
        assert sorted(sample.labels - 1) == sorted(each["category_id"] for each in own)
        for each in own:
            ours = sample.masks[sample.labels.tolist().index(each["category_id"] + 1)]
            theirs = coco_masks(each["segmentation"], *ours.shape)
            assert (ours & theirs).sum() / (ours | theirs).sum() > 0.93  # Ours has its outline too.


def class_names(source, tmp_path, **options):
    """Each split's objects, by the names of their classes."""
    return {
        split: [records.classes[label] for sample in records for label in sample.labels]
        for split, records in label_sets.convert(source, tmp_path, **options).items()
    }


@pytest.mark.parametrize("place", ["{}/labels/classes.txt", "{}/classes.txt"])
def test_each_split_may_have_its_own_list_of_names(tmp_path, place):
    lists = {place.format("train"): "cat\ndog", place.format("val"): "dog\nbird\ncat"}
    assert class_names(lay_out(tmp_path, lists, AROUND), tmp_path) == {"train": ["cat"], "val": ["bird"]}


def test_the_lists_of_one_split_must_agree(tmp_path):
    files = {"labels/x/classes.txt": "cat\ndog", "labels/y/classes.txt": "dog\ncat"}
    for batch in "xy":
        files |= {f"images/{batch}/a.jpg": PHOTO, f"labels/{batch}/a.txt": LINES["train"]}
    assert "calls the class 0 'dog'" in label_sets.refusal(write(tmp_path, files), tmp_path)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("label\nbottle", ["label", "bottle"]),
        ("cola 330\nwater 500", ["cola 330", "water 500"]),
    ],
)
def test_the_labels_show_whether_the_lines_are_plain_names(tmp_path, text, names):
    source = lay_out(tmp_path, {"classes.txt": text}, INSIDE)
    assert class_names(source, tmp_path) == {"train": names[:1], "val": names[1:]}


def test_a_first_line_that_may_be_a_heading_is_a_stop(tmp_path):
    source = lay_out(tmp_path, {"classes.txt": "name\ncat\ndog"}, INSIDE)
    assert offered(source, tmp_path) == ["--table-heading yes", "--table-heading no"]
    assert class_names(source, tmp_path, table_heading="yes") == {"train": ["cat"], "val": ["dog"]}
    assert class_names(source, tmp_path, table_heading="no") == {"train": ["name"], "val": ["cat"]}


@pytest.mark.parametrize("name", ["A.txt", "a.jpg.txt"])
def test_other_names_of_a_label_file(tmp_path, name):
    source = lay_out(tmp_path, {"classes.txt": "cat\ndog"}, (INSIDE[0], "labels/{}/" + name))
    assert class_names(source, tmp_path) == {"train": ["cat"], "val": ["dog"]}


def test_a_listed_image_that_is_missing_does_not_borrow_from_another_split(tmp_path):
    source = lay_out(tmp_path / "source", *LAYOUTS["lists"])
    (source / "images/val/a.jpg").unlink()
    with pytest.raises(segrecord.Error, match=r"val.txt: .*is missing, and its namesake .*train/a.jpg"):
        converted(source, tmp_path / "out", splits=["val"])


def test_names_that_start_with_the_background_do_not_shift_the_classes(tmp_path):
    source, names = lay_out(tmp_path / "source", {}, INSIDE), ["background", "cat", "dog"]
    with pytest.raises(segrecord.Error, match="objects of the class 0, which --classes calls 'background'"):
        converted(source, tmp_path / "out", classes=names)
    write(source, {"labels/train/a.txt": yolo_line(1, *CAT), "labels/val/a.txt": yolo_line(2, *DOG)})
    converted(source, tmp_path / "out", classes=names)
    assert_both_splits(tmp_path / "out")


def test_a_yaml_file_above_that_names_another_folder_is_a_stop(tmp_path):
    other = write(tmp_path, {"other.yaml": f"path: other\n{FOLDERS}{NAMES}"}) / "other.yaml"
    source = lay_out(tmp_path / "source", {}, INSIDE)
    assert offered(source, tmp_path) == [f"--class-table {other}", "--class-table none"]
    assert class_names(source, tmp_path, class_table=str(other)) == {"train": ["cat"], "val": ["dog"]}
    assert class_names(source, tmp_path, class_table="none") == {"train": ["class_0"], "val": ["class_1"]}
