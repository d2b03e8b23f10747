"""The functions of ModelZoo's dataset.py that the fast path never calls, beside the originals."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import segrecord
from segrecord import maskrcnn
from segrecord.core.errors import ConfigError, DataError, UsageError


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


SMALL = {"img_width": 96, "img_height": 64, "max_instance_count": 4}
CONFIG = SimpleNamespace(**SMALL)


def columns(height=32, width=45):
    """Noise, with one object that fills its box."""
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    masks = np.zeros((1, height, width), np.uint8)
    masks[0, 4:20, 6:16] = 1
    shape = np.array([height, width], np.float32)
    return image, shape, np.array([[6.0, 4, 16, 20]]), np.array([3]), np.array([0]), masks


def tight_box(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_every_public_name_takes_the_originals_arguments(coco):
    original = coco.original()
    theirs = {
        name: value
        for name, value in vars(original).items()
        if getattr(value, "__module__", None) == original.__name__
    }
    later = ["repair_config", "rescale_with_factor", "rescale_with_tuple"]
    assert sorted(maskrcnn.__all__) == sorted([*theirs, *later])

    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind != each.KEYWORD_ONLY]

    for name, value in theirs.items():
        ours = getattr(maskrcnn, name)
        assert arguments(ours) == arguments(value), name
        if inspect.isclass(value):
            assert arguments(ours()) == arguments(value()), name
            assert vars(ours()) == vars(value())
        elif "config" in value.__code__.co_names:
            assert "config" in inspect.signature(ours).parameters, name


@pytest.mark.parametrize(
    "name",
    [
        "rescale_column",
        "rescale_column_test",
        "resize_column",
        "resize_column_test",
        "imnormalize_column",
        "transpose_column",
    ],
)
def test_a_column_function_equals_the_originals_where_nothing_is_corrected(coco, name):
    given = columns(32, 48 if name == "resize_column" else 45)  # At twice the size, no mask is shifted.
    function = getattr(maskrcnn, name)
    keywords = {"config": CONFIG} if "config" in inspect.signature(function).parameters else {}
    for ours, theirs in zip(function(*given, **keywords), getattr(coco.original(**SMALL), name)(*given)):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


def test_padding_equals_the_originals(coco):
    theirs = coco.original(**SMALL).pad_to_max(*columns(), 1)
    for ours, expected in zip(maskrcnn.pad_to_max(*columns(), 1, config=CONFIG), theirs):
        assert ours.dtype == expected.dtype
        np.testing.assert_array_equal(ours, expected)
    padded = maskrcnn.impad_to_multiple_column(*columns(), config=CONFIG)[0]
    assert padded.dtype == np.float32
    np.testing.assert_array_equal(padded, np.pad(columns()[0], ((0, 32), (0, 51), (0, 0))))


def test_the_defaults_are_the_experiments_and_the_config_is_read_at_each_call():
    assert maskrcnn.rescale_column(*columns())[0].shape == (768, 1280, 3)
    assert len(maskrcnn.pad_to_max(*columns(), 1)[2]) == 128
    config = SimpleNamespace(img_width=np.int64(50), keep_ratio=1)
    assert maskrcnn.resize_column(*columns(), config=config)[0].shape == (768, 50, 3)
    config.img_width = "wide"
    with pytest.raises(ConfigError, match=r"config\.img_width: expected a whole number"):
        maskrcnn.resize_column(*columns(), config=config)


def test_boxes_keep_fractions_and_reach_the_edge():
    image, shape, _, *rest = columns(32, 48)
    boxes = maskrcnn.rescale_column(image, shape, np.array([[0.3, 1.7, 48.2, 32]]), *rest, config=CONFIG)[2]
    np.testing.assert_allclose(boxes, [[0.6, 3.4, 96, 64]])


def test_a_flipped_box_stays_on_its_mask(coco):
    image, _, boxes, _, _, masks = maskrcnn.flip_column(*columns())
    theirs = coco.original().flip_column(*columns())
    assert boxes[0].tolist() == tight_box(masks[0]) == [29, 4, 39, 20]
    np.testing.assert_array_equal(boxes, theirs[2] + [1, 0, 1, 0])
    np.testing.assert_array_equal(image, theirs[0])


def test_masks_are_not_shifted(coco):
    def shift(function, **keywords):
        """How far the masks' centres lie from their boxes', on average over many places."""
        masks = np.zeros((30, 41, 41), np.uint8)
        for n in range(30):
            masks[n, n : n + 9, n : n + 9] = 1
        boxes = np.array([tight_box(mask) for mask in masks], float)
        _, _, boxes, _, _, masks = function(*columns(41, 41)[:2], boxes, None, None, masks, **keywords)
        return np.mean([np.array(tight_box(mask)) - box for mask, box in zip(masks, boxes)])

    assert abs(shift(maskrcnn.rescale_column, config=CONFIG)) < 0.05
    assert shift(coco.original(**SMALL).rescale_column) > 0.4


def test_a_portrait_is_resampled_once():
    import cv2

    given = columns(45, 32)
    image = maskrcnn.rescale_column(*given, config=CONFIG)[0]
    np.testing.assert_array_equal(image[:, :46], cv2.resize(given[0], (46, 64)))
    assert not image[:, 46:].any()


def test_past_the_most_instances_crowds_go_and_other_objects_stop():
    crowd, masks = np.array([1, 0, 1, 0, 1, 0]), np.arange(6).reshape(6, 1, 1)
    result = maskrcnn.pad_to_max(None, None, np.ones((6, 4)), np.arange(6), crowd, masks, 6, config=CONFIG)
    assert result[3].tolist() == result[5].ravel().tolist() == [0, 1, 3, 5]
    assert result[4].tolist() == [False, True, True, True]
    full = None, None, np.ones((6, 4)), np.arange(6), np.zeros(6), masks, 6
    with pytest.raises(segrecord.Error, match=r"Set max_instance_count, .* to 6"):
        maskrcnn.pad_to_max(*full, config=CONFIG)
    dropping = {"max_instance_count": 4, "drop_extra_objects": True}
    assert maskrcnn.pad_to_max(*full, config=dropping)[3].tolist() == [0, 1, 2, 3]


def test_expand_moves_everything_together_half_of_the_time():
    given, rng = columns(), np.random.default_rng(0)
    ratios = []
    for _ in range(400):
        image, _, boxes, _, _, masks = maskrcnn.expand_column(*given, rng=rng)
        assert boxes[0].tolist() == tight_box(masks[0])
        np.testing.assert_array_equal(image[masks[0] == 1], given[0][given[5][0] == 1])
        ratios.append(image.shape[1] / 45)
    assert 0.42 < np.mean(np.array(ratios) > 1) < 0.58
    assert 3.8 < max(ratios) <= 4
    assert given[2].tolist() == [[6, 4, 16, 20]]


def test_photometric_distortion_has_the_originals_spread(coco):
    pixel, rng = np.array([[[40, 120, 200]]], np.uint8), np.random.default_rng(0)
    np.random.seed(0)
    original = coco.original()
    theirs = np.array([original.photo_crop_column(pixel, *[None] * 5)[0] for _ in range(3000)])
    ours = np.array([maskrcnn.photo_crop_column(pixel, *[None] * 5, rng=rng)[0] for _ in range(3000)])
    assert ours.dtype == theirs.dtype
    levels = [10, 50, 90]
    np.testing.assert_allclose(np.percentile(ours, levels, 0), np.percentile(theirs, levels, 0), atol=8)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.06)


def test_the_global_generator_is_left_alone():
    image, _, _, _, _, masks = columns()
    arguments = image, np.array([[6, 4, 16, 20, 3, 0]]), masks.tobytes(), masks.shape, True
    np.random.seed(5)
    maskrcnn.preprocess_fn(*arguments, config=CONFIG)
    maskrcnn.photo_crop_column(*columns())
    assert np.random.random() == np.random.RandomState(5).random()


def test_masks_that_do_not_fit_their_shape_are_an_error():
    with pytest.raises(DataError, match=r"do not fit mask_shape \[2, 32, 45\]"):
        maskrcnn.preprocess_fn(columns()[0], np.ones((1, 6)), columns()[5], [2, 32, 45], True)
