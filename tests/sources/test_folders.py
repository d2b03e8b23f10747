import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from segrecord.core import rle
from segrecord.core.regions import Regions
from tests.sources.label_sets import (
    convert,
    described,
    maps,
    palette,
    problems,
    readings,
    refusal,
    row,
    stripes,
    write,
)

NAMES = "sky\nroad\ntraffic light\n"
RED, GREEN, BLACK, WHITE = (200, 0, 0), (0, 200, 0), (0, 0, 0), (255, 255, 255)


def one_mask(tmp_path, mask, table=NAMES, name="classes.txt"):
    return write(tmp_path, {"images/a.jpg": 0, "masks/a.png": mask, **({name: table} if table else {})})


@pytest.mark.parametrize(
    ("images", "masks", "val"),
    [
        ("images/{}", "masks/{}", "val"),
        ("{}/images", "{}/labels", "valid"),
        ("img_dir/{}", "ann_dir/{}", "val"),
        ("Images/{}/day 1", "Masks/{}/day 1", "Validation"),
    ],
)
def test_layouts_with_split_folders_inside_a_wrapper(tmp_path, images, masks, val):
    files = {"classes.txt": NAMES, f"{images.format('test')}/c.jpg": 0}
    for split, name, mask in (("train", "a", stripes(0, 1, 255)), (val, "b", stripes(2))):
        files |= {f"{images.format(split)}/{name}.JPG": 0, f"{masks.format(split)}/{name}.png": mask}
    write(tmp_path / "unzipped", files)
    found = convert(tmp_path, tmp_path)
    assert list(maps(found["train"]).values()) == [row(0, 1, 255)]
    assert list(maps(found["val"]).values()) == [row(2)]
    assert found["val"].classes == ["sky", "road", "traffic light"]
    assert found["test"][0].label_map is None


@pytest.mark.parametrize(("folder", "split"), [("valid", "val"), ("test_tubes", "train")])
def test_a_lone_set_takes_its_folders_name_only_if_that_is_a_splits(tmp_path, folder, split):
    assert list(convert(one_mask(tmp_path / folder, stripes(1)), tmp_path)) == [split]
    assert list(convert(tmp_path, tmp_path)) == [split]


def test_images_and_masks_pair_by_name_not_position(tmp_path):
    files = {"images/2.png": 20, "images/10.png": 100, "images/1.png": 10, "images/café.png": 30}
    files |= {"masks/2_mask.png": stripes(2), "masks/10.png.png": stripes(10), "masks/1.png": stripes(1)}
    files |= {"masks/cafe\u0301.png": stripes(3), "masks/0.png": stripes(0), "masks/._1.png": b"litter"}
    records = convert(write(tmp_path, files), tmp_path)["train"]
    found = [(sample.key, sample.image[0, 0, 0], sample.label_map[0, 0]) for sample in records]
    assert found == [("1", 10, 1), ("2", 20, 2), ("10", 100, 10), ("café", 30, 3)]
    assert problems(records) == [("unpaired-label", "label 0")]
    assert records.classes == [str(value) for value in range(11)]
    assert "--mask-values keep" in described(records)


def test_every_bad_mask_is_named_in_one_run_and_can_be_skipped(tmp_path):
    bad = {
        "outside": (stripes(0, 3), "the value 3, which is not among the 3 classes of"),
        "small": (stripes(0)[:4], "the label map is 8x4, but the image is 8x6"),
        "colors": (stripes(RED), "has RGB colors such as (200, 0, 0)"),
        "empty": (b"", "the file is empty"),
        "text": (b"not an image", "it is not a JPEG, PNG"),
    }
    files = {f"images/{name}.jpg": 0 for name in (*bad, "good", "lone", "lossy", "twice")}
    files |= {f"masks/{name}.png": mask for name, (mask, _) in bad.items()}
    files |= {f"masks/{name}": stripes(1) for name in ("good.png", "lossy.jpg", "twice.png", "twice.bmp")}
    lines = refusal(write(tmp_path, {**files, "classes.txt": NAMES}), tmp_path).splitlines()
    expected = {f"masks/{name}.png": cause for name, (_, cause) in bad.items()}
    expected |= {"lone.jpg": "no mask of this name", "lossy.jpg": "is a JPEG", "twice.bmp": "2 files have"}
    for file, cause in expected.items():
        assert any(file in line and cause in line for line in lines), file
    records = convert(tmp_path, tmp_path, on_error="skip")["train"]
    assert maps(records) == {"good": row(1)}
    assert len(problems(records)) == 8


