"""The forms that COCO files take: the same result, a repair, or an error."""

import json
import math
import random
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

import segrecord
from segrecord.conversion.run import convert_splits
from tests.coco_sets import (
    HEIGHT,
    SQUARE,
    TRIANGLE,
    WIDTH,
    coco_masks,
    contents,
    converted,
    document,
    kinds,
    problems,
    put,
    write_set,
)
from tests.sources.instance_sets import description, readings

GONE = object()
MASK = coco_masks([TRIANGLE])
STRING = coco_mask.encode(np.asfortranarray(MASK, np.uint8))["counts"].decode()
COUNTS = np.diff(np.flatnonzero(np.diff(MASK.T.ravel())) + 1, prepend=0, append=MASK.size).tolist()
SIZE = [HEIGHT, WIDTH]


def changed(table, rows=slice(None), data=None, **changes):
    """The document with keys of a table's entries set, removed, or passed through a function."""
    data = data or document()
    for entry in data[table][rows]:
        for key, value in changes.items():
            entry[key] = value(entry[key]) if callable(value) else value
            if value is GONE:
                del entry[key]
    return data


def first(**changes):
    return changed("annotations", slice(1), **changes)


def with_category_ids(new):
    return changed("annotations", data=changed("categories", id=new.get), category_id=new.get)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return converted(write_set(folder / "source"), folder / "out")


@pytest.fixture
def convert(tmp_path):
    return lambda data, **options: converted(
        write_set(tmp_path / "source", data), tmp_path / "out", **options
    )


def test_the_clean_set(clean):
    records = segrecord.open(clean)
    assert records.classes == ["background", "cat", "dog"]
    assert [sample.key for sample in records] == ["1", "2", "3"]
    assert records[0].boxes.tolist() == [[4.5, 3.25, 30, 25.5], [20, 10, 32, 22]]
    assert records[0].labels.tolist() == [1, 2]
    assert np.array_equal(records[0].masks, [MASK, coco_masks([SQUARE])])


TEXT = json.dumps({**document(), "info": {"by": 'Zoë 猫 😀, NaN, \\"'}}, indent=1, ensure_ascii=False)
SAME = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 big-endian, no mark": TEXT.encode("utf-16-be"),
    "utf-16 with a nan": TEXT.replace('"by"', '"mean": NaN, "by"').encode("utf-16"),
    "crlf and tabs": TEXT.replace("\n ", "\r\n\t").encode(),
    "ids as strings in one table": changed("annotations", image_id=str, category_id=str),
    "ids as floats": changed("images", id=float),
    "numbers as strings": changed(
        "annotations",
        data=changed("images", height=str, width=str),
        bbox=lambda box: [str(each) for each in box],
        segmentation=lambda parts: [[str(each) for each in parts[0]]],
        area=str,
        iscrowd=str,
    ),
    "sizes as floats": changed("images", height=float, width=float),
    "no sizes": changed("images", height=GONE, width=GONE),
    **{f"iscrowd {flag!r}": changed("annotations", iscrowd=flag) for flag in (False, None, 0.0, "False")},
    "only what is needed": {
        key: value
        for key, value in changed("annotations", iscrowd=GONE, area=GONE, id=GONE).items()
        if key not in ("info", "licenses")
    },
    "area not a number": changed("annotations", area=math.nan),
    "annotation ids all 0": changed("annotations", id=0),
    "annotations not grouped": {
        **document(),
        "annotations": sorted(document()["annotations"], key=lambda each: (each["category_id"], -each["id"])),
    },
    "unwrapped polygon": first(segmentation=TRIANGLE),
    "polygon of points": first(segmentation=[np.reshape(TRIANGLE, (3, 2)).tolist()]),
    "unwrapped polygon of points": first(segmentation=np.reshape(TRIANGLE, (3, 2)).tolist()),
    "rle list": first(segmentation={"size": SIZE, "counts": COUNTS}),
    "rle string": first(segmentation={"size": SIZE, "counts": STRING}),
    "rle wrapped": first(segmentation=[{"size": [30.0, "40"], "counts": STRING}]),
    "category id 0 and a gap": with_category_ids({1: 0, 2: 90}),
    "huge category ids": with_category_ids({1: 2**40, 2: 2**70}),
    "category ids as words": with_category_ids({1: "a", 2: "b"}),
    "categories reversed": {**document(), "categories": document()["categories"][::-1]},
    "unused namesake": {**document(), "categories": [{"id": 0, "name": "dog"}, *document()["categories"]]},
    "unused background": {
        **document(),
        "categories": [{"id": 0, "name": "background"}, *document()["categories"]],
    },
    "our keys inside other values": {"a": {"images": 1}, **first(attributes={"bbox": 1, "area": 2})},
}


