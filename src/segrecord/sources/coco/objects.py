"""COCO annotations to drafts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Union

import msgspec

from segrecord.core.limits import MAX_NUMBERS
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.formats.coco import Id, Shape, check_in_pixels, filled, read_shape, refuse_fractions, same_id
from segrecord.formats.text_files import entry
from segrecord.sources.base import Draft, Labels, check_edge_count, check_object_count
from segrecord.sources.coco.forms import Form

_Unfilled = tuple[Draft, Shape]  # a draft that lacks its `edges`, and where they come from

_COCO = Form()
_GROUP_OUTLINE = 100_000
_FLAGS: dict[object, bool] = {
    None: False,
    "": False,
    0: False,
    1: True,
    "0": False,
    "1": True,
    "false": False,
    "true": True,
}


class _Name(msgspec.Struct):
    id: Union[Id, None] = None


class _Annotation(msgspec.Struct):
    category_id: Id
    segmentation: Any = None
    bbox: Union[list[float], Literal[""], None] = None
    area: Union[float, str, None] = None
    iscrowd: Union[bool, float, str, None] = None
    image_id: msgspec.Raw = msgspec.Raw()  # only so that a second one is noticed


def name_of(raw: msgspec.Raw) -> str:
    """What to call an annotation in a message, if it has an id."""
    try:
        known = entry(raw, _Name, repeats=True).id
    except BadItem:
        return ""
    return "" if known is None else f"annotation {known}"


@dataclass(frozen=True)
class CocoLabels:
    """The annotations of one image, still as JSON."""

    path: Path
    labels: Mapping[str, int]  # by category id
    annotations: Sequence[msgspec.Raw]
    form: Form = _COCO
    files: Sequence[Path] = ()  # The annotations are here, so an edit elsewhere in the file redoes nothing.

    def fingerprint(self) -> object:
        return b"".join(self.annotations), self.form

    def read(self, height: int, width: int, report: Report) -> Labels:
        check_object_count(len(self.annotations))
        drafts: list[Draft] = []
        edges = 0
        for group in self._groups(height, width, report):
            for (draft, _), mask in zip(group, filled([shape for _, shape in group], height, width)):
                drafts.append(replace(draft, edges=mask))
                edges += 0 if mask is None else len(mask)
            check_edge_count(edges)
        return Labels(drafts)

    def _groups(self, height: int, width: int, report: Report) -> Iterator[list[_Unfilled]]:
        """The good annotations, in groups that take little memory to fill."""
        group: list[_Unfilled] = []
        outline = 0.0
        for number, raw in enumerate(self.annotations):
            name = name_of(raw) or f"its annotation number {number + 1}"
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
        annotation = entry(raw, _Annotation)
        label = self.labels.get(same_id(annotation.category_id))
        if label is None:
            cause = f"its category_id {annotation.category_id} is not among the categories"
            raise BadItem(Kind.UNKNOWN_CLASS, cause)
        box = annotation.bbox or None
        if box and len(box) != 4:
            raise BadItem(Kind.BAD_BOX, f"its bbox has {len(box)} numbers, not x, y, width and height")
        flag = annotation.iscrowd.lower() if isinstance(annotation.iscrowd, str) else annotation.iscrowd
        if flag not in _FLAGS:
            raise BadItem(Kind.BAD_ENTRY, f"its iscrowd is {annotation.iscrowd!r}, not 0 or 1")
        shape = read_shape(annotation.segmentation, height, width, report, self.form.polygon_fractions)
        if not self.form.polygon_fractions:
            check_in_pixels(shape, height, width)
        if box and shape.polygons is None and shape.edges is None and not self.form.box_fractions:
            refuse_fractions([box], height, width)
        draft = Draft(
            name=name,
            label=label,
            edges=None,
            box=self.form.box(box, height, width) if box else None,
            crowd=_FLAGS[flag],
            area=_area(annotation.area) if self.form == _COCO else None,
            overhangs=shape.overhangs,
            box_is_doubtful=self.form.doubtful,
        )
        return draft, shape


def _area(stated: float | str | None) -> float | None:
    """The mask knows its area, so one that is not a number counts as absent."""
    try:
        return float(stated or 0) or None
    except ValueError:
        return None