@pytest.mark.parametrize(
    "mask",
    [
        palette(stripes(0, 2, 255)),
        stripes(0, 2, 255, dtype=np.uint16),
        stripes(0, 2, 65535, dtype=np.uint16),
        stripes((0, 0, 0), (2, 2, 2), WHITE),
        stripes((0, 255), (2, 255), (255, 255)),
    ],
    ids=["palette", "16-bit", "16-bit ignore", "grey as RGB", "grey with alpha"],
)
def test_masks_of_numbers_in_any_mode(tmp_path, mask):
    assert maps(convert(one_mask(tmp_path, mask), tmp_path)["train"]) == {"a": row(0, 2, 255)}


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,0::\nred car:200,0,0::\ntree:0,200,0::\n"),
        ("label_colors.txt", "\ufeff0 0 0 sky\r\n\r\n200 0 0\tred car\r\n0 200 0 tree\r\n"),
        ("classes.txt", "sky 0 0 0\nred car 200 0 0\ntree 0 200 0".encode("utf-16")),
    ],
)
def test_color_masks_follow_the_table(tmp_path, name, table):
    opaque = stripes(*((*color, 255) for color in (GREEN, BLACK, RED)))
    records = convert(one_mask(tmp_path, opaque, table, name), tmp_path)["train"]
    assert records.classes == ["sky", "red car", "tree"]
    assert maps(records) == {"a": row(2, 0, 1)}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("sky:0,0,0\ncar:200,0,0", "the color (0, 200, 0), which belongs to none of"),
        ("sky:0,0,0\ncar:200,0,0\ntree:9,190,0", "The nearest is (9, 190, 0)"),
        ("sky:0,0,0\ncar:0,200,0\ntree:0,200,0", "which belongs to more than one of"),
        ("sky:0,0,0\ncar:0,300,0", "'car:0,300,0' has a color value above 255"),
        ("sky\ncar\nsky", "lists the class 'sky' twice"),
        ("0 sky\n0 car", "lists the number '0' twice"),
        ("\n", "is not a list of classes"),
        (b"caf\xe9\ncar\n", "is not UTF-8"),
    ],
)
def test_unknown_colors_and_bad_tables(tmp_path, table, cause):
    message = refusal(one_mask(tmp_path, stripes(BLACK, GREEN), table, "labelmap.txt"), tmp_path)
    assert cause in message and "labelmap.txt" in message


@pytest.mark.parametrize(
    ("table", "mask", "classes", "labels"),
    [
        ("30: car\n10: road\n255: void", (0, 10, 30, 255), ["background", "road", "car"], (0, 1, 2, 255)),
        ("__ignore__\n_background_\n3 seater", (0, 1), ["_background_", "3 seater"], (0, 1)),
        ("crack", (0, 1), ["background", "crack"], (0, 1)),
        ("\n".join(f"c{n}" for n in range(300)), (255, 299), [f"c{n}" for n in range(300)], (255, 299)),
    ],
    ids=["numbered", "labelme", "one name", "past 255"],
)
def test_forms_of_class_list(tmp_path, table, mask, classes, labels):
    records = convert(one_mask(tmp_path, stripes(*mask, dtype=np.uint16), table), tmp_path)["train"]
    assert (records.classes, maps(records)) == (classes, {"a": row(*labels)})


@pytest.mark.parametrize(
    ("mask", "table"),
    [
        (stripes(0, 255), None),
        (stripes(0, 255), "background\nobject"),
        (stripes(BLACK, WHITE), "object"),
        (stripes((0, 255), (255, 255)), None),
        (stripes((0, 0), (0, 255)), None),
        (Image.fromarray(stripes(0, 255)).convert("1"), None),
    ],
    ids=["grey", "two names", "RGB", "alpha", "alpha alone", "1-bit"],
)
def test_masks_of_0_and_255_are_one_object(tmp_path, mask, table):
    records = convert(one_mask(tmp_path, mask, table), tmp_path)["train"]
    assert (records.classes, maps(records)) == (["background", "object"], {"a": row(0, 1)})


@pytest.mark.parametrize("table", [{}, {"classes.txt": NAMES}])
def test_255_is_ignore_when_any_split_has_another_label(tmp_path, table):
    files = {"images/train/a.jpg": 0, "masks/train/a.png": stripes(0, 255), **table}
    write(tmp_path, {**files, "images/val/b.jpg": 0, "masks/val/b.png": stripes(0, 1, 2)})
    assert maps(convert(tmp_path, tmp_path, splits=["train"])["train"]) == {"a": row(0, 255)}