@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_set(convert, clean, name):
    split = convert(SAME[name])
    assert segrecord.open(split).classes == ["background", "cat", "dog"]
    assert contents(split) == contents(clean)
    assert problems(split) == []


@pytest.mark.parametrize("key", [2**32 + 1, 2**70, "007", 'it\'s "a"; 猫', "", "x" * 70_000], ids=range(6))
def test_image_ids_become_keys_as_they_are(convert, key):
    data = changed("annotations", slice(2), changed("images", slice(1), id=key), image_id=key)
    records = segrecord.open(convert(data))
    assert (records[0].key, records.column("key")[0], len(records[0].labels)) == (str(key), str(key), 2)
    assert records.record(0).key_is_number == isinstance(key, int)


@pytest.mark.parametrize("box", [GONE, [], None])
def test_a_box_and_area_that_are_absent_come_from_the_mask(convert, box):
    split = convert(first(bbox=box, area=GONE))
    objects = segrecord.open(split).record(0).objects
    assert objects.boxes[0].tolist() == coco_mask.toBbox({"size": SIZE, "counts": STRING}).tolist()
    assert (objects.areas[0], problems(split)) == (MASK.sum(), [])


def test_an_unused_parent_class_takes_a_label_and_shifts_nothing(convert, clean):
    split = convert({**document(), "categories": [{"id": 0, "name": "pets"}, *document()["categories"]]})
    assert segrecord.open(split).classes == ["background", "pets", "cat", "dog"]
    assert contents(split) == contents(clean)


def test_an_image_with_no_objects_is_kept(convert):
    sample = segrecord.open(convert({**document(), "annotations": document()["annotations"][2:]}))[0]
    assert (sample.key, sample.boxes.shape, sample.masks.shape) == ("1", (0, 4), (0, HEIGHT, WIDTH))


def test_a_file_with_no_annotations_is_unlabelled_and_says_so(convert, caplog):
    split = convert({key: value for key, value in document().items() if key != "annotations"})
    assert not segrecord.open(split).record(0).labelled
    assert "has no 'annotations' list" in caplog.text


def box_mask(x0, y0, x1, y1):
    mask = np.zeros(SIZE, bool)
    mask[y0:y1, x0:x1] = True
    return mask


BOX = [4.5, 3.25, 30, 25.5]
ROWS, COLUMNS = (axis.tolist() for axis in np.nonzero(MASK))
TIGHT = [min(COLUMNS), min(ROWS), max(COLUMNS) + 1, max(ROWS) + 1]
OUTSIDE = [-2, -1, 43, 5, 10, 33]
# The change, the repairs that it must list, and the object's box and mask if it stays.
REPAIRS = {
    "short part first": (first(segmentation=[[1, 1, 9, 9], TRIANGLE]), ["short-polygon"], BOX, MASK),
    "empty part last": (first(segmentation=[TRIANGLE, []]), ["short-polygon"], BOX, MASK),
    "short part alone": (first(segmentation=[[1, 1, 9, 9]]), ["short-polygon", "empty-object"], None, None),
    "short part unwrapped": (first(segmentation=[1, 1, 9, 9]), ["short-polygon", "empty-object"], None, None),
    "flat polygon": (first(segmentation=[[1, 1, 5, 1, 9, 1]]), ["empty-object"], None, None),
    "empty rle": (first(segmentation={"size": SIZE, "counts": [1200]}), ["empty-object"], None, None),
    "bare box of no area": (first(bbox=[3, 3, 0, 5], segmentation=[]), ["empty-object"], None, None),
    "box of no area": (first(bbox=[3, 3, 0, 5]), ["stray-box"], TIGHT, MASK),
    "box of zeros": (first(bbox=[0, 0, 0, 0]), ["stray-box"], TIGHT, MASK),
    "box beside its mask": (first(bbox=[9, 3, 25, 22]), ["stray-box"], TIGHT, MASK),
    "box outside the image": (first(bbox=[50, 3, 25, 22]), ["stray-box"], TIGHT, MASK),
    "one box of corners": (first(bbox=BOX), ["stray-box"], TIGHT, MASK),
    "no shape at all": (first(bbox=GONE, segmentation=GONE), ["empty-object"], None, None),
    "outside": (
        first(segmentation=[OUTSIDE], bbox=[-2, -1, 45, 34]),
        ["clipped"],
        [0, 0, 40, 30],
        coco_masks([OUTSIDE]),
    ),
    **{
        f"box only {number}": (
            first(segmentation=none, bbox=[2, 3, 10, 5]),
            ["box-as-mask"],
            [2, 3, 12, 8],
            box_mask(2, 3, 12, 8),
        )
        for number, none in enumerate([GONE, None, [], [[]]])
    },
}


