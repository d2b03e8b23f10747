"""Pascal VOC's Annotations/<image>.xml: whether an image has masks, and its objects' classes and boxes."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from segrecord.core.problems import BadItem, Kind

FOLDER = "Annotations"


class VocObject(NamedTuple):
    name: str
    corners: tuple[float, ...]  # x0, y0, x1, y1, or nothing


def read_objects(path: Path) -> list[VocObject]:
    """In the file's order, which is that of their numbers in SegmentationObject/. Raises `BadItem`."""
    objects: list[VocObject] = []
    for element in _parse(path).findall("object"):
        name = element.findtext("name", "").strip()
        if not name:
            raise BadItem(Kind.BAD_ENTRY, f"its object number {len(objects) + 1} has no name", path)
        try:
            sides = ("xmin", "ymin", "xmax", "ymax")
            corners = tuple(float(element.findtext(f"bndbox/{side}", "")) for side in sides)
        except ValueError:
            corners = ()
        objects.append(VocObject(name, corners))
    return objects


def is_unsegmented(path: Path) -> bool:
    """Whether the file says that its image has no masks. A missing or damaged file does not."""
    try:
        return _parse(path).findtext("segmented", "").strip() != "1"
    except BadItem:
        return False


def _parse(path: Path) -> Element:
    try:
        return ElementTree.parse(path).getroot()
    except OSError as error:
        raise BadItem(Kind.MISSING_LABEL, f"its XML file cannot be read: {error.strerror}", path) from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadItem(Kind.BAD_LABEL, f"its XML file cannot be read: {error}", path) from None
