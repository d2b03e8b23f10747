"""Masks that number each image's objects, as VOC's SegmentationObject/ does.

`InstanceMask` reads the objects. Their classes come from a second mask (`FromClassMask`), from VOC's XML
(`FromXml`), or are all one. White may be an object or the outline of objects, which `settle_white` decides
for the whole dataset.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np

from segrecord.core import rle
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions
from segrecord.formats import voc
from segrecord.formats.label_images import (
    VOC_PALETTE,
    WHITES,
    LabelImage,
    check_size,
    has_colors,
    pack_colors,
)
from segrecord.sources.base import Draft, LabelReader, Labels, check_object_count
from segrecord.sources.masks.class_tables import GRAY
from segrecord.sources.masks.readers import MaskDecoder
from segrecord.sources.masks.survey import flat_areas, scan
from segrecord.sources.named_files import some_of

_PURITY = 0.9  # A heuristic for masks that disagree: this share of an object's pixels must have one class.
_WHITE_COLOR = 2 * 255 * GRAY  # the id that `_object_ids` gives white among other colors
_DISAGREE = "The two files disagree: export both again."


@dataclass(frozen=True)
class FromClassMask:
    """Each object has the class that another mask gives its pixels."""

    mask: LabelReader
    background: Optional[int]
    ignore: int

    @property
    def files(self) -> Sequence[Path]:
        """One mask, or several where each class has a folder."""
        return self.mask.files

    def fingerprint(self) -> object:
        return self.mask.fingerprint(), self.background, self.ignore

    def labels(self, ids: np.ndarray, objects: Sequence[int], report: Report) -> list[int]:
        classes = self.mask.read(ids.shape[0], ids.shape[1], report).label_map
        assert classes is not None
        check_size(classes, ids.shape[0], ids.shape[1], self.files[0])
        counts: dict[int, dict[int, int]] = {id: {} for id in objects}
        for both, area in Regions(ids.astype(np.int64) << 16 | classes).areas().items():
            id, label = divmod(both, 1 << 16)
            if id in counts and label not in (self.background, self.ignore):
                counts[id][label] = area
        labels = []
        for id, areas in counts.items():
            if not areas or max(areas.values()) < _PURITY * sum(areas.values()):
                cause = f"object {id} has {'several classes' if areas else 'no class'} in this mask"
                raise BadItem(Kind.BAD_LABEL, cause, self.files[0], _DISAGREE)
            labels.append(max(areas, key=areas.__getitem__))
        return labels


@dataclass(frozen=True)
class FromXml:
    """Object n has the class of the nth object in a VOC file."""

    file: Path
    label_of: Mapping[str, int]

    @property
    def files(self) -> Sequence[Path]:
        return [self.file]

    def fingerprint(self) -> object:
        return self.label_of

    def labels(self, ids: np.ndarray, objects: Sequence[int], report: Report) -> list[int]:
        listed, edges = voc.read_objects(self.file), Regions(ids).edges()
        labels = []
        for id in objects:
            if not 0 < id <= len(listed):
                cause = f"its mask has an object {id}, and its XML file lists {len(listed)}"
                raise BadItem(Kind.BAD_LABEL, cause, self.file, _DISAGREE)
            name, corners = listed[id - 1]
            if corners and not _lies_in(rle.bounds(edges[id], ids.shape[1]), corners):
                cause = f"object {id} of its mask does not lie in the box of object {id}, '{name}'"
                raise BadItem(Kind.BAD_LABEL, cause, self.file, _DISAGREE)
            if name not in self.label_of:
                raise BadItem(Kind.UNKNOWN_CLASS, f"the class '{name}' is not in the class table", self.file)
            labels.append(self.label_of[name])
        return labels


def _lies_in(inner: Sequence[float], outer: Sequence[float]) -> bool:
    """Whether at least half of each side is inside. VOC's boxes count from 1, and fit the masks loosely."""
    return all(
        2 * (min(inner[axis + 2], outer[axis + 2] + 1) - max(inner[axis], outer[axis] - 1))
        >= inner[axis + 2] - inner[axis]
        for axis in (0, 1)
    )