@pytest.mark.parametrize("name", REPAIRS)
def test_repairs_are_made_counted_and_listed(tmp_path, run, name):
    data, expected, box, mask = REPAIRS[name]
    result = run("convert", write_set(tmp_path / "source", data), tmp_path / "out")
    assert result.status == 0
    assert f"repaired: {', '.join(f'1 {kind}' for kind in sorted(expected))}" in result.out
    listed = [(each["kind"], each["severity"], each["item"]) for each in problems(tmp_path / "out/train")]
    assert listed == [(kind, "repair", "image 1, annotation 11") for kind in expected]
    sample = segrecord.open(tmp_path / "out")[0]
    assert sample.labels.tolist() == ([1, 2] if box else [2])
    if box:
        assert sample.boxes[0].tolist() == box
        assert np.array_equal(sample.masks[0], mask)


def test_nothing_but_boxes_is_a_stop(tmp_path):
    data = changed("annotations", segmentation=[], bbox=[2, 3, 10, 5], area=50)
    (split,) = readings(write_set(tmp_path / "source", data), "no object has a segmentation").values()
    assert np.array_equal(segrecord.open(split)[0].masks, [box_mask(2, 3, 12, 8)] * 2)


@pytest.mark.parametrize(("images", "crowds"), [(3, 4), (20, 10)])
def test_many_crowds_are_a_stop(tmp_path, images, crowds):
    data = changed("annotations", slice(crowds), document(images), iscrowd=True)
    splits = readings(write_set(tmp_path / "source", data, images), f"{crowds} of {2 * images} objects")
    kept = {flag: sum(sample.crowd.sum() for sample in segrecord.open(at)) for flag, at in splits.items()}
    assert kept == {"--clear-crowd": 0, "--keep-crowd": crowds}


def test_a_few_crowds_are_crowds(convert):
    assert segrecord.open(convert(first(iscrowd=1)))[0].crowd.tolist() == [True, False]


@pytest.mark.parametrize("keep", [False, True])
def test_cvats_brush_masks_are_no_crowds(convert, keep):
    brush = {
        "segmentation": {"size": SIZE, "counts": COUNTS},
        "iscrowd": 1,
        "attributes": {"occluded": False},
    }
    split = convert(first(**brush), keep_crowd=keep)
    assert segrecord.open(split)[0].crowd.tolist() == [keep, False]
    assert ("CVAT flags every brush mask" in description(split)) != keep


@pytest.mark.parametrize(("degrees", "box"), [(0, [10, 12, 30, 18]), (90.0, [17, 5, 23, 25])])
def test_cvats_boxes_are_turned_and_need_no_flag(convert, degrees, box):
    attributes = {"occluded": False, "rotation": degrees}
    data = changed("annotations", segmentation=[], bbox=[10, 12, 20, 6], area=120, attributes=attributes)
    sample = segrecord.open(convert(data))[0]
    assert sample.boxes[0].tolist() == box
    assert np.array_equal(sample.masks[0], box_mask(*box))


