"""Finding and listing datasets: a source for each kind. `base.Source` says what a source offers."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from segrecord.sources.base import Source

# Each format's name and module. Modules are imported on demand, so that `--help` stays quick.
FORMATS = {
    "coco": "coco",
    "coco-panoptic": "coco_panoptic",
    "yolo": "yolo",
    "labelme": "labelme",
    "cvat": "cvat",
    "via": "via",
    "isat": "isat",
    "sa1b": "sa1b",
    "kaggle": "kaggle",
    "cityscapes": "cityscapes",
    "mapillary": "mapillary",
    "davis": "davis",
    "folders": "folders",
    "modelzoo": "modelzoo",
}


def load(format: str) -> Source:
    """The source that reads one of `FORMATS`."""
    return cast("Source", importlib.import_module(f"{__name__}.{FORMATS[format]}"))
