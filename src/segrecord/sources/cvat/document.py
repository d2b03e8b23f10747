"""Reading CVAT's XML an element at a time. Shapes are kept as short JSON, until a worker needs them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Optional
from xml.etree.ElementTree import Element, ParseError

import msgspec
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from segrecord.core.errors import DataError


class Frame(NamedTuple):
    name: str
    size: Optional[tuple[int, int]]  # height and width
    shapes: list[bytes]  # each one's attributes, with its element's name as `tag`


@dataclass
class Document:
    labels: list[str] = field(default_factory=list)  # as declared
    used: set[str] = field(default_factory=set)
    subset: str = ""  # of a lone task or job
    tasks: int = 0
    subsets: dict[str, list[Frame]] = field(default_factory=dict)
    tracked: dict[int, list[bytes]] = field(default_factory=dict)  # the tracks' shapes in each frame
    # A track, and two frames between which it has no shape:
    jumps: list[tuple[str, int, int]] = field(default_factory=list)


def read_document(path: Path) -> Document:
    document = Document()
    readers = {"meta": _read_meta, "image": _read_image, "track": _read_track}
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                if event == "end" and depth == 1:
                    if element.tag in readers:
                        readers[element.tag](element, document)
                    element.clear()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except DefusedXmlException:
        raise DataError(f"{path} declares XML entities, which CVAT never does", "Export it again.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"the XML is cut off or wrong: {error}", "Export it again.", file=path) from None
    return document


def _read_meta(meta: Element, document: Document) -> None:
    # A skeleton's points are declared as labels too, each with its parent.
    declared = [each for each in meta.iterfind(".//labels/label") if not each.findtext("parent")]
    document.labels = list(dict.fromkeys(each.findtext("name", "").strip() for each in declared))
    document.tasks = len(meta.findall(".//task"))
    subsets = {(each.text or "").strip() for each in meta.iterfind(".//subset")}
    document.subset = subsets.pop() if len(subsets) == 1 else ""


def _read_image(image: Element, document: Document) -> None:
    name = image.get("name", "")
    size = _whole(image, "height", f"the image '{name}'"), _whole(image, "width", f"the image '{name}'")
    shapes = [_packed(shape, {}, document) for shape in image if shape.tag not in ("tag", "attribute")]
    document.subsets.setdefault(image.get("subset", ""), []).append(
        Frame(name, size if min(size) > 0 else None, shapes)
    )


def _read_track(track: Element, document: Document) -> None:
    id = track.get("id", "")
    shared = {key: track.get(key, "") for key in ("label", "group_id")}
    shapes = [(_whole(shape, "frame", f"track {id}"), shape) for shape in track if shape.tag != "attribute"]
    before = None
    for frame, shape in sorted(shapes, key=lambda pair: pair[0]):
        if before is not None and frame > before + 1:
            document.jumps.append((id, before, frame))
        before = None if shape.get("outside") == "1" else frame
        if before is not None:
            document.tracked.setdefault(frame, []).append(_packed(shape, shared, document))


def _packed(shape: Element, shared: dict[str, str], document: Document) -> bytes:
    attributes = {**shape.attrib, **shared, "tag": shape.tag}
    attributes["label"] = attributes.get("label", "").strip()
    document.used.update(filter(None, [attributes["label"]]))
    return msgspec.json.encode(attributes)


def _whole(element: Element, key: str, owner: str) -> int:
    try:
        return int(float(element.get(key) or 0))
    except (ValueError, OverflowError):
        raise ValueError(f"the {key} of {owner} is '{element.get(key)}'") from None
