"""CVAT's XML, for images and for video."""

import cv2
import numpy as np
import pytest

import segrecord
from tests.coco_sets import HEIGHT, WIDTH, coco_masks, converted, encoded, kinds, pixels, problems
from tests.sources.instance_sets import (
    PHOTO,
    block,
    corners,
    cvat_file,
    cvat_image,
    cvat_mask,
    cvat_polygon,
    element,
    expected,
    objects,
    readings,
    write,
)

CAT = cvat_polygon("cat", corners(2, 3, 12, 9))


@pytest.fixture
def convert(tmp_path):
    def convert(text, names=("a.jpg",), **options):
        files = {"annotations.xml": text, **{f"images/{name}": PHOTO for name in names}}
        return converted(write(tmp_path / "source", files), tmp_path / "out", **options)

    return convert


def test_every_kind_of_shape(convert):
    triangle = [[4.5, 3.25], [30, 6], [12, 25.5]]
    ring = block(5, 5, 15, 15) & ~block(8, 8, 10, 12)
    ellipse = cv2.ellipse(np.zeros((HEIGHT, WIDTH), np.uint8), (20, 15), (12, 5), 30, 0, 360, 1, -1)
    image = cvat_image(
        "a.jpg",
        cvat_polygon("cat", triangle),
        cvat_mask("dog", ring),
        element("ellipse", label="cat", cx=20.2, cy=14.9, rx=12, ry=5, rotation=30),
        element("box", label="dog", xtl=10, ytl=12, xbr=30, ybr=18, rotation=90),
        element("box", label="dog", xtl=1, ytl=2, xbr=5, ybr=6),
        element("polyline", label="cat", points="3,8;25,8"),
        element("points", label="cat", points="1,1;5,5"),
        element("tag", label="cat"),
    )
    split = convert(cvat_file(image))
    assert objects(split) == expected(
        ("cat", coco_masks([np.ravel(triangle).tolist()])),
        ("dog", ring),
        ("cat", ellipse > 0),
        ("dog", block(17, 5, 23, 25)),
        ("dog", block(1, 2, 5, 6)),
        ("cat", block(3, 7, 26, 10)),
    )
    assert sorted(kinds(split)) == ["box-as-mask", "not-an-area"]
    assert not segrecord.open(split)[0].crowd.any()


def test_a_group_is_one_object_and_its_box_adds_nothing(convert):
    parts = [cvat_polygon("cat", corners(x, 0, x + 5, 5), group_id=3) for x in (0, 20)]
    box = element("box", label="cat", xtl=0, ytl=0, xbr=25, ybr=5, group_id=3)
    split = convert(cvat_file(cvat_image("a.jpg", box, *parts, CAT)))
    assert objects(split) == expected(
        ("cat", block(0, 0, 5, 5) | block(20, 0, 25, 5)), ("cat", block(2, 3, 12, 9))
    )


def test_z_order_decides_a_label_map(convert):
    large = cvat_polygon("dog", corners(0, 0, 8, 20), z_order=1)
    hole = cvat_polygon("background", corners(1, 15, 3, 18), z_order=2)
    text = cvat_file(cvat_image("a.jpg", hole, large, CAT), ["cat", "background", "dog"])
    records = segrecord.open(convert(text, task="semantic"))
    painted = np.where(block(0, 0, 8, 20), 2, block(2, 3, 12, 9)) * ~block(1, 15, 3, 18)
    assert records.classes == ["background", "cat", "dog"]
    assert np.array_equal(records[0].label_map, painted)


def test_background_is_a_hole_in_the_objects_beneath_it(convert):
    image = cvat_image(
        "a.jpg",
        cvat_polygon("dog", corners(6, 5, 20, 20), z_order=2),
        element("box", label="dog", xtl=0, ytl=0, xbr=7, ybr=7),
        CAT,
        cvat_polygon("background", corners(5, 4, 9, 8)),
        element("box", label="background", xtl=10, ytl=0, xbr=30, ybr=30, z_order=1),
    )
    split, hole = convert(cvat_file(image, ["background", "cat", "dog"])), block(5, 4, 9, 8)
    assert segrecord.open(split).classes == ["background", "cat", "dog"]
    assert objects(split) == expected(
        ("dog", block(6, 5, 20, 20)), ("dog", block(0, 0, 7, 7) & ~hole), ("cat", block(2, 3, 10, 9) & ~hole)
    )


def test_an_old_mask_states_one_row_and_column_too_few(convert):
    ring = block(5, 5, 15, 13) & ~block(8, 8, 10, 12)
    old = cvat_mask("cat", ring).replace('width="10" height="8"', 'width="9" height="7"')
    assert 'width="9"' in old
    assert objects(convert(cvat_file(cvat_image("a.jpg", old)))) == expected(("cat", ring))


def test_a_cuboid_is_not_left_out_as_a_repair(convert):
    with pytest.raises(segrecord.Error, match="'cuboid', cannot be drawn"):
        convert(cvat_file(cvat_image("a.jpg", CAT, element("cuboid", label="cat"))))


def test_xml_in_gbk(tmp_path):
    text = cvat_file(cvat_image("a.jpg", cvat_polygon("裂缝", corners(2, 3, 12, 9))), ["裂缝"])
    source = write(tmp_path / "source", {"annotations.xml": text.encode("gbk"), "images/a.jpg": PHOTO})
    assert objects(readings(source, "not UTF-8")["--encoding gbk"]) == expected(("裂缝", block(2, 3, 12, 9)))


