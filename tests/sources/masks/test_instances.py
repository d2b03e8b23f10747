import re

import numpy as np
import pytest
from PIL import Image, ImageFilter

import segrecord
from tests.sources.label_sets import (
    convert,
    described,
    maps,
    palette,
    pixels,
    problems,
    readings,
    refusal,
    row,
    stripes,
    write,
)


def objects(records, index=0):
    """Each object's class, and the first row of its mask."""
    sample = records[index]
    return [
        (records.classes[n], mask[0].astype(int).tolist()) for n, mask in zip(sample.labels, sample.masks)
    ]


def xml(*boxes):
    sides = "<xmin>{}</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>6</ymax>"
    box = f"<object><name>{{}}</name><bndbox>{sides}</bndbox></object>"
    return f"<annotation>{''.join(box.format(*each) for each in boxes)}</annotation>"


@pytest.mark.parametrize("task", [None, "instance"])
def test_penn_fudan_has_the_boxes_of_its_own_annotations(shared, tmp_path, task):
    root = shared / "data/formats/pennfudan"
    records = convert(root, tmp_path, task=task)["train"]
    assert (len(records), records.classes) == (5, ["background", "object"])
    for sample in records:
        ids = pixels(root / f"PedMasks/{sample.key}_mask.png")
        assert np.array_equal(sample.masks, [ids == id for id in range(1, ids.max() + 1)])
        text = (root / f"Annotation/{sample.key}.txt").read_text()
        stated = np.array(re.findall(r"\((\d+), (\d+)\) - \((\d+), (\d+)\)", text), int)
        assert np.array_equal(sample.boxes, stated - [1, 1, 0, 0])


@pytest.mark.parametrize("kept", ["SegmentationClass", "Annotations"])
def test_real_voc_objects_get_their_classes_from_either_file(shared, tmp_path, kept):
    root = shared / "data/formats/voc"
    for folder in ("JPEGImages", "SegmentationObject", kept):
        write(
            tmp_path, {f"{folder}/{file.name}": file.read_bytes() for file in (root / folder).glob("2007*")}
        )
    records = convert(tmp_path, tmp_path, task="instance")["train"]
    ids = pixels(root / "SegmentationObject/2007_000063.png")
    assert [records.classes[label] for label in records[0].labels] == ["dog", "chair"]
    assert np.array_equal(records[0].masks, [ids == 1, ids == 2]) and len(records.classes) == 21
    classes = convert(tmp_path, tmp_path, task="semantic")["train"][0].label_map
    assert np.array_equal(classes, pixels(root / "SegmentationClass/2007_000063.png"))


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (stripes(0, 255, 300, 65535, dtype=np.uint16), [(0, 1, 0, 0), (0, 0, 1, 0)]),
        (stripes(0, 1, 2, 255), [(0, 1, 0, 0), (0, 0, 1, 0)]),
        (stripes(0, 85, 170, 255), [(0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]),
        (stripes(0, 255), [(0, 1)]),
        (stripes((0, 0, 0), (255, 0, 0), (9, 9, 200), (255, 0, 0)), [(0, 1), (0, 0, 1, 0)]),
        (stripes((0, 0, 0), (128, 0, 0), (224, 224, 192), (0, 0, 0)), [(0, 1, 0, 0)]),
    ],
    ids=["16-bit", "outline", "spread", "white", "colors", "VOC's colors"],
)
def test_each_number_or_color_is_an_object(tmp_path, mask, expected):
    write(tmp_path, {"images/a.jpg": 0, "masks/a.png": mask})
    records = convert(tmp_path, tmp_path, task="instance", classes=["cell"])["train"]
    assert objects(records) == [("cell", row(*each)) for each in expected]


def test_255_is_an_object_among_300(tmp_path):
    ids = np.arange(1, 301, dtype=np.uint16).reshape(15, 20)
    write(tmp_path, {"images/a.png": np.zeros((15, 20, 3), np.uint8), "instances/a.png": ids})
    assert len(convert(tmp_path, tmp_path)["train"][0].labels) == 300


