"""Files and numbers that could pass for what a dataset means, in every format of shapes."""

import pytest

import segrecord
from tests.coco_sets import converted, document, encoded, pixels, problems, put_images, write_set
from tests.sources.instance_sets import (
    PHOTO,
    block,
    corners,
    cvat_file,
    cvat_image,
    cvat_polygon,
    element,
    expected,
    isat_file,
    isat_object,
    labelme_file,
    labelme_shape,
    objects,
    via_file,
    via_region,
    write,
)

SQUARE = corners(5, 5, 15, 15)
FRACTIONS = corners(0.1, 0.2, 0.9, 0.8)
PREVIEW = encoded(pixels(9))


def coco(polygons):
    data = document(len(polygons))
    entries = [{"image_id": n, "category_id": 1, "segmentation": each} for n, each in enumerate(polygons, 1)]
    return {"result.json": {**data, "annotations": entries}}


def cvat(polygons):
    images = (cvat_image(f"{n}.jpg", cvat_polygon("cat", each)) for n, each in enumerate(polygons, 1))
    return {"annotations.xml": cvat_file("".join(images))}


def via(polygons):
    return {"via.json": via_file(**{str(n): [via_region(each)] for n, each in enumerate(polygons, 1)})}


def isat(polygons):
    numbered = enumerate(polygons, 1)
    return {f"images/{n}.json": isat_file([isat_object("cat", each)], f"{n}.jpg") for n, each in numbered}


def labelme(polygons):
    return {
        f"images/{n}.json": labelme_file([labelme_shape("cat", each)], f"{n}.jpg")
        for n, each in enumerate(polygons, 1)
    }


@pytest.mark.parametrize("files", [coco, cvat, via, labelme, isat])
def test_a_lone_polygon_of_fractions_is_an_error(tmp_path, files):
    put_images(write(tmp_path / "source", files([SQUARE, SQUARE, FRACTIONS])) / "images")
    with pytest.raises(segrecord.Error, match=r"(?s)1 item.*image 3.*like fractions of the 40x30 image"):
        converted(tmp_path / "source", tmp_path / "out")


def test_a_lone_bare_box_of_fractions_is_an_error(tmp_path):
    data = document()
    data["annotations"][-1].update(segmentation=[], bbox=[0.2, 0.2, 0.5, 0.5])
    with pytest.raises(segrecord.Error, match=r"annotation 32: .*like fractions"):
        converted(write_set(tmp_path / "source", data), tmp_path / "out")


def test_an_opencv_contour_and_the_first_pixel_are_polygons(tmp_path):
    files = coco([[[point] for point in SQUARE], corners(0, 0, 1, 1)])
    put_images(write(tmp_path / "source", files) / "images", 2)
    split = converted(tmp_path / "source", tmp_path / "out")
    assert objects(split, 0) == expected(("cat", block(5, 5, 15, 15)))
    assert objects(split, 1) == expected(("cat", block(0, 0, 1, 1)))


@pytest.mark.parametrize(("present", "folder"), [(1, "Visualization"), (2, "checked")])
@pytest.mark.parametrize("files", [coco, cvat, via, labelme, isat])
def test_a_preview_does_not_stand_in_for_a_missing_image(tmp_path, files, present, folder):
    previews = {f"{folder}/{n}.jpg": PREVIEW for n in (1, 2, 3)}
    put_images(write(tmp_path / "source", {**files([SQUARE] * 3), **previews}) / "images", present)
    split = converted(tmp_path / "source", tmp_path / "out", on_error="skip")
    assert segrecord.open(split).column("key") == ["1", "2"][:present]
    assert [each["kind"] for each in problems(split)] == ["missing-file"] * (3 - present)


@pytest.mark.parametrize("files", [coco, cvat, via, labelme, isat])
def test_images_may_be_spread_over_folders(tmp_path, files):
    images = {"a/1.jpg": PHOTO, "a/2.jpg": PHOTO, "b/3.jpg": PHOTO}
    split = converted(write(tmp_path / "source", {**files([SQUARE] * 3), **images}), tmp_path / "out")
    assert len(segrecord.open(split)) == 3


@pytest.mark.parametrize("other", ["viz/a.jpg", "viz/a.png", "a.png"])
def test_labelmes_own_copy_wins_over_a_preview(tmp_path, other):
    files = {"a.json": labelme_file([labelme_shape("cat", SQUARE)], data=PHOTO), other: PREVIEW}
    split = converted(write(tmp_path / "source", files), tmp_path / "out")
    assert bytes(segrecord.open(split).record(0).image.data) == PHOTO


def test_cvat_tracks_do_not_hide_the_shapes_of_images(tmp_path):
    track = element("track", cvat_polygon("dog", SQUARE, frame=0), id=0, label="dog")
    text = cvat_file(cvat_image("frame_000000", cvat_polygon("cat", SQUARE)) + track)
    source = write(tmp_path / "source", {"annotations.xml": text, "images/frame_000000.jpg": PHOTO})
    with pytest.raises(segrecord.Error, match="both tracks and the shapes of images"):
        converted(source, tmp_path / "out")


@pytest.mark.parametrize("folder", ["masks", "drawn"])
def test_a_mask_does_not_stand_in_for_an_image_that_has_another_ending_now(tmp_path, folder):
    data = document(1)
    data["images"][0]["file_name"] = "1.png"
    files = {"result.json": data, "images/1.jpg": PHOTO, f"{folder}/1.png": encoded(block(5, 5, 9, 9), "PNG")}
    with pytest.raises(segrecord.Error, match=r"'1.png' is missing"):
        converted(write(tmp_path / "source", files), tmp_path / "out", format="coco")


@pytest.mark.parametrize("files", [coco, cvat, via, labelme, isat])
def test_previews_do_not_stand_in_where_all_images_are_missing(tmp_path, files):
    source = write(tmp_path / "source", {**files([SQUARE]), "Visualization/1.jpg": PREVIEW})
    with pytest.raises(segrecord.Error, match=r"1.jpg' is missing"):
        converted(source, tmp_path / "out")


def test_a_preview_in_a_folder_of_the_same_name_does_not_stand_in(tmp_path):
    data = document(1)
    data["images"][0]["file_name"] = "images/clip/1.jpg"
    with pytest.raises(segrecord.Error, match=r"1.jpg' is missing"):
        converted(
            write(tmp_path / "source", {"result.json": data, "viz/clip/1.jpg": PREVIEW}), tmp_path / "out"
        )


def test_a_mask_does_not_stand_in_for_a_sidecars_missing_photo(tmp_path):
    files = {f"json/{n}.json": labelme_file([labelme_shape("cat", SQUARE)], f"{n}.jpg") for n in (1, 2)}
    source = write(
        tmp_path / "source", {**files, "photos/1.jpg": PHOTO, "drawn/1.png": PREVIEW, "drawn/2.png": PREVIEW}
    )
    split = converted(source, tmp_path / "out", format="labelme", on_error="skip")
    assert bytes(segrecord.open(split).record(0).image.data) == PHOTO
    assert [(each["item"], each["kind"]) for each in problems(split)] == [("image 2", "missing-file")]
