"""The public names of ModelZoo's `dataset.py` that the fast path never calls, in plain NumPy and mmcv.

This module is frozen: it keeps ModelZoo's names and arguments for the scripts that import them, and gains no
features. It is slow, and `preprocess_fn` is the oracle that `create_maskrcnn_dataset` is tested against.

Each `*_column` function takes and returns six columns: the BGR image [H, W, 3], its shape, boxes [N, 4]
as xyxy, labels [N], crowd flags [N] and masks [N, H, W]. None changes its arguments.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from segrecord.config.output import OutputOptions
from segrecord.config.typed import BadValue
from segrecord.conversion.classes import SplitClasses
from segrecord.conversion.images import read_image
from segrecord.conversion.labels import check_objects
from segrecord.core import rle
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.core.extras import require
from segrecord.core.labels import LabelSpace
from segrecord.core.problems import Report, describe, errors_in
from segrecord.core.tasks import Task
from segrecord.dropins.maskrcnn import converter, settings
from segrecord.dropins.maskrcnn.settings import Preprocessing
from segrecord.formats.modelzoo import PLACEHOLDER
from segrecord.pipeline.steps.sides import swapping
from segrecord.sources.base import Item
from segrecord.sources.coco_objects import CocoLabels

_EXAMPLES = 20

Array = np.ndarray
Columns = tuple[Array, Any, Array, Array, Array, Array]


def bbox_overlaps(bboxes1: np.ndarray, bboxes2: np.ndarray, mode: str = "iou") -> np.ndarray:
    """float32 [N, K]: each pair's intersection over its union ("iou"), or over the first box ("iof").

    A box includes its last row and column of pixels, as in ModelZoo's network.
    """
    if mode not in ("iou", "iof"):
        raise UsageError(f"mode must be 'iou' or 'iof', not {mode!r}.")
    if not len(bboxes1) or not len(bboxes2):
        return np.zeros((len(bboxes1), len(bboxes2)), np.float32)
    first, second = bboxes1.astype(np.float32)[:, None, :4], bboxes2.astype(np.float32)[None, :, :4]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]) + 1
    shared = sides.clip(0).prod(axis=2)
    own, other = ((boxes[..., 2:] - boxes[..., :2] + 1).prod(axis=2) for boxes in (first, second))
    return shared / (own + other - shared if mode == "iou" else own)


def annToMask(ann: Mapping[str, Any], height: int, width: int) -> np.ndarray:
    """uint8 [H, W], from polygons or either kind of RLE."""
    segmentation = ann["segmentation"]
    if isinstance(segmentation, Mapping) and isinstance(segmentation.get("counts"), bytes):
        segmentation = {**segmentation, "counts": segmentation["counts"].decode("latin-1")}
    entry = {"id": ann.get("id"), "category_id": 0, "segmentation": segmentation}
    text = msgspec.json.encode(entry, enc_hook=lambda array: array.tolist())
    report = Report()
    drafts = CocoLabels(Path("annToMask"), {"0": 0}, [msgspec.Raw(text)]).read(height, width, report).objects
    _refuse_errors(report)
    edges = rle.union() if drafts[0].edges is None else drafts[0].edges
    return rle.to_mask(edges, height, width).view(np.uint8)


def create_coco_label(
    is_training: bool, *, config: Any = None
) -> tuple[list[str], dict[str, Array], dict[str, bytes], dict[str, Array]]:
    """The images' paths, and by path: annotations [N, 6], the masks' bytes and the masks' shape.

    This holds every dense mask in memory. `data_to_mindrecord_byte_image` does not use it.
    """
    split, classes = converter.list_split(settings.read(settings.CocoSettings, config), is_training)
    report = Report(list(split.problems))
    files, annotations, masks, shapes = [], {}, {}, {}
    for item in split.listing.items:
        with report.item(split.origin, f"image {item.key}"):
            file = str(item.image)
            annotations[file], dense = np.array(PLACEHOLDER), np.zeros((1, 1, 1), bool)
            if is_training:
                annotations[file], dense = _dense_objects(item, classes, report)
            files.append(file)
            masks[file], shapes[file] = dense.tobytes(), np.array(dense.shape, np.int32)
    _refuse_errors(report)
    return files, annotations, masks, shapes


def _dense_objects(item: Item, classes: SplitClasses, report: Report) -> tuple[np.ndarray, np.ndarray]:
    size = item.size
    if size is None:
        checked = read_image(item, converter.COCO_OPTIONS, report)
        size = checked.height, checked.width
    drafts = item.labels.read(*size, report).objects if item.labels else ()
    objects = check_objects(drafts, size, classes, False, report)
    masks = [rle.to_mask(objects.mask(index), *size) for index in range(len(objects))]
    annotations = np.column_stack([objects.corners(), objects.labels, objects.crowd])
    return annotations, np.array(masks, bool).reshape(-1, *size)


def _refuse_errors(report: Report) -> None:
    errors = errors_in(report.problems)
    if errors:
        raise DataError(describe(errors, _EXAMPLES))


class PhotoMetricDistortion:
    """Brightness, contrast, saturation, hue and the order of channels: each changes half of the time."""

    def __init__(
        self,
        brightness_delta: float = 32,
        contrast_range: Sequence[float] = (0.5, 1.5),
        saturation_range: Sequence[float] = (0.5, 1.5),
        hue_delta: float = 18,
    ) -> None:
        self.brightness_delta, self.hue_delta = brightness_delta, hue_delta
        self.contrast_lower, self.contrast_upper = contrast_range
        self.saturation_lower, self.saturation_upper = saturation_range

    def __call__(
        self, img: Array, boxes: Array, labels: Array, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array]:
        """The image comes back as float32, not clipped."""
        mmcv, random = _mmcv(), np.random.default_rng(rng)

        def half_the_time(low: float, high: float, otherwise: float) -> float:
            return random.uniform(low, high) if random.random() < 0.5 else otherwise

        brightness = half_the_time(-self.brightness_delta, self.brightness_delta, 0)
        contrast = half_the_time(self.contrast_lower, self.contrast_upper, 1)
        before, after = (contrast, 1.0) if random.random() < 0.5 else (1.0, contrast)
        hsv = mmcv.bgr2hsv((img.astype(np.float32) + brightness) * before)
        hsv[..., 1] *= half_the_time(self.saturation_lower, self.saturation_upper, 1)
        hsv[..., 0] = (hsv[..., 0] + half_the_time(-self.hue_delta, self.hue_delta, 0)) % 360
        img = mmcv.hsv2bgr(hsv) * after
        return img[..., random.permutation(3)] if random.random() < 0.5 else img, boxes, labels


class Expand:
    """Half of the time, puts the image at a random place on a larger canvas of the color `mean`."""

    def __init__(
        self, mean: Sequence[float] = (0, 0, 0), to_rgb: bool = True, ratio_range: Sequence[float] = (1, 4)
    ) -> None:
        self.mean = mean[::-1] if to_rgb else mean
        self.min_ratio, self.max_ratio = ratio_range

    def __call__(
        self, img: Array, boxes: Array, labels: Array, mask: Array, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array, Array, Array]:
        img, boxes, mask = _expanded(self, 0.5, np.random.default_rng(rng), img, boxes, mask)
        return img, boxes, labels, mask


def _expanded(
    options: Expand, prob: float, rng: np.random.Generator, img: Array, boxes: Array, masks: Array
) -> tuple[Array, Array, Array]:
    """Draws the random numbers of the step `expand`, so that one generator gives both the same sample."""
    chance, size, across, down = rng.random(4)
    if chance >= prob:
        return img, boxes, masks
    height, width, channels = img.shape
    ratio = options.min_ratio + size * (options.max_ratio - options.min_ratio)
    below, beside = int(height * ratio) - height, int(width * ratio) - width
    top, left = int(down * (below + 1)), int(across * (beside + 1))
    canvas = np.full((height + below, width + beside, channels), options.mean, img.dtype)
    canvas[top : top + height, left : left + width] = img
    masks = np.pad(masks, ((0, 0), (top, below - top), (left, beside - left)))
    return canvas, boxes + np.array([left, top, left, top], boxes.dtype), masks


def rescale_with_tuple(img: Array, scale: Sequence[int]) -> tuple[Array, float]:
    """The image with its long and its short side within those of `scale`, and the factor to that size."""
    factor = min(max(scale) / max(img.shape[:2]), min(scale) / min(img.shape[:2]))
    return _resized(img, *_scaled_size(img, factor)), factor


def rescale_with_factor(img: Array, scale_factor: float) -> Array:
    """A mask [H, W] at a multiple of its size, sampled at the centres of the new pixels."""
    rows, columns = _centres(img.shape, _scaled_size(img, scale_factor))
    return img[rows][:, columns]


def rescale_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Fit the canvas in the image's own proportions, and pad at the right and the bottom."""
    options = settings.read(Preprocessing, config)
    scaled = _fitted(img, options)
    boxes, masks = _resized_objects(gt_bboxes, gt_mask, img.shape, scaled.shape)
    below, beside = options.img_height - scaled.shape[0], options.img_width - scaled.shape[1]
    masks = np.pad(masks, ((0, 0), (0, below), (0, beside)))
    return _padded(scaled, options), _canvas_shape(options), boxes, gt_label, gt_num, masks


