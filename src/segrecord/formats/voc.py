"""Pascal VOC: a mask and an XML file for each image, and CVAT's labelmap.txt, which names the colors.

    # label:color_rgb:parts:actions
    background:0,0,0::
    cat:128,0,0::

`read_labelmap` is strict, and takes every name as it stands. A dataset's class table may have many other
forms, and is read by `sources.masks`.
"""

from __future__ import annotations

import functools
import io
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree
from PIL import Image

from segrecord.core.labels import IGNORE_NAME, LabelSpace
from segrecord.core.problems import BadItem, Kind
from segrecord.core.record import BACKGROUND
from segrecord.formats.label_images import pack_colors, voc_color
from segrecord.formats.text_files import read_text

_LINE = re.compile(r"^(?!#)([^:\n]*):(\d{1,3}),(\d{1,3}),(\d{1,3}):", re.MULTILINE)

XML_FOLDER = "Annotations"
CLASSES = (
    BACKGROUND, "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip


def read_labelmap(path: Path) -> dict[int, str]:
    """The names in a labelmap.txt, by their packed colors."""
    lines = _LINE.findall(read_text(path))
    return {int(pack_colors(np.array(color, np.int32))): name for name, *color in lines}


def labelmap_names(labels: LabelSpace) -> dict[int, str]:
    """What labelmap.txt calls each label. Without a line for ignore, a class "void" would be taken for it."""
    names = {label: re.sub(r"^#|[:\r\n]", "_", name) for label, name in enumerate(labels.names)}
    return {**names, labels.ignore: IGNORE_NAME}


def labelmap_text(labels: LabelSpace) -> str:
    colors = palette(labels.ignore)
    lines = ["{}:{},{},{}::".format(name, *colors[label]) for label, name in labelmap_names(labels).items()]
    return "\n".join(["# label:color_rgb:parts:actions", *lines, ""])


def encode_mask(label_map: np.ndarray, labels: LabelSpace) -> bytes:
    """A PNG in the colors of `labelmap_text`. If the labels fit 8 bits, they are its palette's indices."""
    colors, buffer = palette(labels.ignore), io.BytesIO()
    if len(colors) <= 2**8:
        mask = Image.fromarray(label_map.astype(np.uint8, copy=False))
        mask.putpalette(colors.tobytes())
    else:
        mask = Image.fromarray(colors[label_map])
    mask.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


@functools.cache
def palette(highest: int) -> np.ndarray:
    """uint8 [highest + 1, 3]: VOC's colors, whose unused low bits tell the labels past 255 apart."""
    pages = (divmod(label, 256) for label in range(highest + 1))
    packed = (voc_color(index) | page % 16 | page // 16 << 8 for page, index in pages)
    return np.array([tuple(color.to_bytes(3, "little")) for color in packed], np.uint8)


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