def test_subsets_become_splits_with_their_own_images(tmp_path):
    images = cvat_image("a.jpg", CAT, subset="Train") + cvat_image("a.jpg", subset="Validation")
    other = encoded(pixels(3))
    files = {
        "annotations.xml": cvat_file(images),
        "images/Train/a.jpg": PHOTO,
        "images/Validation/a.jpg": other,
    }
    converted(write(tmp_path / "source", files), tmp_path / "out")
    found = [segrecord.open(tmp_path / "out" / name).record(0) for name in ("train", "val")]
    assert [(bytes(each.image.data), len(each.objects)) for each in found] == [(PHOTO, 1), (other, 0)]


def track(*frames, meta=""):
    """A square that moves a pixel with each frame. A negative frame is the one where it leaves."""
    shapes = [
        cvat_polygon("", corners(abs(n), 0, abs(n) + 5, 5), frame=abs(n), outside=int(n < 0)) for n in frames
    ]
    return cvat_file(element("track", "".join(shapes).replace(' label=""', ""), id=7, label="dog"), meta=meta)


def frames(*numbers):
    return [f"frame_{number:06}.PNG" for number in numbers]


def test_tracks_give_each_frame_its_objects(convert):
    split = convert(track(0, 2, -4, 8), frames(0, 2, 4, 6, 8))
    found = [objects(split, row) for row in range(5)]
    assert found == [
        expected(("dog", block(n, 0, n + 5, 5))) if n in (0, 2, 8) else [] for n in range(0, 10, 2)
    ]


OF_IMAGES = "<size>3</size><mode>annotation</mode>"


@pytest.mark.parametrize(
    ("names", "meta", "frame"),
    [
        (frames(1, 2, 3), "", 1),
        (["10.jpg", "9.jpg", "sub/1.jpg"], "", 1),
        (["a.jpg", "b.jpg", "c.jpg"], "<start_frame>4</start_frame><frame_filter>step=5</frame_filter>", 9),
    ],
)
def test_in_a_task_of_images_a_frame_is_a_position(convert, names, meta, frame):
    split = convert(track(frame, meta=OF_IMAGES + meta), names)
    assert segrecord.open(split).column("file_name") == names
    assert [objects(split, row) for row in range(3)] == [
        [],
        expected(("dog", block(frame, 0, frame + 5, 5))),
        [],
    ]


def test_frames_are_named_without_an_ending(convert):
    split = convert(cvat_file(cvat_image("frame_000003", CAT)), frames(3))
    assert segrecord.open(split).column("file_name") == frames(3)


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        (track(0, 2), frames(0, 1, 2), "track 7 has no shape between frames 0 and 2"),
        (track(0, meta=OF_IMAGES), ["a.jpg", "b.jpg"], "among 3 images, and there are 2"),
        (track(0), ["a.jpg"], "no image is named as frame_000000.PNG is"),
        (cvat_file(cvat_image("a.jpg", CAT))[:-20], ["a.jpg"], "cut off or wrong: .*line 5"),
        (
            '<!DOCTYPE a [<!ENTITY b "c">]><annotations><meta>&b;</meta></annotations>',
            [],
            "declares XML entities",
        ),
    ],
    ids=["keyframes", "an image is gone", "no frames", "cut off", "entities"],
)
def test_a_file_that_cannot_be_used_says_why(convert, text, names, cause):
    with pytest.raises(segrecord.Error, match=rf"annotations.xml.*{cause}"):
        convert(text, names)


def test_bad_shapes_are_listed(convert):
    bad = [
        cvat_polygon("bird", corners(1, 1, 5, 5)),
        cvat_polygon("cat", [[1, 1], [5, "nan"], [3, 9]]),
        element("mask", label="cat", rle="1, 2", left=0, top=0, width=2, height=2),
        element("ellipse", label="cat", cx=1, cy=1, rx="1e9", ry=1),
    ]
    split = convert(cvat_file(cvat_image("a.jpg", *bad, CAT) + cvat_image("gone.jpg")), on_error="skip")
    found = [each["kind"] for each in problems(split)]
    assert found == ["missing-file", "unknown-class", "bad-polygon", "bad-rle", "bad-polygon"]


def test_a_real_project(shared, tmp_path):
    converted(shared / "data/formats/cvat-xml", tmp_path)
    for split in ("train", "val", "test"):
        records = segrecord.open(tmp_path / split)
        assert (records.classes, records[0].labels.tolist()) == (["background", "label1", "label2"], [1, 2])
        assert records[0].boxes[0].tolist() == [0, 2, 4, 4]
        assert records[0].masks[1][[2, 4, 6], [1, 3, 5]].all()
        assert np.array_equal(records[1].masks, [coco_masks([[1, 2, 3, 4, 6, 5]], 10, 10)])


def test_folders_name_the_splits_of_exports_that_have_only_the_default_subset(tmp_path):
    for split, label in {"train": "cat", "val": "dog"}.items():
        image = cvat_image("a.jpg", cvat_polygon(label, corners(1, 2, 9, 8)), subset="default")
        write(
            tmp_path / "source" / split, {"annotations.xml": cvat_file(image), "images/default/a.jpg": PHOTO}
        )
    assert objects(converted(tmp_path / "source", tmp_path / "out")) == expected(("cat", block(1, 2, 9, 8)))
    assert objects(tmp_path / "out/val") == expected(("dog", block(1, 2, 9, 8)))