def test_noisy_masks_are_not_taken_for_hundreds_of_classes(tmp_path):
    assert "neither ids nor even grays" in refusal(
        one_mask(tmp_path, stripes(0, 3, 245, 250, 253, 254, 255), None), tmp_path
    )


def test_the_option_classes_names_values_or_chooses_from_the_table(tmp_path):
    records = convert(one_mask(tmp_path, stripes(0, 1, 2), None), tmp_path, classes=["x", "y", "z"])["train"]
    assert (records.classes, maps(records)) == (["x", "y", "z"], {"a": row(0, 1, 2)})
    assert "list two" in refusal(tmp_path, tmp_path, classes=["x"])
    records = convert(write(tmp_path, {"classes.txt": NAMES}), tmp_path, classes=["road", "sky"])["train"]
    assert (records.classes, maps(records)) == (["road", "sky"], {"a": row(1, 0, 255)})


def test_voc(tmp_path):
    a, b, c, boxes_only, unlisted = (f"2007_00000{n}" for n in range(5))
    files = {f"JPEGImages/{name}.jpg": 0 for name in (a, b, c, boxes_only, unlisted)}
    files |= {
        f"Annotations/{a}.xml": "<annotation/>",
        f"SegmentationClass/{a}.png": palette(stripes(0, 255)),
        f"SegmentationClass/{b}.png": stripes((192, 128, 128), (0, 64, 128), (224, 224, 192)),
        f"SegmentationClass/{c}.png": palette(stripes(1)),
        f"SegmentationClass/{unlisted}.png": palette(stripes(1)),
        f"SegmentationClassAug/{boxes_only}.png": stripes(7),
        "ImageSets/Segmentation/train.txt": f"\ufeff{b}\r\n\r\n{a} \r\n",
        "ImageSets/Segmentation/val.txt": f"{c}\n",
        "ImageSets/Segmentation/trainval.txt": f"{a}\n{b}\n{c}\n",
        "ImageSets/Segmentation/train_aug.txt": f"/JPEGImages/{boxes_only}.jpg /Aug/{boxes_only}.png\n",
    }
    assert f"{unlisted}.png" in refusal(write(tmp_path / "VOCdevkit/VOC2012", files), tmp_path)
    found = readings(tmp_path, tmp_path)["--skip-unread"]
    assert list(found) == ["train", "train_aug", "val"]
    assert list(maps(found["train"]).items()) == [(b, row(15, 20, 255)), (a, row(0, 255))]
    assert maps(found["train_aug"]) == {boxes_only: row(7)}
    assert [found["val"].classes[label] for label in (1, 15, 20)] == ["aeroplane", "person", "tvmonitor"]
    write(tmp_path / "VOCdevkit/VOC2012", {"ImageSets/Segmentation/val.txt": f"{c}\n{unlisted}\ngone\n"})
    assert "val.txt: image gone: it is listed, but missing" in refusal(tmp_path, tmp_path)


def test_cvat_masks_exported_without_their_images(tmp_path):
    files = {"SegmentationClass/a b.png": stripes(RED, BLACK), "ImageSets/Segmentation/default.txt": "a b\n"}
    export = write(tmp_path / "export", {**files, "labelmap.txt": "background:0,0,0::\ncar:200,0,0::\n"})
    assert "--images" in refusal(export, tmp_path)
    photos = write(tmp_path / "photos", {"a b.jpg": 0})
    assert maps(convert(export, tmp_path, images=photos)["train"]) == {"a b": row(1, 0)}


def test_ade20k_counts_from_1_and_ignores_0(tmp_path):
    table = "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t116\t11\twall\n2\t0.10\t60\t6\tbuilding, edifice\n"
    files = {"objectInfo150.txt": table, "images/training/a.jpg": 0}
    records = convert(write(tmp_path, {**files, "annotations/training/a.png": stripes(0, 1, 2)}), tmp_path)
    assert records["train"].classes == ["wall", "building, edifice"]
    assert records["train"].manifest.source_ids == [1, 2]
    assert maps(records["train"]) == {"a": row(255, 0, 1)}


@given(arrays(np.int32, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([0, 1, 7, 70_000])))
def test_regions_agree_with_comparing_every_pixel(ids):
    regions = Regions(ids)
    assert regions.areas() == dict(zip(*np.unique(ids, return_counts=True)))
    assert np.array_equal(regions.paint([id + 1 for id in regions.ids]), ids + 1)
    for id, edges in regions.edges().items():
        assert np.array_equal(edges, rle.from_mask(ids == id))
