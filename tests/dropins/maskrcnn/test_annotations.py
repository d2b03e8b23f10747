import numpy as np
import pytest
from pycocotools import mask as coco_mask

from segrecord import maskrcnn
from segrecord.core.errors import DataError, UsageError


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize(("first", "second"), [(3, 7), (7, 3), (0, 2)])
def test_overlaps_equal_the_originals(coco, mode, first, second):
    corners = np.random.default_rng(0).uniform(0, 50, (first + second, 2, 2))
    boxes = np.split(np.sort(corners, axis=1).reshape(-1, 4), [first])
    ours, theirs = maskrcnn.bbox_overlaps(*boxes, mode), coco.original().bbox_overlaps(*boxes, mode)
    assert ours.dtype == theirs.dtype
    np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(UsageError, match="'iou' or 'iof'"):
        maskrcnn.bbox_overlaps(*boxes, "giou")


def test_masks_equal_the_originals_in_every_encoding(coco):
    image, original = coco.images[0], coco.original()
    size = image["height"], image["width"]
    for annotation in coco.annotations(image):
        expected = original.annToMask(annotation, *size)
        for each in (annotation, {"segmentation": coco_mask.encode(expected)}):
            mask = maskrcnn.annToMask(each, *size)
            assert mask.dtype == np.uint8
            np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("is_training", [True, False])
def test_labels_equal_the_originals_but_for_the_invented_object(coco, is_training):
    ours = maskrcnn.create_coco_label(is_training, config=coco.config())
    theirs = coco.original().create_coco_label(is_training)
    assert ours[0] == theirs[0]
    for file, image in zip(theirs[0], coco.images):
        if is_training and not coco.annotations(image):
            assert (ours[1][file].shape, ours[2][file]) == ((0, 6), b"")
            assert ours[3][file].tolist() == [0, image["height"], image["width"]]
        else:
            np.testing.assert_array_equal(ours[1][file], theirs[1][file])
            assert ours[2][file] == theirs[2][file]
            np.testing.assert_array_equal(ours[3][file], theirs[3][file])


def test_a_crowd_mask_of_the_wrong_size_is_an_error_everywhere(coco, tmp_path):
    wrong = {"size": [2, 3], "counts": [1, 5]}

    def spoil(data):
        next(each for each in data["annotations"] if each["iscrowd"])["segmentation"] = wrong

    config = coco.copy_to(tmp_path / "coco", spoil).config(tmp_path / "out")
    for call in (
        lambda: maskrcnn.annToMask({"segmentation": wrong}, 4, 5),
        lambda: maskrcnn.create_coco_label(True, config=config),
        lambda: maskrcnn.data_to_mindrecord_byte_image(file_num=1, config=config),
    ):
        with pytest.raises(DataError, match=r"its size is \[2, 3\]"):
            call()
    assert not list((tmp_path / "out").glob("maskrcnn*"))
