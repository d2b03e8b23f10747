"""The objects of one image in a COCO file, and the notation that the file's numbers are in.

Scripts often write boxes as corners or centers, or everything as fractions of the image's size.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Optional

import msgspec
import numpy as np

from segrecord.core import rle
from segrecord.core.limits import MAX_NUMBERS, MAX_PIXELS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.coco import (
    CocoAnnotation,
    Segmentation,
    annotation_name,
    check_in_pixels,
    filled,
    id_text,
    read_segmentation,
    refuse_fractions,
)
from segrecord.formats.text_files import read_entry
from segrecord.sources.base import Draft, Labels, check_edge_count, check_object_count

SAMPLE = 200  # annotations that decide a file's notation

Box = tuple[float, float, float, float]
Size = tuple[int, int]

_BOX_FORMS = {
    "xywh": "x, y, width and height",
    "corners": "corners (x0, y0, x1, y1)",
    "centers": "centers and sizes (center x, center y, width, height)",
}
_LARGEST_FRACTION = 1.5  # An outline may leave the image a little.
_FITTING = 0.75  # the mean IoU between boxes and their masks' extents that shows a form
_FEWEST_BARE_BOXES = 5  # that can show a form with no masks
_GROUP_OUTLINE = 100_000  # pixels of outline that are filled in one call
_CROWD_FLAGS: dict[object, bool] = {
    None: False,
    "": False,
    0: False,
    1: True,
    "0": False,
    "1": True,
    "false": False,
    "true": True,
}
_Unfilled = tuple[Draft, Segmentation]  # a draft that lacks its `edges`, and where they come from


class Notation(NamedTuple):
    """How one file writes its boxes and polygons."""

    boxes: str = "xywh"  # or "corners" or "centers"
    box_fractions: bool = False
    polygon_fractions: bool = False
    doubtful: bool = False  # Most boxes miss their masks, in any notation.

    def box(self, numbers: Sequence[float], height: int, width: int) -> Box:
        """x, y, width and height, in pixels."""
        x, y, w, h = numbers
        if self.box_fractions:
            x, y, w, h = (round(pixels, 3) for pixels in (x * width, y * height, w * width, h * height))
        if self.boxes == "corners":
            return x, y, w - x, h - y
        return (x - w / 2, y - h / 2, w, h) if self.boxes == "centers" else (x, y, w, h)


_STANDARD = Notation()


@dataclass(frozen=True)
class CocoLabels:
    """The annotations of one image, still as JSON."""

    path: Path
    labels: Mapping[str, int]  # by category id
    annotations: Sequence[msgspec.Raw]
    notation: Notation = _STANDARD
    files: Sequence[Path] = ()  # The annotations are here, so an edit elsewhere in the file redoes nothing.

    def fingerprint(self) -> object:
        return b"".join(self.annotations), self.notation

    def read(self, height: int, width: int, report: Report) -> Labels:
        check_object_count(len(self.annotations))
        drafts: list[Draft] = []
        edges = 0
        for group in self._groups(height, width, report):
            masks = filled([segmentation for _, segmentation in group], height, width)
            for (draft, _), mask in zip(group, masks):
                drafts.append(replace(draft, edges=mask))
                edges += 0 if mask is None else len(mask)
            check_edge_count(edges)
        return Labels(drafts)

    def _groups(self, height: int, width: int, report: Report) -> Iterator[list[_Unfilled]]:
        """The good annotations, in groups that take little memory to fill."""
        group: list[_Unfilled] = []
        outline = 0.0
        for number, raw in enumerate(self.annotations):
            name = annotation_name(raw) or f"its annotation number {number + 1}"
            with report.item(self.path, name):
                group.append(self._unfilled(name, raw, height, width, report))
                outline += group[-1][1].outline
            if outline > _GROUP_OUTLINE:
                yield group
                group, outline = [], 0.0
        yield group

    def _unfilled(self, name: str, raw: msgspec.Raw, height: int, width: int, report: Report) -> _Unfilled:
        if len(raw) > MAX_NUMBERS and sum(map(bytes(raw).count, (b",", b"[", b"{"))) > MAX_NUMBERS:
            raise BadItem(Kind.OVER_LIMIT, f"it holds more numbers than the limit of {MAX_NUMBERS:,}")
        annotation = read_entry(raw, CocoAnnotation)
        label = self.labels.get(id_text(annotation.category_id))
        if label is None:
            cause = f"its category_id {annotation.category_id} is not among the categories"
            raise BadItem(Kind.UNKNOWN_CLASS, cause)
        box = annotation.bbox or None
        if box and len(box) != 4:
            raise BadItem(Kind.BAD_BOX, f"its bbox has {len(box)} numbers, not x, y, width and height")
        flag = annotation.iscrowd.lower() if isinstance(annotation.iscrowd, str) else annotation.iscrowd
        if flag not in _CROWD_FLAGS:
            raise BadItem(Kind.BAD_ENTRY, f"its iscrowd is {annotation.iscrowd!r}, not 0 or 1")
        notation = self.notation
        fractions = notation.polygon_fractions
        segmentation = read_segmentation(annotation.segmentation, height, width, report, fractions)
        if not fractions:
            check_in_pixels(segmentation, height, width)
        box_is_mask = segmentation.polygons is None and segmentation.edges is None
        if box and box_is_mask and not notation.box_fractions:
            refuse_fractions([box], height, width)
        draft = Draft(
            name=name,
            label=label,
            edges=None,
            box=notation.box(box, height, width) if box else None,
            crowd=_CROWD_FLAGS[flag],
            area=_area(annotation.area) if notation == _STANDARD else None,
            overhangs=segmentation.overhangs,
            box_is_doubtful=notation.doubtful,
        )
        return draft, segmentation


def _area(stated: float | str | None) -> float | None:
    """The mask knows its area, so one that is not a number counts as absent."""
    try:
        return float(stated or 0) or None
    except ValueError:
        return None


class _SampledAnnotation(msgspec.Struct):
    segmentation: Any = None
    bbox: Optional[list[float]] = None
    area: Any = None


class _Measured(NamedTuple):
    """What one annotation shows of its file's notation."""

    size: Size
    box: Optional[list[float]]
    extent: Optional[np.ndarray]  # x0, y0, x1, y1 of its segmentation
    is_polygon: bool
    area: Any

    def in_pixels(self) -> _Measured:
        """With a polygon's extent turned from fractions to pixels."""
        return self._replace(extent=np.tile(self.size[::-1], 2) * self.extent) if self.is_polygon else self


