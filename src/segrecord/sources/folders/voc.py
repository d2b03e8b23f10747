"""Pascal VOC's XML files: whether an image has masks, and the classes of its objects."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from segrecord.core.problems import BadItem, Kind
from segrecord.sources.folders.matching import Pairs
from segrecord.sources.image_search import folder_named, some_of


class VocObject(NamedTuple):
    name: str
    corners: tuple[float, ...]  # x0, y0, x1, y1, or nothing


def xml_folder(root: Path) -> Path | None:
    return folder_named(root, "Annotations")


def read_objects(path: Path) -> list[VocObject]:
    """In the file's order, which is that of their numbers in SegmentationObject/. Raises `BadItem`."""
    objects: list[VocObject] = []
    for each in _parse(path).findall("object"):
        name = each.findtext("name", "").strip()
        if not name:
            raise BadItem(Kind.BAD_ENTRY, f"its object number {len(objects) + 1} has no name", path)
        try:
            sides = ("xmin", "ymin", "xmax", "ymax")
            corners = tuple(float(each.findtext(f"bndbox/{side}", "")) for side in sides)
        except ValueError:
            corners = ()
        objects.append(VocObject(name, corners))
    return objects


def without_boxes_only(found: Pairs, root: Path) -> Pairs:
    """Most of VOC's images have boxes and no masks. Their XML says so."""
    folder = xml_folder(root)
    if folder is None or not any(pair.masks for pair in found.pairs):
        return found
    left = [
        pair.key for pair in found.pairs if not pair.masks and _is_unsegmented(folder / f"{pair.key}.xml")
    ]
    if not left:
        return found
    gone = set(left)
    warning = f"images that have no mask, and no <segmented>1 in their XML, were left out: {some_of(left)}."
    pairs = [pair for pair in found.pairs if pair.key not in gone]
    return replace(found, pairs=pairs, warnings=[*found.warnings, warning])


def _is_unsegmented(path: Path) -> bool:
    try:
        return _parse(path).findtext("segmented", "").strip() != "1"
    except BadItem:
        return False


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except OSError as error:
        raise BadItem(Kind.MISSING_LABEL, f"its XML file cannot be read: {error.strerror}", path) from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadItem(Kind.BAD_LABEL, f"its XML file cannot be read: {error}", path) from None
