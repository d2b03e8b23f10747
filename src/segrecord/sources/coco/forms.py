"""What a COCO file's numbers mean. Scripts often write boxes in another form, or everything as fractions.

One object cannot show that, so a sample of the whole file decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Optional

import msgspec
import numpy as np

from segrecord.core import rle
from segrecord.core.limits import MAX_NUMBERS, MAX_PIXELS
from segrecord.core.problems import BadItem, Report
from segrecord.formats.coco import read_shape

SAMPLE = 200  # annotations that are looked at

Box = tuple[float, float, float, float]
Size = tuple[int, int]

_WORDS = {
    "xywh": "x, y, width and height",
    "corners": "corners (x0, y0, x1, y1)",
    "centers": "centers and sizes (center x, center y, width, height)",
}
_LARGEST_FRACTION = 1.5  # An outline may leave the image a little.
_FITTING = 0.75  # the mean IoU between boxes and their masks' extents that shows a form
_FEWEST_BARE_BOXES = 5  # that can show a form with no masks


class Form(NamedTuple):
    """How one file writes its boxes and polygons."""

    boxes: str = "xywh"
    box_fractions: bool = False
    polygon_fractions: bool = False
    doubtful: bool = False  # Most boxes miss their masks, in any form.

    def box(self, numbers: Sequence[float], height: int, width: int) -> Box:
        """x, y, width and height, in pixels."""
        x, y, w, h = numbers
        if self.box_fractions:
            x, y, w, h = (round(each, 3) for each in (x * width, y * height, w * width, h * height))
        if self.boxes == "corners":
            return x, y, w - x, h - y
        return (x - w / 2, y - h / 2, w, h) if self.boxes == "centers" else (x, y, w, h)


class _Annotation(msgspec.Struct):
    segmentation: Any = None
    bbox: Optional[list[float]] = None
    area: Any = None


class _Seen(NamedTuple):
    size: Size
    box: Optional[list[float]]
    extent: Optional[np.ndarray]  # x0, y0, x1, y1 of its segmentation
    is_polygon: bool
    area: Any

    def scaled(self) -> _Seen:
        """With a polygon's extent turned from fractions to pixels."""
        return self._replace(extent=np.tile(self.size[::-1], 2) * self.extent) if self.is_polygon else self


def find_form(sample: Sequence[tuple[msgspec.Raw, Size]], chosen: str | None) -> tuple[Form, list[str]]:
    """The form of the file that these annotations are from, and a warning if it is not COCO's own."""
    seen = [each for each in (_look(raw, size) for raw, size in sample) if each]
    fractions = _are_fractions([each.extent for each in seen if each.is_polygon])
    seen = [each.scaled() for each in seen] if fractions else seen
    boxed = [each for each in seen if each.box]
    in_fractions = _are_fractions([each.box for each in boxed])
    forms = [Form(name, in_fractions, fractions) for name in ([chosen] if chosen else _WORDS)]
    masked = [each for each in boxed if each.extent is not None]
    form = _by_masks(forms, masked) if masked else _by_boxes(forms, boxed)
    said = ["its polygons are fractions of the image's size"] * fractions
    if form.box_fractions or (form.boxes != "xywh" and not chosen):
        said.append(f"its boxes are {_WORDS[form.boxes]}{' as fractions' * form.box_fractions}")
    choice = "" if masked or not boxed else " No mask confirms it; --box-form xywh|corners|centers decides."
    return form, [f"{' and '.join(said)}, not as COCO has them, and were read so.{choice}"] if said else []


def _look(raw: msgspec.Raw, size: Size) -> _Seen | None:
    """Nothing for an annotation that is bad: it is reported when its turn comes."""
    if len(raw) > MAX_NUMBERS // 10 or size[0] * size[1] > MAX_PIXELS:
        return None
    try:
        annotation = msgspec.json.decode(raw, type=_Annotation, strict=False)
        shape = read_shape(annotation.segmentation, *size, Report())
    except (BadItem, ValueError, RecursionError, msgspec.DecodeError):
        return None
    extent = None
    if shape.polygons:
        points = np.concatenate(shape.polygons).reshape(-1, 2)
        extent = np.concatenate((points.min(axis=0), points.max(axis=0)))
    elif shape.edges is not None and len(shape.edges):
        extent = np.array(rle.bounds(shape.edges, size[1]), float)
    box = annotation.bbox or []
    usable = len(box) == 4 and any(box) and all(abs(number) < MAX_PIXELS for number in box)
    return _Seen(size, box if usable else None, extent, bool(shape.polygons), annotation.area)


def _are_fractions(rows: Sequence[Any]) -> bool:
    numbers = np.array(rows, float)
    return bool(len(rows) and np.abs(numbers).max() <= _LARGEST_FRACTION and (numbers % 1).any())


def _corners(form: Form, seen: Sequence[_Seen]) -> np.ndarray:
    boxes = np.array([form.box(each.box or (), *each.size) for each in seen])
    return np.hstack((boxes[:, :2], boxes[:, :2] + boxes[:, 2:]))


def _by_masks(forms: list[Form], seen: Sequence[_Seen]) -> Form:
    """The form in which the boxes fit their masks. The first, COCO's own, has the benefit of the doubt."""
    extents = np.array([each.extent for each in seen])
    fits = [_mean_iou(_corners(form, seen), extents) for form in forms]
    if max(fits) >= _FITTING:
        return next(form for form, fit in zip(forms, fits) if fit >= max(fits) - 0.01)
    margins = (extents - _corners(forms[0], seen)) * [1, 1, -1, -1]
    missing = np.count_nonzero(margins.min(axis=1) < -2)
    return forms[0]._replace(doubtful=2 * int(missing) > len(seen))


def _mean_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Boxes are grown by a pixel, so that rounding does not decide for small ones."""

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (ends - starts + 2).clip(0).prod(axis=1)

    shared = area(np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:])
    both = area(first[:, :2], first[:, 2:]) + area(second[:, :2], second[:, 2:])
    return float(np.mean(shared / (both - shared)))


def _by_boxes(forms: list[Form], seen: Sequence[_Seen]) -> Form:
    """With no masks: the form that gives the stated areas, or in which the boxes lie inside their images."""
    if not seen:
        return forms[0]
    sides = np.array([each.size[::-1] for each in seen])
    areas = np.array(
        [
            each.area if isinstance(each.area, (int, float)) and 1 < each.area < MAX_PIXELS else -1
            for each in seen
        ]
    )
    inside, of_area = [], []
    for form in forms:
        starts, ends = np.hsplit(_corners(form, seen), 2)
        inside.append(
            ((starts < ends) & (starts >= -0.02 * sides) & (ends <= 1.02 * sides)).all(axis=1).mean()
        )
        of_area.append(np.isclose((ends - starts).prod(axis=1), areas, rtol=0.02).mean())
    for form, fit, area_fit in zip(forms[1:], inside[1:], of_area[1:]):
        overhanging = len(seen) >= _FEWEST_BARE_BOXES and inside[0] <= 0.8
        if fit == 1 and (overhanging or (area_fit == 1 and of_area[0] < 0.5)):
            return form
    return forms[0]