def rle(size=SIZE, counts=COUNTS):
    return first(segmentation={"size": size, "counts": counts})


BAD_OBJECTS = {
    "nan": (first(segmentation=[[math.nan, *TRIANGLE[1:]]]), "bad-polygon", "the coordinate NaN"),
    "infinity": (first(segmentation=[[-math.inf, *TRIANGLE[1:]]]), "bad-polygon", "the coordinate -inf"),
    "null": (first(segmentation=[[None, *TRIANGLE[1:]]]), "bad-polygon", "the coordinate NaN"),
    "absurd": (first(segmentation=[[1e12, *TRIANGLE[1:]]]), "bad-polygon", "1e+12, in a 40x30 image"),
    "odd count": (first(segmentation=[[*TRIANGLE, 1]]), "bad-polygon", "an odd count of numbers, 7"),
    "words": (first(segmentation="mask.png"), "bad-polygon", "not a flat list of numbers"),
    "nan box": (first(bbox=[math.nan, 0, 1, 1]), "bad-box", "[NaN, 0.0, 1.0, 1.0]"),
    "absurd box": (first(bbox=[0, 0, 1e12, 1]), "bad-box", "in a 40x30 image"),
    "short box": (first(bbox=[0, 0, 1]), "bad-box", "has 3 numbers"),
    "rle swapped": (
        rle(size=SIZE[::-1]),
        "bad-rle",
        "[40, 30] and the image's [height, width] is [30, 40]: it is swapped",
    ),
    "rle short": (rle(counts=[5, 5]), "bad-rle", "add up to 10 pixels, not 1,200"),
    "rle negative": (rle(counts=[1205, -5]), "bad-rle", "whole numbers from 0 up"),
    "rle string cut": (rle(counts=STRING[:10]), "bad-rle", "its RLE is wrong"),
    "rle without counts": (rle(counts=None), "bad-rle", "no counts"),
    "undeclared category": (first(category_id=9), "unknown-class", "category_id 9 is not among"),
    "undeclared image": (first(image_id=9), "unknown-image", "image_id 9 is not among"),
    "no category": (first(category_id=GONE), "bad-entry", "'category_id'"),
    "no image": (first(image_id=GONE), "bad-entry", "'image_id'"),
    "odd crowd flag": (first(iscrowd=2), "bad-entry", "not 0 or 1"),
    "repeated key": (
        json.dumps(document()).replace('"category_id": 1', '"category_id": 2, "category_id": 1', 1).encode(),
        "bad-entry",
        "the key 'category_id' is repeated",
    ),
}


@pytest.mark.parametrize("name", BAD_OBJECTS)
def test_a_bad_object_is_an_error_or_is_skipped_and_listed(tmp_path, convert, clean, name):
    data, kind, cause = BAD_OBJECTS[name]
    with pytest.raises(segrecord.Error) as raised:
        convert(data)
    assert not (tmp_path / "out/train/manifest.json").exists()
    split = converted(tmp_path / "source", tmp_path / "out", on_error="skip")
    (problem,) = problems(split)
    assert (problem["kind"], problem["severity"]) == (kind, "error")
    for part in ("instances_train.json", "annotation 11", cause, problem["remedy"]):
        assert part in str(raised.value)
    assert segrecord.open(split)[0].labels.tolist() == [2]
    assert contents(split)[1:] == contents(clean)[1:]


@pytest.mark.parametrize("other_file", ["2.jpg", "missing.jpg"])
def test_two_images_with_one_id_are_both_left_out(convert, other_file):
    data = document()
    data["images"].append({**data["images"][0], "id": "1", "file_name": other_file})
    split = convert(data, on_error="skip")
    assert segrecord.open(split).column("key") == ["2", "3"]
    assert kinds(split).count("duplicate-id") == 2


@pytest.mark.parametrize("change", [{"width": "wide"}, {"width": 40.5}, {"height": -30}, {"file_name": GONE}])
def test_a_bad_image_entry_is_one_error(convert, change):
    split = convert(changed("images", slice(1), **change), on_error="skip")
    assert [(each["kind"], each["item"]) for each in problems(split)] == [("bad-entry", "image 1")]