def find_notation(
    path: Path, sample: Sequence[tuple[msgspec.Raw, Size]], box_form: str | None, report: Report
) -> Notation:
    """The notation of the file that these annotations are from, with a warning if it is not COCO's own.

    One object cannot show it, so this is a heuristic over a sample of the whole file:

    1. Polygons, or boxes, are fractions if none of their numbers is over 1.5, and some are not whole.
    2. Boxes have the form that the user chose, or else the one in which they best fit their masks.
    3. Without any masks, they have the form that gives the stated areas, or keeps them inside their images.
       This fails for corners that have no areas and all lie in the upper left, where both forms fit.
    """
    sampled = list(filter(None, (_measure(raw, size) for raw, size in sample)))
    polygon_fractions = _are_fractions([measured.extent for measured in sampled if measured.is_polygon])
    if polygon_fractions:
        sampled = [measured.in_pixels() for measured in sampled]
    boxed = [measured for measured in sampled if measured.box]
    masked = [measured for measured in boxed if measured.extent is not None]
    box_fractions = _are_fractions([measured.box for measured in boxed])
    forms = [box_form] if box_form else list(_BOX_FORMS)
    candidates = [Notation(form, box_fractions, polygon_fractions) for form in forms]
    notation = _by_masks(candidates, masked) if masked else _by_boxes(candidates, boxed)

    oddities = []
    if polygon_fractions:
        oddities.append("its polygons are fractions of the image's size")
    if box_fractions:
        oddities.append(f"its boxes are {_BOX_FORMS[notation.boxes]} as fractions")
    elif notation.boxes != "xywh" and not box_form:
        oddities.append(f"its boxes are {_BOX_FORMS[notation.boxes]}")
    if oddities:
        warning = f"{path}: {' and '.join(oddities)}, not as COCO has them, and were read so."
        if boxed and not masked:
            warning += " No mask confirms it; --box-form xywh|corners|centers decides."
        report.warn(warning)
    return notation