@dataclass(frozen=True)
class InstanceMask:
    """Reads one image's objects, or paints their classes into a label map."""

    path: Path
    image: Path
    decoder: MaskDecoder
    classes: FromClassMask | FromXml | None  # None: all objects are of the class 1
    white: Optional[str]  # the option `mask_white`
    background: Optional[int]  # the table's label for it. Objects' labels count the other classes from 0.
    ignore: Optional[int] = None  # the ignore index if a label map is wanted, and None for objects
    void: Optional[frozenset[int]] = None  # the ids that are no object, where `settle_white` had to decide

    @property
    def files(self) -> Sequence[Path]:
        return [self.path, *self.classes.files] if self.classes else [self.path]

    def fingerprint(self) -> object:
        classes = self.classes.fingerprint() if self.classes else None
        void = None if self.void is None else sorted(self.void)
        return self.decoder.fingerprint(), classes, self.white, self.background, self.ignore, void

    def mask_size(self) -> tuple[int, int] | None:
        return self.decoder.size(self.path, self.image)

    def read(self, height: int, width: int, report: Report) -> Labels:
        ids = _object_ids(self.decoder.pixels(self.path, self.image, report))
        check_size(ids, height, width, self.path)
        regions = Regions(ids)
        if regions.ids[0] < 0:
            raise BadItem(Kind.BAD_LABEL, f"its label file has the negative id {regions.ids[0]}", self.path)
        if _is_smoothed(ids, regions.ids):
            cause = f"its mask holds {len(regions.ids)} shades of gray, like a mask with smoothed edges"
            raise BadItem(Kind.BAD_LABEL, cause, self.path, "Export the masks without smoothing.")
        void = self._void(regions.ids)
        if not (self.white or self.classes) and void.intersection(regions.ids):
            remedy = "It was left out. If it is an object, pass --mask-white object."
            report.add(Kind.NOT_AN_OBJECT, "white was taken as an outline or background", self.path, remedy)
        objects = [id for id in regions.ids if id and id not in void]
        check_object_count(len(objects))
        labels = self.classes.labels(ids, objects, report) if self.classes else [1] * len(objects)
        if self.ignore is not None:
            label_of = {0: self.background or 0, **dict(zip(objects, labels))}
            return Labels(label_map=regions.paint([label_of.get(id, self.ignore) for id in regions.ids]))
        edges = regions.edges()
        if self.background is not None:
            labels = [label - 1 if label > self.background else label for label in labels]
        return Labels([Draft(f"object {id}", label, edges[id]) for id, label in zip(objects, labels)])

    def _void(self, ids: Sequence[int]) -> frozenset[int]:
        if self.white:
            return WHITES | {_WHITE_COLOR} if self.white == "ignore" else frozenset()
        return _whites_left_out(ids, bool(self.classes)) if self.void is None else self.void


def _whites_left_out(ids: Sequence[int], has_classes: bool) -> frozenset[int]:
    """A heuristic for the white ids that are no object in one mask, given its ids in order.

    Beside low numbers, as in 0, 1, 2, 255, white is an outline. It is an object where the other ids are grays
    chosen to be seen, as in 0, 85, 170, 255, or count up to it.
    """
    if ids[0] and _WHITE_COLOR in ids and not has_classes:  # With no black, white is the background.
        return frozenset({_WHITE_COLOR})
    others = [id for id in ids if id and id not in WHITES]
    if others and others[-1] < min(4 * len(others) + 16, 254):
        return WHITES
    return frozenset({65535} if others and others[-1] <= 2 * len(others) else ())


def settle_white(
    masks: Sequence[Path], by_color: bool, has_classes: bool, report: Report
) -> frozenset[int] | None:
    """The white ids that are no object in any mask, by a vote of the masks. None if the masks all agree."""

    def ids_in(path: Path) -> list[int]:
        return Regions(_object_ids(LabelImage.open(path).pixels(by_color, allow_lossy=True))).ids

    # The masks by their white (255 or 65535), and by whether it looks like an object in them.
    files: dict[tuple[int, bool], list[Path]] = defaultdict(list)
    votes: Counter[int] = Counter()
    for path, ids in scan(ids_in, masks):
        for id in (WHITES | {_WHITE_COLOR}).intersection(ids):
            white, kept = 255 if id == _WHITE_COLOR else id, id not in _whites_left_out(ids, has_classes)
            files[white, kept].append(path)
            # A mask that holds other objects too is better evidence, and has two votes.
            votes[white] += (1 if kept else -1) * (2 if set(ids) - {0, id} else 1)
    disputed = [white for white in votes if files[white, True] and files[white, False]]
    if not disputed:
        return None
    void = {white for white, vote in votes.items() if vote < 0}
    kept = disputed[0] not in void
    taken, seen, option = ("an object", "an outline", "ignore") if kept else ("ignore", "an object", "object")
    report.warn(
        f"white ({disputed[0]}) is treated as {taken} in all masks, but it looks like {seen} in some: "
        f"{some_of(files[disputed[0], not kept])}. --mask-white {option} reads it the other way."
    )
    return frozenset(void | {_WHITE_COLOR} if 255 in void else void)


def _is_smoothed(pixels: np.ndarray, ids: Sequence[int]) -> bool:
    """A heuristic for smoothed edges: a white object fades out through many grays that fill no area."""
    if not 240 <= ids[-1] <= 255 or len(ids) < 5 or ids[-2] < 128 or min(pixels.shape) < 3:
        return False
    solid = np.unique(pixels[flat_areas(pixels)])
    counted = 255 not in solid and 2 * len(ids) > ids[-1]  # many small objects, numbered one by one
    return 0 < 2 * len(solid) < len(ids) and not counted


def _object_ids(pixels: np.ndarray) -> np.ndarray:
    """An id for each pixel. Colors of VOC's palette stand for their indices, and others for themselves."""
    if not has_colors(pixels):
        return pixels[..., 0] if pixels.ndim == 3 else pixels
    regions = Regions(packed := pack_colors(pixels))
    if all(color in VOC_PALETTE for color in regions.ids):
        return regions.paint([VOC_PALETTE[color] for color in regions.ids])
    return packed + 255 * GRAY * (packed > 0)  # Shifted, so that no color is taken for 255 or 65535.
