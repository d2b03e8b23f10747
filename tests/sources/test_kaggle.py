"""Kaggle's CSV of run lengths, in the shapes that its competitions have."""

import itertools

import numpy as np
import pytest

from segrecord.core.errors import Stop
from tests.coco_sets import HEIGHT, WIDTH, converted, encoded, pixels
from tests.sources.instance_sets import PHOTO, block, description, write
from tests.sources.label_sets import convert, refusal

FIRST, SECOND = block(0, 0, 12, 9) | block(3, 0, 5, HEIGHT), block(20, 10, WIDTH, HEIGHT)


def runs(mask, order="F"):
    """One pixel at a time, as the competitions' pages define them."""
    numbered = enumerate(mask.ravel(order), 1)
    groups = [list(group) for on, group in itertools.groupby(numbered, lambda pair: pair[1]) if on]
    return " ".join(f"{group[0][0]} {len(group)}" for group in groups)


def objects(records):
    return {
        sample.key: [
            (records.classes[label], mask.tolist()) for label, mask in zip(sample.labels, sample.masks)
        ]
        for sample in records
    }


def dataset(root, text, place="train_images/{0}.jpg", more=(), file="train.csv"):
    return write(root, {place.format("a"): PHOTO, place.format("b"): PHOTO, file: text, **dict(more)})