def test_a_folders_name_says_that_its_masks_number_objects(tmp_path):
    write(tmp_path / "named", {"images/a.jpg": 0, "instance_masks/a.png": stripes(0, 1, 2, 3)})
    assert len(objects(convert(tmp_path / "named", tmp_path)["train"])) == 3
    assert maps(convert(tmp_path / "named", tmp_path, task="semantic")["train"]) == {"a": row(0, 1, 1, 1)}
    root = write(tmp_path / "plain", {"images/a.jpg": 0, "masks/a.png": stripes(0, 1, 2, 3)})
    assert "--task semantic" in described(convert(root, tmp_path)["train"])
    write(root, {"classes.txt": "background\ncat\ndog"})
    assert "which of the 2 classes" in refusal(root, tmp_path, task="instance")


def test_masks_that_count_with_no_gap_may_number_objects(tmp_path):
    drawn = [np.minimum(np.arange(48, dtype=np.uint8), count).reshape(6, 8) for count in (3, 9, 5)]
    for n, mask in enumerate(drawn):
        write(tmp_path, {f"images/{n}.jpg": n, f"masks/{n}.png": mask})
    results = readings(tmp_path, tmp_path)
    assert [len(sample.masks) for sample in results["--task instance"]["train"]] == [3, 9, 5]
    assert np.array_equal([sample.label_map for sample in results["--mask-values keep"]["train"]], drawn)


def test_classes_from_masks_beside_the_instances(tmp_path):
    files = {
        "classes.txt": "background\ncat\ndog",
        "ImageSets/Segmentation/val.txt": "a",
        "JPEGImages/a.jpg": 0,
    }
    files |= {
        "SegmentationObject/a.png": palette(stripes(0, 1, 2, 3)),
        "SegmentationClass/a.png": stripes(0, 2, 1, 2),
    }
    found = objects(convert(write(tmp_path, files), tmp_path, task="instance")["val"])
    assert found == [("dog", row(0, 1, 0, 0)), ("cat", row(0, 0, 1, 0)), ("dog", row(0, 0, 0, 1))]
    for classes, cause in (
        (stripes(0, 2, 1, 0), "object 3 has no class"),
        (stripes(1, 2, 1), "several classes"),
    ):
        assert cause in refusal(
            write(tmp_path, {"SegmentationClass/a.png": classes}), tmp_path, task="instance"
        )


def test_classes_from_xml_are_checked_against_the_boxes(tmp_path):
    ids = (1, 1, 0, 0, 0, 0, 2, 2)
    write(tmp_path, {"JPEGImages/a.jpg": 0, "SegmentationObject/a.png": palette(stripes(*ids))})
    records = convert(write(tmp_path, {"Annotations/a.xml": xml(("nut", 1, 2), ("bolt", 7, 8))}), tmp_path)[
        "train"
    ]
    assert objects(records) == [(name, [int(id == n) for id in ids]) for n, name in ((1, "nut"), (2, "bolt"))]
    for text, cause in (
        (xml(("bolt", 7, 8), ("nut", 1, 2)), "does not lie in the box"),
        (xml(("nut", 1, 2)), "lists 1"),
        ("<annotation>", "XML file cannot be read"),
    ):
        assert cause in refusal(write(tmp_path, {"Annotations/a.xml": text}), tmp_path)


def test_colors_on_white_have_it_as_their_background(tmp_path):
    root = write(tmp_path, {"images/a.jpg": 0, "masks/a.png": stripes((255, 255, 255), (200, 0, 0))})
    assert objects(convert(root, tmp_path, task="instance")["train"]) == [("object", row(0, 1))]
    assert len(objects(convert(root, tmp_path, task="instance", mask_white="object")["train"])) == 2


def test_white_beside_dark_grays_is_a_stop(tmp_path):
    results = readings(write(tmp_path, {"images/a.jpg": 0, "instances/a.png": stripes(0, 10, 255)}), tmp_path)
    assert objects(results["--mask-white object"]["train"]) == [
        ("object", row(0, 1, 0)),
        ("object", row(0, 0, 1)),
    ]
    ignored = results["--mask-white ignore"]["train"]
    assert (objects(ignored), problems(ignored)) == (
        [("object", row(0, 1, 0))],
        [("not-an-object", "image a")],
    )