PRETTY = json.dumps(document(), indent=1)
BAD_FILES = {
    "results": (document()["annotations"], "is a list, like a COCO results file"),
    "captions": ({**document(), "annotations": [{"image_id": 1, "caption": "a"}]}, "holds COCO captions"),
    "panoptic": (
        {**document(), "annotations": [{"image_id": 1, "segments_info": []}]},
        "holds COCO panoptic",
    ),
    "cut off": ("\n".join(PRETTY.splitlines()[:7]).encode(), "cut off at line 7"),
    "empty": (b"", "the file is empty"),
    "trailing comma": (
        b'{\n"images": [1,\n]}',
        "line 2, column 13" if sys.version_info >= (3, 13) else "line 3, column 1",
    ),
    "latin-1": (b'{\n"a": "\xe9"}', "line 2: the text is not UTF-8"),
    "no images": ({"annotations": [], "categories": []}, "has no 'images' list"),
    "a table twice": (
        b'{"annotations": [],\n' + json.dumps(document()).encode()[1:],
        "line 2: the key 'annotations' is repeated",
    ),
    "one id, two classes": (changed("categories", id=1), "'cat' and 'dog' both have the category id 1"),
    "deep": (b'{"info": ' + b"[" * 200_000, "nesting is past the limit"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_file_that_cannot_be_used_says_why(tmp_path, run, name):
    data, cause = BAD_FILES[name]
    source = write_set(tmp_path / "source", data)
    result = run("convert", source, tmp_path / "out", "--format", "coco", "--on-error", "skip")
    assert result.status == 1
    assert "instances_train.json" in result.err
    assert cause in result.err


@settings(max_examples=30)
@given(
    st.lists(
        st.lists(st.tuples(st.floats(-5, 45), st.floats(-5, 35)), min_size=3, max_size=7),
        min_size=1,
        max_size=3,
    )
)
def test_any_polygons_fill_as_pycocotools_fills_them(tmp_path_factory, parts):
    polygons = [np.ravel(part).tolist() for part in parts]
    folder = tmp_path_factory.mktemp("polygons")
    split = converted(write_set(folder, first(segmentation=polygons, bbox=GONE)), folder / "out")
    expected = [mask for mask in (coco_masks(polygons), coco_masks([SQUARE])) if mask.any()]
    assert np.array_equal(segrecord.open(split)[0].masks, expected)


ODD = [
    None,
    True,
    -1,
    0,
    7,
    2**31,
    10**400,
    1e308,
    -0.5,
    math.nan,
    math.inf,
    "",
    "7",
    "\0",
    "\ud800",
    "²",
    "9" * 5000,
]
ODD += [
    [],
    {},
    [[]],
    [{}],
    [None],
    [[[1]]],
    [1, [2]],
    [[1, 2], [3]],
    {"counts": "o"},
    {"counts": [], "size": 3},
]


def mutated(generator):
    data = changed("annotations", slice(2, 3), rle(), segmentation={"size": SIZE, "counts": STRING})
    data = json.loads(json.dumps(data))
    for _ in range(generator.randint(1, 3)):
        node, key = data, generator.choice(["images", "annotations", "annotations", "categories"])
        while node[key] and isinstance(node[key], (dict, list)) and generator.random() < 0.9:
            node = node[key]
            key = generator.choice(list(node) if isinstance(node, dict) else range(len(node)))
        node[key] = json.loads(json.dumps(generator.choice(ODD)))
    text = bytearray(json.dumps(data).encode())
    if generator.random() < 0.2:
        text[generator.randrange(len(text))] = generator.randrange(256)
    return bytes(text)


def test_fuzzed_files_end_in_a_report_or_an_error_of_ours(tmp_path):
    source, generator = write_set(tmp_path), random.Random(0)
    ends = []
    for _ in range(400):
        put(source / "annotations/instances_train.json", mutated(generator))
        try:
            (result,) = convert_splits(
                source, tmp_path / "out", [], None, None, {"dry_run": True, "workers": 1}
            )
            ends.append("problems" if result.problems else "clean")
        except segrecord.Error:
            ends.append("refused")
    assert min(ends.count(end) for end in ("problems", "clean", "refused")) > 10