A, B, PLAIN, NUMBERED = runs(FIRST), runs(SECOND), ("object", "object"), ("class_2", "class_10")
SIZE = f"{WIDTH},{HEIGHT}"
AIRBUS = f"ImageId,EncodedPixels\na.jpg,{A}\na.jpg,{B}\nb.jpg,\n"
MASK = encoded(FIRST.astype(np.uint8) * 255, "PNG")
# The text, the names of the two objects' classes, where the images lie, and the other files.
SHAPES = {
    "airbus": (AIRBUS, PLAIN, "train_v2/{0}.jpg"),
    "severstal": (f"ImageId,ClassId,EncodedPixels\na.jpg,2,{A}\na.jpg,10,{B}\n", NUMBERED),
    "joined": (f"ImageId_ClassId,EncodedPixels\na.jpg_2,{A}\na.jpg_10,{B}\nb.jpg_2,\n", NUMBERED),
    "clouds": (f"Image_Label,EncodedPixels\na.jpg_Fish,{A}\nb.jpg_Fish,\na.jpg_Sugar,{B}", ("Fish", "Sugar")),
    "carvana": (f"img,rle_mask\na.jpg,{A}\na.jpg,{B}", PLAIN, "train/{0}.jpg", {"train_hq/a.jpg": PHOTO}),
    "tgs": (
        f"id,rle_mask\na,{A}\na,{B}\nb,\n",
        PLAIN,
        "train/images/{0}.png",
        {"train/masks/a.png": MASK, "train/masks/b.png": MASK, "depths.csv": "id,z\na,1"},
    ),
    "bowl": (
        f"ImageId,EncodedPixels\na,{A}\na,{B}\nb,\n",
        PLAIN,
        "stage1_train/{0}/images/{0}.png",
        {"stage1_train/a/masks/x.png": MASK},
    ),
    "hubmap": (f"id,encoding\na,{A}\na,{B}\n", PLAIN, "train/{0}.jpg"),
    "sartorius": (
        "id,annotation,width,height,cell_type,plate_time\n"
        f"a,{runs(FIRST, 'C')},{SIZE},astro,1h\na,{runs(SECOND, 'C')},{SIZE},cort,1h\n",
        ("astro", "cort"),
    ),
    "uw-madison": (
        f"id,class,segmentation\na,bowel,{runs(FIRST, 'C')}\na,stomach,{runs(SECOND, 'C')}\nb,bowel,\n",
        ("bowel", "stomach"),
    ),
    "pandas": (f",ImageId, EncodedPixels\n0,a.jpg, {A}\n1,a.jpg, {B}\n2,b.jpg, -1\n", PLAIN),
    "excel": ("\ufeff" + AIRBUS.replace(",", ";").replace("\n", "\r\n") + ";\r\n", PLAIN),
    "edited": (f"sep=;\nEncodedPixels;ClassId;ImageId\n{A};2.0;a\n  \n{B};10;a\n", NUMBERED),
    "quoted utf-16": (AIRBUS.replace(A, f'"{A}"').replace(",", "\t").encode("utf-16"), PLAIN),
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_needs_no_flags(tmp_path, name):
    text, classes, *layout = SHAPES[name]
    records = convert(dataset(tmp_path, text, *layout), tmp_path)["train"]
    assert records.classes == ["background", *dict.fromkeys(classes)]
    assert objects(records) == {"a": list(zip(classes, (FIRST.tolist(), SECOND.tolist()))), "b": []}
    assert records.record(1).labelled


@pytest.mark.parametrize(("name", "way"), [("airbus", "down the columns"), ("sartorius", "along the rows")])
def test_the_description_says_which_way_the_runs_were_read(tmp_path, name, way):
    split = converted(dataset(tmp_path / "source", SHAPES[name][0]), tmp_path / "out")
    assert f"runs: from 1, {way}" in description(split)


def test_a_submission_is_not_labels_and_test_images_are_unlabelled(tmp_path):
    more = {"sample_submission.csv": "ImageId,EncodedPixels\na.jpg,1 2\n", "test_images/a.jpg": PHOTO}
    records = convert(dataset(tmp_path, AIRBUS, more=more), tmp_path)
    assert list(records) == ["test", "train"] and len(records["train"][0].labels) == 2
    assert records["test"].column("key") == ["a"] and not records["test"].record(0).labelled


def test_tables_share_a_folder_of_images(tmp_path):
    head = "ImageId,EncodedPixels\n"
    more = {"val.csv": f"{head}b,{B}", "train_images/c.jpg": PHOTO}
    source = dataset(tmp_path, f"{head}a,{A}", more=more)
    keys = {split: records.column("key") for split, records in convert(source, tmp_path).items()}
    assert keys == {"train": ["a", "c"], "val": ["b"]}
    assert convert(source / "train.csv", tmp_path)["train"].column("key") == ["a", "c"]


@pytest.mark.parametrize(
    ("text", "more"),
    [(AIRBUS, {}), (f"id,rle\na,{A}\nb,{B}", {"sample_submission.csv": "id,rle\nc,1 1"})],
    ids=["others have empty rows", "it may be a test image"],
)
def test_an_image_with_no_row_may_be_a_stop(tmp_path, text, more):
    source = dataset(tmp_path, text, "images/{0}.jpg", {"images/c.jpg": PHOTO, **more})
    with pytest.raises(Stop) as stop:
        convert(source, tmp_path)
    assert list(stop.value.readings) == ["--no-mask empty", "--no-mask unlabelled"]
    for no_mask in ("empty", "unlabelled"):
        records = convert(source, tmp_path, no_mask=no_mask)["train"]
        assert objects(records)["c"] == [] and records.record(2).labelled == (no_mask == "empty")


def test_a_very_long_cell(tmp_path):
    mask = pixels(0, 400, 500)[..., 0] > 127
    files = {"train/a.png": encoded(pixels(0, 400, 500), "PNG"), "train.csv": f"id,encoding\na,{runs(mask)}"}
    assert len(files["train.csv"]) > 2**17  # the csv module's usual limit
    assert np.array_equal(convert(write(tmp_path, files), tmp_path)["train"][0].masks, [mask])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.jpg,5 3 9", "line 3: its runs are not"),
        (f"b.jpg,5 {10**30}", "line 3: its runs are not"),
        ("b.jpg,0 3", "line 3: its runs do not rise"),
        ("b.jpg,500 3 27 4 26 4", "SIIM"),
        (f"b.jpg,{2**63 - 1} {2**63 - 1}", "past the 40x30 image"),
        ("b.jpg,1200 2", "past the 40x30 image"),
        (f"b.jpg,{runs(block(5, 5, 12, 20), 'C')}", "its runs go along the rows"),
        ("b.jpg", "line 3: it does not fit the headings"),
        ("b.jpg,5 3,9 2", "line 3: it does not fit the headings"),
        ("t.jpg,5 3", "the image 't.jpg' is missing"),
        ("gone/a.jpg,5 3", "is also the image 'a.jpg'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, cause):
    source = dataset(tmp_path, f"ImageId,EncodedPixels\na.jpg,{A}\n{row}\n", more={"test/t.jpg": PHOTO})
    message = refusal(source, tmp_path)
    assert "train.csv" in message and cause in message


def test_too_many_rows_for_one_image(tmp_path):
    source = dataset(tmp_path, "ImageId,EncodedPixels\n" + "a.jpg,5 3\n" * 100_010)
    assert "line 100002: its image is past the limit of 100,000 objects" in refusal(source, tmp_path)


def test_a_missing_image_does_not_borrow_from_another_split(tmp_path):
    source = dataset(tmp_path, AIRBUS, more={"val.csv": f"id,rle\na,{A}", "val/c.jpg": PHOTO})
    assert "val.csv: image a: the image 'a' is missing" in refusal(source, tmp_path)


def test_two_columns_for_one_role(tmp_path):
    source = dataset(tmp_path, "id,ClassId,label,rle\na,1,cat,5 3")
    assert "two of its columns may give the class" in refusal(source, tmp_path)


def test_a_resized_image_is_refused(tmp_path):
    source = dataset(tmp_path, "ImageId,EncodedPixels,Height,Width\na.jpg,5 3,15,20\n")
    assert "wrong-size" in refusal(source, tmp_path)