@pytest.mark.parametrize("width", [7, 20])
def test_smoothed_edges_are_not_objects(tmp_path, width):
    mask = np.pad(np.full((20, width), 255, np.uint8), 8)
    blurred = Image.fromarray(mask).filter(ImageFilter.GaussianBlur(1))
    root = write(tmp_path, {"images/a.jpg": mask, "masks/a.png": blurred})
    assert np.array_equal(
        convert(root, tmp_path, task="instance")["train"][0].masks, [np.array(blurred) >= 128]
    )


@pytest.mark.parametrize(
    ("masks", "counts"),
    [
        ([stripes(0, 1, 2, 255), stripes(0, 255)], [2, 0]),
        ([stripes(0, 1, 255), stripes(0, 2, 255), stripes(0, 40, 255)], [1, 1, 1]),
        ([stripes(0, 85, 170, 255), stripes(0, 128, 255)], [3, 2]),
        ([stripes((255, 255, 255), (200, 0, 0)), stripes((255, 255, 255))], [1, 0]),
        ([stripes(0, 1), stripes(0)], [1, 0]),
    ],
    ids=["only an outline", "a high number", "steps of their own", "a blank page", "empty"],
)
def test_white_means_the_same_in_every_mask(tmp_path, masks, counts):
    for n, mask in enumerate(masks):
        write(tmp_path, {f"images/{n}.jpg": n, f"instances/{n}.png": mask})
    assert [len(sample.labels) for sample in convert(tmp_path, tmp_path)["train"]] == counts


@pytest.mark.parametrize(
    ("image", "mask"), [("{0}/images/{0}.png", "{0}/masks/{1}.png"), ("images/{0}.png", "masks/{0}/{1}.png")]
)
@pytest.mark.parametrize(
    ("names", "classes"), [(("f3a", "9b"), ["object"] * 2), (("cat_1", "dog_1"), ["cat", "dog"])]
)
def test_a_folder_of_masks_for_each_image_gives_objects(tmp_path, image, mask, names, classes):
    drawn = [(0, 255, 255, 0), (0, 0, 255, 255)]
    write(tmp_path, {image.format("a"): 1, image.format("b"): 2, mask.format("b", names[0]): stripes(255, 0)})
    write(tmp_path, {mask.format("a", name): stripes(*values) for name, values in zip(names, drawn)})
    records = convert(tmp_path, tmp_path)["train"]
    assert [sample.key for sample in records] == ["a", "b"] and objects(records, 1) == [
        (classes[0], row(1, 0))
    ]
    assert sorted(objects(records)) == sorted(zip(classes, [row(0, 1, 1, 0), row(0, 0, 1, 1)]))


def test_real_nuclei_are_the_objects_of_their_files(shared, tmp_path):
    root = shared / "data/layouts/nuclei"
    records = convert(root, tmp_path)["train"]
    assert len(records) == 3
    for sample in records:
        files = (root / sample.key / "masks").iterdir()
        assert sorted(mask.tobytes() for mask in sample.masks) == sorted(
            (pixels(at) > 0).tobytes() for at in files
        )


def test_an_edit_to_any_mask_of_the_objects_classes_is_noticed(tmp_path):
    masks = {"masks/cat/a.png": stripes(0, 255, 0, 0), "masks/dog/a.png": stripes(0, 0, 255, 0)}
    files = {"images/a.jpg": 0, "instances/a.png": stripes(0, 1, 2, 0), **masks}
    source = write(tmp_path / "source", files)
    segrecord.convert(source, tmp_path / "out", task="instance", workers=1)
    assert objects(segrecord.open(tmp_path / "out/train")) == [
        ("cat", row(0, 1, 0, 0)),
        ("dog", row(0, 0, 1, 0)),
    ]
    write(source, {"masks/dog/a.png": stripes(0, 0, 255, 255)})
    with pytest.raises(segrecord.Error, match="--overwrite"):
        segrecord.convert(source, tmp_path / "out", task="instance", workers=1)
