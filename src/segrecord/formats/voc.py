"""CVAT's labelmap.txt."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from segrecord.core.labels import IGNORE_NAME, LabelSpace
from segrecord.formats.label_images import pack_colors, voc_color
from segrecord.formats.text_files import read_text


def _color(label: int) -> tuple[int, ...]:
    """VOC's, whose unused low bits tell the labels past 255 apart."""
    page, index = divmod(label, 256)
    return tuple((voc_color(index) | page % 16 | page // 16 << 8).to_bytes(3, "little"))


def labelmap_names(labels: LabelSpace) -> dict[int, str]:
    """What labelmap.txt calls each label. Without a line for ignore, a class "void" would be taken for it."""
    names = {label: re.sub(r"^#|[:\r\n]", "_", name) for label, name in enumerate(labels.names)}
    return {**names, labels.ignore: IGNORE_NAME}


def read_labelmap(path: Path) -> dict[int, str]:
    """The names in a labelmap.txt, by their packed colors."""
    lines = re.findall(r"^(?!#)([^:\n]*):(\d{1,3}),(\d{1,3}),(\d{1,3}):", read_text(path), re.MULTILINE)
    return {int(pack_colors(np.array(color, np.int32))): name for name, *color in lines}
