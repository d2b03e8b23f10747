"""labelme's and X-AnyLabeling's JSON files, held to labelme's own drawing code."""

import json

import numpy as np
import pytest

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, converted, encoded, kinds, pixels, problems
from tests.sources.instance_sets import (
    PHOTO,
    block,
    corners,
    expected,
    labelme_file,
    labelme_mask,
    labelme_shape,
    objects,
    readings,
    tool_function,
    write,
)

CAT = labelme_shape("cat", corners(2, 3, 11, 8))
OTHER = encoded(pixels(5))


@pytest.fixture
def convert(tmp_path):
    def convert(*shapes, more=(), **options):
        files = {"a.jpg": PHOTO, "a.json": labelme_file(shapes), **dict(more)}
        return converted(write(tmp_path / "source", files), tmp_path / "out", **options)

    return convert


def test_shapes_are_drawn_as_labelme_draws_them(convert):
    shape_to_mask = tool_function("labelme", "utils/shape.py", "shape_to_mask")
    generator = np.random.default_rng(0)
    shapes = []
    for kind, count in [
        ("polygon", 3),
        ("polygon", 7),
        ("circle", 2),
        ("rectangle", 2),
        ("line", 2),
        ("linestrip", 4),
    ] * 40:
        points = generator.uniform(-4, (WIDTH + 4, HEIGHT + 4), (count, 2)).round(generator.integers(3))
        shapes.append(
            labelme_shape("a", (np.sort(points, 0) if kind == "rectangle" else points).tolist(), kind)
        )
    masks = [shape_to_mask((HEIGHT, WIDTH), each["points"], each["shape_type"]) for each in shapes]
    assert np.array_equal(segrecord.open(convert(*shapes))[0].masks, [mask for mask in masks if mask.any()])


def test_real_files_give_labelmes_objects_and_label_maps(shared, tmp_path):
    shapes_to_label = tool_function("labelme", "utils/shape.py", "shapes_to_label")
    source = shared / "data/formats/labelme"
    maps = segrecord.open(converted(source, tmp_path / "maps", task="semantic"))
    instances = segrecord.open(converted(source, tmp_path / "objects"))
    assert (
        instances.classes == maps.classes == ["background", "bottle", "bus", "car", "chair", "person", "sofa"]
    )
    assert [len(sample.labels) for sample in instances] == [3, 6, 3]
    values = {"__ignore__": 255, **{name: value for value, name in enumerate(maps.classes)}}
    for sample in maps:
        shapes = json.loads((source / f"{sample.key}.json").read_text())["shapes"]
        assert np.array_equal(sample.label_map, shapes_to_label(sample.label_map.shape, shapes, values)[0])


def test_a_mask_that_was_dragged_lies_where_labelme_puts_it(convert):
    shapes_to_label = tool_function("labelme", "utils/shape.py", "shapes_to_label")
    shape = {**labelme_mask("a", block(5, 5, 15, 15)), "points": [[5.7, 6.9], [14.7, 15.9]]}
    theirs = shapes_to_label((HEIGHT, WIDTH), [{**shape, "mask": np.ones((10, 10), bool)}], {"a": 1})[0]
    assert np.array_equal(segrecord.open(convert(shape))[0].masks, [theirs])


def test_masks_and_other_tools_shapes(convert):
    ring = block(5, 5, 15, 15) & ~block(8, 8, 10, 12)
    split = convert(
        labelme_mask("a", ring),
        labelme_shape("b", [[11, 8], [2, 3]], "rectangle"),
        *(labelme_shape("b", corners(2, 3, 11, 8), kind) for kind in ("rectangle", "rotation", None)),
    )
    assert objects(split) == expected(("a", ring), *[("b", block(2, 3, 12, 9))] * 4)


@pytest.mark.parametrize("task", ["instance", "semantic"])
@pytest.mark.parametrize(("box", "group"), [((1, 2, 13, 9), None), ((0, 0, 39, 29), 4)])
def test_a_rectangle_around_a_polygon_is_only_its_box(convert, box, group, task):
    rectangle = labelme_shape("cat", corners(*box), "rectangle", group)
    sample = segrecord.open(convert({**CAT, "group_id": group}, rectangle, task=task))[0]
    assert np.array_equal(sample.masks if task == "instance" else [sample.label_map], [block(2, 3, 12, 9)])


@pytest.mark.parametrize(
    ("label", "box"), [("dog", (1, 2, 13, 9)), ("cat", (0, 0, 39, 29)), ("cat", (8, 3, 20, 9))]
)
def test_any_other_rectangle_is_an_object(convert, label, box):
    split = convert(CAT, labelme_shape(label, corners(*box), "rectangle"))
    assert objects(split) == expected(
        ("cat", block(2, 3, 12, 9)), (label, block(*box[:2], box[2] + 1, box[3] + 1))
    )