def _measure(raw: msgspec.Raw, size: Size) -> _Measured | None:
    """None for a bad annotation, which is reported when its image is read."""
    if len(raw) > MAX_NUMBERS // 10 or size[0] * size[1] > MAX_PIXELS:
        return None
    try:
        annotation = msgspec.json.decode(raw, type=_SampledAnnotation, strict=False)
        segmentation = read_segmentation(annotation.segmentation, *size, Report())
    except (BadItem, ValueError, RecursionError, msgspec.DecodeError):
        return None
    extent = None
    if segmentation.polygons:
        points = np.concatenate(segmentation.polygons).reshape(-1, 2)
        extent = np.concatenate((points.min(axis=0), points.max(axis=0)))
    elif segmentation.edges is not None and len(segmentation.edges):
        extent = np.array(rle.bounds(segmentation.edges, size[1]), float)
    box = annotation.bbox or []
    usable = len(box) == 4 and any(box) and all(abs(number) < MAX_PIXELS for number in box)
    return _Measured(size, box if usable else None, extent, bool(segmentation.polygons), annotation.area)


def _are_fractions(rows: Sequence[Any]) -> bool:
    numbers = np.array(rows, float)
    return bool(len(rows) and np.abs(numbers).max() <= _LARGEST_FRACTION and (numbers % 1).any())


def _corners(notation: Notation, sampled: Sequence[_Measured]) -> np.ndarray:
    boxes = np.array([notation.box(measured.box or (), *measured.size) for measured in sampled])
    return np.hstack((boxes[:, :2], boxes[:, :2] + boxes[:, 2:]))


def _by_masks(candidates: list[Notation], sampled: Sequence[_Measured]) -> Notation:
    """The form in which the boxes fit their masks. The first, COCO's own, has the benefit of the doubt."""
    extents = np.array([measured.extent for measured in sampled])
    fits = [_mean_iou(_corners(notation, sampled), extents) for notation in candidates]
    if max(fits) >= _FITTING:
        return next(notation for notation, fit in zip(candidates, fits) if fit >= max(fits) - 0.01)
    margins = (extents - _corners(candidates[0], sampled)) * [1, 1, -1, -1]
    missing = np.count_nonzero(margins.min(axis=1) < -2)
    return candidates[0]._replace(doubtful=2 * int(missing) > len(sampled))


def _mean_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Boxes are grown by a pixel, so that rounding does not decide for small ones."""

    def area(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return (ends - starts + 2).clip(0).prod(axis=1)

    shared = area(np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:])
    both = area(first[:, :2], first[:, 2:]) + area(second[:, :2], second[:, 2:])
    return float(np.mean(shared / (both - shared)))


def _by_boxes(candidates: list[Notation], sampled: Sequence[_Measured]) -> Notation:
    """With no masks: the form that gives the stated areas, or in which the boxes lie inside their images."""
    if not sampled:
        return candidates[0]
    sides = np.array([measured.size[::-1] for measured in sampled])
    stated = [measured.area for measured in sampled]
    areas = [area if isinstance(area, (int, float)) and 1 < area < MAX_PIXELS else -1 for area in stated]
    inside, of_area = [], []
    for notation in candidates:
        starts, ends = np.hsplit(_corners(notation, sampled), 2)
        inside.append(
            ((starts < ends) & (starts >= -0.02 * sides) & (ends <= 1.02 * sides)).all(axis=1).mean()
        )
        of_area.append(np.isclose((ends - starts).prod(axis=1), areas, rtol=0.02).mean())
    for notation, fit, area_fit in zip(candidates[1:], inside[1:], of_area[1:]):
        overhanging = len(sampled) >= _FEWEST_BARE_BOXES and inside[0] <= 0.8
        if fit == 1 and (overhanging or (area_fit == 1 and of_area[0] < 0.5)):
            return notation
    return candidates[0]
