"""The options of a conversion that decide what its records hold: the `convert:` section."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, Optional

from segrecord.config.typed import at_least
from segrecord.core.tasks import Task


@dataclass(frozen=True)
class ConvertOptions:
    format: str = "auto"
    task: Optional[Task] = None
    classes: Optional[tuple[str, ...]] = None  # keep only these, numbered in this order
    clear_crowd: bool = False  # instances: treat crowds as ordinary objects
    panoptic_crowd: Literal["ignore", "zero"] = "ignore"  # crowds are ignored, or instance 0 of their class
    cityscapes_labels: Optional[Literal["fine", "coarse"]] = None  # None: fine where a split has them
    davis_year: Optional[Literal[2016, 2017]] = None  # None: the latest that has lists
    davis_resolution: Optional[Literal["480p", "full"]] = None  # None: 480p if it is there
    exif: Literal["upright", "stored"] = "upright"  # where the labelled size fits both
    keep_bytes: bool = False  # store PNG and other lossless files as they are
    shard_rows: Optional[int] = None
    white_level: Optional[float] = None  # the value that is white in images of more than 8 bits; None: 65535
    bands: Optional[tuple[int, ...]] = None  # the bands of a TIFF that are red, green and blue, from 1
    box_form: Optional[Literal["xywh", "corners", "centers"]] = None  # COCO's bbox; None: as the masks show
    class_attribute: Optional[str] = None  # VIA: the region attribute that holds the class
    masks: Optional[str] = None  # mask folders: the folder's name or the files' suffix, where several fit
    mask_white: Optional[Literal["object", "ignore"]] = None  # what 255 is in masks; None: the masks decide
    mask_palette: Optional[Literal["indices", "colors"]] = None  # None: indices where the palettes agree
    mapillary_version: Optional[Literal["v1.2", "v2.0"]] = None  # None: the latest that is there

    def __post_init__(self) -> None:
        at_least(self, 1, "shard_rows")
        if self.classes is not None and (not self.classes or len(set(self.classes)) < len(self.classes)):
            raise ValueError("classes must list at least one name, and each name once")
        if self.white_level is not None and not 0 < self.white_level < math.inf:
            raise ValueError(f"white_level must be a number above 0, not {self.white_level}")
        if self.bands is not None and (len(self.bands) != 3 or min(self.bands) < 1):
            raise ValueError("bands must list three band numbers, counted from 1, such as 3,2,1")