def herd(root, names, more=()):
    shapes = [labelme_shape(name, corners(10 * n, 0, 10 * n + 4, 4)) for n, name in enumerate(names)]
    return write(root, {"a.jpg": PHOTO, "a.json": labelme_file(shapes), **dict(more)})


@pytest.mark.parametrize("separator", ["-", "_", ""])
def test_numbered_labels_are_a_stop(tmp_path, separator):
    names = [f"{name}{separator}{n}" for name, n in [("cow", 1), ("cow", 2), ("cow", 1), ("dog", 1)]]
    splits = readings(herd(tmp_path / "source", names), f"numbered: {names[0]}, {names[1]}")
    masks = [block(x, 0, x + 5, 5) for x in (0, 10, 20, 30)]
    assert {flags: objects(split) for flags, split in splits.items()} == {
        "--numbered-labels objects": expected(
            ("cow", masks[0] | masks[2]), ("cow", masks[1]), ("dog", masks[3])
        ),
        "--numbered-labels classes": expected(*zip(names, masks)),
    }


@pytest.mark.parametrize(
    ("names", "listed", "classes"),
    [
        (["cow-1", "cow-2"], "cow\n", ["cow"]),
        (["cow-1", "cow-2"], "cow-2\ncow-1\n", ["cow-2", "cow-1"]),
        (["class1", "class2", "CO2"], None, ["CO2", "class1", "class2"]),
    ],
)
def test_numbered_labels_that_the_files_settle(tmp_path, names, listed, classes):
    split = converted(
        herd(tmp_path / "source", names, {"labels.txt": listed} if listed else {}), tmp_path / "out"
    )
    assert (segrecord.open(split).classes[1:], len(objects(split))) == (classes, len(names))


PARTS = [
    labelme_shape("dog", corners(0, 0, 9, 9), group=0),
    labelme_shape("cat", corners(5, 5, 24, 24), group=0),
    labelme_shape("dog", corners(20, 20, 29, 29), group=0),
    labelme_shape("__ignore__", corners(8, 8, 11, 11)),
    labelme_shape("_background_", corners(14, 14, 15, 15)),
    labelme_shape("nose", [[3, 3]], "point"),
]


def test_parts_of_one_class_and_group_are_one_object(convert):
    split = convert(*PARTS)
    assert segrecord.open(split).classes == ["background", "cat", "dog"]
    dog = block(0, 0, 10, 10) | block(20, 20, 30, 30)
    assert objects(split) == expected(("dog", dog), ("cat", block(5, 5, 25, 25)))
    assert kinds(split) == ["not-an-object", "not-an-object", "not-an-area"]


def test_in_a_label_map_each_shape_covers_those_before_it(convert):
    records = segrecord.open(convert(*PARTS, task="semantic"))
    painted = np.zeros((HEIGHT, WIDTH))
    for value, (start, end) in zip([2, 1, 2, 255, 0], [(0, 10), (5, 25), (20, 30), (8, 12), (14, 16)]):
        painted[start:end, start:end] = value
    assert records.classes == ["background", "cat", "dog"]
    assert np.array_equal(records[0].label_map, painted)


def test_labels_txt_orders_the_classes(convert):
    split = convert(CAT, more={"../labels.txt": "__ignore__\n_background_\ndog\ncat\n"})
    assert segrecord.open(split).classes == ["background", "dog", "cat"]


IMAGES = {
    "only in imageData": {"a.json": labelme_file([CAT], data=PHOTO)},
    "the file, not its copy": {"a.json": labelme_file([CAT], data=OTHER), "a.jpg": PHOTO},
    "windows path": {"json/a.json": labelme_file([CAT], "..\\photos\\a.jpg"), "photos/a.jpg": PHOTO},
    "another machine's path": {"a.json": labelme_file([CAT], "D:\\old\\a.jpg"), "a.jpg": PHOTO},
    "both renamed": {"a.json": labelme_file([CAT], "old.jpg"), "a.png": PHOTO},
    "renamed, with a copy": {"a.json": labelme_file([CAT], "b.jpg", PHOTO), "b.jpg": OTHER},
    "namesakes": {
        "train/labels/a.json": labelme_file([CAT]),
        "train/images/a.jpg": PHOTO,
        "val/labels/a.json": labelme_file([CAT]),
        "val/images/a.jpg": OTHER,
    },
    "a mask with the name of the image": {
        "labels/a.json": labelme_file([CAT], "a.png"),
        "images/a.jpg": PHOTO,
        "drawn/a.png": OTHER,
    },
    "another folder and name": {
        "json/a.json": labelme_file([CAT], "D:\\b.jpg"),
        "photos/a.jpg": PHOTO,
        "photos/b.jpg": OTHER,
    },
    "splits in longer names": {
        "pets_train/a.json": labelme_file([CAT], data=PHOTO),
        "pets_val/a.json": labelme_file([CAT], data=OTHER),
    },
    "utf-16": {"a.json": json.dumps(labelme_file([CAT])).encode("utf-16"), "a.jpg": PHOTO},
}