def rescale_column_test(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """As `rescale_column`, for the image alone. The scale is appended to the shape, for y and for x."""
    options = settings.read(Preprocessing, config)
    factor = options.fit(*img.shape[:2])
    shape = np.array([*img_shape, factor, factor], np.float32)
    return _padded(_fitted(img, options), options), shape, gt_bboxes, gt_label, gt_num, gt_mask


def resize_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Stretch to the canvas."""
    options = settings.read(Preprocessing, config)
    scaled = _resized(img, options.img_height, options.img_width)
    boxes, masks = _resized_objects(gt_bboxes, gt_mask, img.shape, scaled.shape)
    return scaled, _canvas_shape(options), boxes, gt_label, gt_num, masks


def resize_column_test(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """As `resize_column`, for the image alone. The scale is appended to the shape, for y and for x."""
    options = settings.read(Preprocessing, config)
    height, width = options.img_height, options.img_width
    shape = np.array([*img_shape, height / img.shape[0], width / img.shape[1]], np.float32)
    return _resized(img, height, width), shape, gt_bboxes, gt_label, gt_num, gt_mask


def impad_to_multiple_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Pad the image to the canvas, as float32."""
    img = _padded(img, settings.read(Preprocessing, config)).astype(np.float32)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def _mmcv() -> Any:
    require("mmcv", "this drop-in function")
    import mmcv

    return mmcv


def _resized(img: Array, height: int, width: int) -> Array:
    return _mmcv().imresize(img, (width, height))


def _fitted(img: Array, options: Preprocessing) -> Array:
    return _resized(img, *_scaled_size(img, options.fit(*img.shape[:2])))


def _scaled_size(img: Array, factor: float) -> tuple[int, ...]:
    return tuple(max(int(side * float(factor) + 0.5), 1) for side in img.shape[:2])


def _centres(old: tuple[int, ...], new: tuple[int, ...]) -> list[Array]:
    """The old rows and columns in which the centres of the new pixels lie."""
    return [(2 * np.arange(new[axis]) + 1) * old[axis] // (2 * new[axis]) for axis in (0, 1)]


def _padded(img: Array, options: Preprocessing) -> Array:
    return _mmcv().impad(img, shape=(options.img_height, options.img_width))


def _resized_objects(
    boxes: Array, masks: Array, old: tuple[int, ...], new: tuple[int, ...]
) -> tuple[Array, Array]:
    """Boxes scale as the image does, and masks are sampled at the centres of its new pixels."""
    rows, columns = _centres(old, new)
    before, after = np.array([old[1], old[0]] * 2), np.array([new[1], new[0]] * 2)
    return np.clip(boxes * (after / before), 0, after), masks[:, rows][:, :, columns]


def _canvas_shape(options: Preprocessing) -> Array:
    return np.array([options.img_height, options.img_width, 1], np.float32)


def imnormalize_column(
    img: Array, img_shape: Any, gt_bboxes: Array, gt_label: Array, gt_num: Array, gt_mask: Array
) -> Columns:
    """From BGR to float32 RGB, normalised by ImageNet's mean and deviation."""
    img = _mmcv().imnormalize(img, *OutputOptions().levels(), to_rgb=True)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def flip_column(
    img: Array, img_shape: Any, gt_bboxes: Array, gt_label: Array, gt_num: Array, gt_mask: Array
) -> Columns:
    """Mirror from left to right."""
    boxes = gt_bboxes.copy()
    boxes[..., [0, 2]] = img.shape[1] - gt_bboxes[..., [2, 0]]
    return img[:, ::-1], img_shape, boxes, gt_label, gt_num, gt_mask[:, :, ::-1]


def transpose_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    config: Any = None,
) -> Columns:
    """Channels first, and every column in the type that the network takes."""
    options = settings.read(Preprocessing, config)
    dtype = options.dtype
    return (
        img.transpose(2, 0, 1).astype(dtype, order="C"),
        np.array(img_shape, options.shape_dtype([img_shape[:2]])),
        gt_bboxes.astype(np.float32).astype(dtype),
        gt_label.astype(np.int32),
        gt_num.astype(bool),
        gt_mask.astype(bool, order="C"),
    )


def photo_crop_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    rng: np.random.Generator | None = None,
) -> Columns:
    """`PhotoMetricDistortion` with its defaults. Despite the name, nothing is cropped."""
    img, gt_bboxes, gt_label = PhotoMetricDistortion()(img, gt_bboxes, gt_label, rng=rng)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def expand_column(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    *,
    rng: np.random.Generator | None = None,
) -> Columns:
    """`Expand` with its defaults."""
    img, gt_bboxes, gt_label, gt_mask = Expand()(img, gt_bboxes, gt_label, gt_mask, rng=rng)
    return img, img_shape, gt_bboxes, gt_label, gt_num, gt_mask


