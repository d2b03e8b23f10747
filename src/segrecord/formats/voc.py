"""Pascal VOC's masks as CVAT exchanges them: a PNG for each image, and labelmap.txt, which names the colors.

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

import numpy as np
from PIL import Image

from segrecord.core.labels import IGNORE_NAME, LabelSpace
from segrecord.formats.label_images import pack_colors, voc_color
from segrecord.formats.text_files import read_text

_LINE = re.compile(r"^(?!#)([^:\n]*):(\d{1,3}),(\d{1,3}),(\d{1,3}):", re.MULTILINE)


def read_labelmap(path: Path) -> dict[int, str]:
    """The names in a labelmap.txt, by their packed colors."""
    lines = _LINE.findall(read_text(path))
    return {int(pack_colors(np.array(color, np.int32))): name for name, *color in lines}


def labelmap_names(labels: LabelSpace) -> dict[int, str]:
    """What labelmap.txt calls each label. Without a line for ignore, a class "void" would be taken for it."""
    names = {label: re.sub(r"^#|[:\r\n]", "_", name) for label, name in enumerate(labels.names)}
    return {**names, labels.ignore: IGNORE_NAME}


def labelmap_text(labels: LabelSpace) -> str:
    colors = _colors(labels.ignore)
    lines = [
        f"{name}:{','.join(map(str, colors[label]))}::" for label, name in labelmap_names(labels).items()
    ]
    return "\n".join(["# label:color_rgb:parts:actions", *lines, ""])


def encode_mask(label_map: np.ndarray, labels: LabelSpace) -> bytes:
    """A PNG in the colors of `labelmap_text`. If the labels fit 8 bits, they are its palette's indices."""
    colors, buffer = _colors(labels.ignore), io.BytesIO()
    if len(colors) <= 2**8:
        mask = Image.fromarray(label_map.astype(np.uint8, copy=False))
        mask.putpalette(colors.tobytes())
    else:
        mask = Image.fromarray(colors[label_map])
    mask.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


@functools.cache
def _colors(highest: int) -> np.ndarray:
    """uint8 [highest + 1, 3]: VOC's colors, whose unused low bits tell the labels past 255 apart."""
    pages = (divmod(label, 256) for label in range(highest + 1))
    packed = (voc_color(index) | page % 16 | page // 16 << 8 for page, index in pages)
    return np.array([tuple(color.to_bytes(3, "little")) for color in packed], np.uint8)