@pytest.mark.parametrize("name", IMAGES)
def test_the_image_is_found(tmp_path, name):
    split = converted(write(tmp_path / "source/unzipped", IMAGES[name]).parent, tmp_path / "out")
    record = segrecord.open(split).record(0)
    assert (record.key, bytes(record.image.data)) == ("a", PHOTO)
    assert objects(split) == expected(("cat", block(2, 3, 12, 9)))


@pytest.mark.parametrize(("labels", "images"), [("{}/labels", "{}/images"), ("json/{}", "photos/{}")])
def test_parts_whose_files_have_the_same_names(tmp_path, labels, images):
    source = tmp_path / "source"
    for part, photo in {"one": PHOTO, "two": OTHER}.items():
        write(
            source,
            {f"{labels}/a.json".format(part): labelme_file([CAT]), f"{images}/a.jpg".format(part): photo},
        )
    records = segrecord.open(converted(source, tmp_path / "out"))
    assert [bytes(records.record(row).image.data) for row in (0, 1)] == [PHOTO, OTHER]


def test_images_with_no_file_are_left_out_aloud(convert, caplog):
    split = convert(
        CAT, more={"b.jpg": PHOTO, "c.jpg": PHOTO, "c.json": labelme_file([], "c.jpg"), "x.json": {}}
    )
    assert segrecord.open(split).column("key") == ["a", "c"]
    assert "1 images have no JSON file" in caplog.text


def test_a_missing_image_does_not_borrow_another_files_namesake(tmp_path):
    files = {"one/a.json": labelme_file([CAT]), "one/a.jpg": PHOTO, "two/a.json": labelme_file([CAT])}
    split = converted(write(tmp_path / "source", files), tmp_path / "out", on_error="skip")
    assert (segrecord.open(split).column("key"), kinds(split)) == (["one/a"], ["missing-file"])


def test_every_bad_file_and_shape_is_listed_in_one_run(convert):
    more = {
        "b.jpg": PHOTO,
        "b.json": json.dumps(labelme_file([CAT]))[:90],
        "c.json": labelme_file([CAT], "../outside.jpg"),
        "../outside.jpg": PHOTO,
        "d.json": labelme_file([CAT], "a.jpg"),
        "d.jpg": OTHER,
        "e.json": {**labelme_file([CAT], "e.jpg"), "imageData": "abcde"},
    }
    bad = [
        labelme_shape("cat", [[1, 1], [9, 1], [float("nan"), 9]]),
        labelme_shape("cat", [[1, 1]], "circle"),
        labelme_shape("cat", corners(1, 1, 5, 5), "blob"),
        labelme_shape("", corners(1, 1, 5, 5)),
        {**labelme_mask("cat", block(1, 1, 5, 5)), "points": [[1, 1], [20, 20]]},
    ]
    split = convert(CAT, *bad, more=more, on_error="skip")
    assert {(each["item"], each["kind"]) for each in problems(split)} == {
        ("image a, shape 2", "bad-polygon"),
        ("image a, shape 3", "bad-polygon"),
        ("image a, shape 4", "bad-entry"),
        ("image a, shape 5", "unknown-class"),
        ("image a, shape 6", "wrong-size"),
        ("image b", "bad-label"),
        ("image c", "missing-file"),
        ("image d", "ambiguous-file"),
        ("image e", "bad-entry"),
    }
    assert objects(split) == expected(("cat", block(2, 3, 12, 9)))


def test_a_set_of_only_points_is_refused(convert):
    with pytest.raises(segrecord.Error, match="none of its shapes covers an area"):
        convert(labelme_shape("nose", [[3, 3]], "point"))


def test_a_split_may_have_only_points_and_classes_that_were_not_chosen(tmp_path):
    square, point = corners(1, 1, 9, 9), labelme_shape("eye", [[3, 3]], "point")
    for split, label in {"train": "cat", "val": "dog"}.items():
        file = labelme_file([labelme_shape(label, square), point])
        write(tmp_path / "source" / split, {"a.json": file, "a.jpg": PHOTO})
    converted(tmp_path / "source", tmp_path / "out", classes=["cat"])
    assert objects(tmp_path / "out/val") == []


def test_a_cut_off_file_that_holds_its_own_image_is_not_passed_over(tmp_path):
    whole = labelme_file([labelme_shape("cat", corners(2, 2, 9, 9))], data=PHOTO)
    source = write(tmp_path / "source", {"a.json": whole, "b.json": json.dumps(whole)[:-200]})
    (problem,) = problems(converted(source, tmp_path / "out", on_error="skip"))
    assert (problem["kind"], problem["item"]) == ("bad-label", "image b")
    assert "cut off" in problem["cause"]