def pad_to_max(
    img: Array,
    img_shape: Any,
    gt_bboxes: Array,
    gt_label: Array,
    gt_num: Array,
    gt_mask: Array,
    instance_count: int,
    *,
    config: Any = None,
) -> Columns:
    """Pad the objects to `max_instance_count`, less any crowds past it. Crowd flags become `valid_num`."""
    options = settings.read(Preprocessing, config)
    most, crowd = options.max_instance_count, gt_num[:instance_count].astype(bool)
    options.check_room(np.count_nonzero(~crowd), "a sample")
    kept = np.sort(np.argsort(crowd, kind="stable")[:most])

    def padded(column: Array, value: int) -> Array:
        result = np.full((most, *column.shape[1:]), value, column.dtype)
        result[: len(kept)] = column[kept]
        return result

    labels = padded(gt_label, -1)
    if not len(kept):
        labels[0] = 0
    return img, img_shape, padded(gt_bboxes, 0), labels, padded(~crowd, False), padded(gt_mask, 0)


def preprocess_fn(
    image: Array,
    box: Array,
    mask: Array | bytes,
    mask_shape: Array,
    is_training: bool,
    *,
    config: Any = None,
    rng: np.random.Generator | None = None,
) -> Columns:
    """From an RGB image, its annotations [N, 6] and its masks' bytes to the network's six columns."""
    options, rng = settings.read(Preprocessing, config), np.random.default_rng(rng)
    box, masks = _stored_objects(box, mask, mask_shape)
    img, boxes = np.ascontiguousarray(image[..., ::-1]), box[:, :4]
    if is_training:
        img, boxes, masks = _expanded(Expand(), options.expand_prob, rng, img, boxes, masks)
        scale = rescale_column if options.keep_ratio else resize_column
    else:
        scale = rescale_column_test if options.keep_ratio else resize_column_test
    columns = scale(img, image.shape[:2], boxes, box[:, 4], box[:, 5], masks, config=options)
    columns = imnormalize_column(*columns)
    if is_training and rng.random() < options.flip_ratio:
        names = settings.read(settings.CocoSettings, config).coco_classes or ()
        flipped, shape, boxes, labels, crowd, masks = flip_column(*columns)
        columns = flipped, shape, boxes, _mirrored(labels, names, options), crowd, masks
    return transpose_column(*pad_to_max(*columns, len(box), config=options), config=options)


def _stored_objects(box: Array, mask: Array | bytes, mask_shape: Array) -> tuple[Array, Array]:
    """The annotations and masks of a stored row, less the placeholder."""
    box = np.reshape(box, (-1, 6))
    flat = np.frombuffer(mask if isinstance(mask, bytes) else mask.tobytes(), np.uint8)
    shape = tuple(map(int, mask_shape))
    if len(shape) != 3 or shape[0] != len(box) or np.prod(shape) != flat.size:
        raise DataError(
            f"{len(box)} annotations and {flat.size:,} bytes of masks do not fit mask_shape {list(shape)}",
            "Give one mask for each annotation, with a byte for each pixel.",
        )
    count = 0 if box.tolist() == [list(PLACEHOLDER)] else len(box)
    return box[:count], flat.reshape(shape)[:count]


def _mirrored(labels: Array, names: Sequence[str], options: Preprocessing) -> Array:
    """The labels of a mirror image."""
    options.check_sides(names)
    try:
        swaps = swapping(options.flip_swap, LabelSpace.of_names(Task.INSTANCE, names))
    except BadValue as error:
        raise ConfigError(f"config.flip_swap {error.complaint}") from None
    return swaps.table[labels.astype(int)] if swaps else labels
