"""Reading masks as `rules` has described them. Nothing here decides what a value means.

`MaskDecoder` gives a file's values, and `MaskLabels` makes a label map of them. Masks that number objects are
read by `instances`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segrecord.core.errors import Stop
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions
from segrecord.formats.images import orient, turned_size
from segrecord.formats.label_images import LabelImage, as_values, check_size, jpeg_error, rgb_of
from segrecord.formats.rasters import probe_file
from segrecord.sources.base import Item, Labels
from segrecord.sources.masks.class_tables import ClassTable
from segrecord.sources.masks.survey import Survey, flat_areas

NOISE = 16  # how far JPEG moves a flat black or white
_TINT = 48  # how far JPEG moves the channels of a gray apart
_SPECK = 8  # A flat gray of no more pixels lies within a smoothed edge.
_EDGE = 13  # A smoothed pixel has the areas that were mixed into it within a square of this side.


@dataclass(frozen=True)
class MaskDecoder:
    """Gives the values of a mask file, in the way that was decided for all masks of a dataset."""

    channel: str = "indices"  # or "colors" or "alpha"; see `Survey.values`
    drawn: tuple[int, ...] = ()  # If edges were smoothed, the values to which they are restored.
    turned: bool = False  # The masks of this image are read as their EXIF orientation says.

    def fingerprint(self) -> object:
        return self.channel, self.drawn, self.turned

    def regions(self, path: Path, height: int, width: int, report: Report) -> Regions:
        """The values of the mask of an image of this size, as `as_values` gives them. Raises `BadItem`."""
        mask = LabelImage.open(path)
        two_tones = self.drawn == (0, 255)
        pixels = mask.pixels(self.channel == "colors", two_tones, self.channel == "alpha")
        if two_tones and pixels.dtype == np.uint16 and pixels.max() > 255:
            pixels = (pixels >> 8).astype(np.uint8)
        if self.drawn and pixels.dtype == np.uint8:
            pixels = _two_tones(pixels, mask, report) if two_tones else self._restored(pixels, path, report)
        header = mask.probe()
        pixels = orient(pixels, header.to_upright if self.turned else header.to_stored)
        check_size(pixels, height, width, path)
        return Regions(as_values(pixels))

    def _restored(self, pixels: np.ndarray, path: Path, report: Report) -> np.ndarray:
        """Each pixel as the likest of the drawn values that fill an area near it."""
        import cv2

        values = as_values(pixels)
        if set(Regions(values).ids).issubset(self.drawn):
            return pixels
        colors = np.broadcast_to(np.atleast_3d(pixels), (*values.shape, 3)).astype(np.int16)
        flat, restored = flat_areas(values), np.zeros(values.shape, np.int32)
        least, low, high = np.full(values.shape, 999), np.full_like(colors, 255), np.zeros_like(colors)
        for value in self.drawn:
            near = cv2.dilate((flat & (values == value)).astype(np.uint8), np.ones((_EDGE, _EDGE))) > 0
            rgb = np.array(rgb_of(value), np.int16)
            distance = np.where(near, np.abs(colors - rgb).sum(axis=2), 999)
            restored[distance < least] = value
            least = np.minimum(least, distance)
            low[near], high[near] = np.minimum(low[near], rgb), np.maximum(high[near], rgb)
        if len(stray := np.argwhere((colors < low - 2 * NOISE) | (colors > high + 2 * NOISE))):
            cause = "its mask has smoothed edges, and is too thin to restore at y={}, x={}".format(*stray[0])
            raise BadItem(Kind.BAD_LABEL, cause, path, "Export the masks again without smoothing.")
        report.add(Kind.BLURRED_MASK, "its mask has smoothed edges", path)
        return restored

    def fitted(self, item: Item, mask: Path, seen: Survey, exif: str | None) -> tuple[Item, MaskDecoder]:
        """The item with its mask's size, and the decoder that has the two end up the same way round."""
        header = seen.probes.get(mask)
        if header is None or header.orientation == 1:
            return replace(item, size=header and header.size), self
        try:
            image = probe_file(item.image_file, header.upright_size)
        except (OSError, ValueError):
            return item, self  # The image's own check reports it.
        stored, upright = turned_size(header.size, header.to_stored), header.upright_size
        if stored == upright and image.orientation == 1 and not exif:
            readings = {"--exif upright": "the mask is turned", "--exif stored": "the mask's tag is stale"}
            cause = f"it has the EXIF rotation {header.orientation}, its image has none, and both ways fit"
            raise Stop(cause, readings, file=mask)
        as_stored = exif == "stored" and (stored == upright or image.orientation == header.orientation)
        turned = upright == image.upright_size and not as_stored
        item = replace(item, size=upright if turned else stored, exif="upright" if turned else None)
        return item, replace(self, turned=turned)


def _two_tones(pixels: np.ndarray, mask: LabelImage, report: Report) -> np.ndarray:
    """0 and 255 from a black and white mask that was blurred. Any other mask is returned as it is."""
    gray, jpeg, path = pixels[..., 1] if pixels.ndim == 3 else pixels, mask.is_lossy, mask.path
    if not jpeg and not ((gray > 1) & (gray < 255)).any():
        return pixels
    # A third class shows as a color, or as an area of one gray. Blur leaves grays only along edges.
    colored = pixels.ndim == 3 and (np.ptp(pixels, axis=2) > _TINT).any()
    third = (gray >= NOISE) & (gray <= 255 - NOISE) & flat_areas(gray, 5, 4 * jpeg)
    if colored or third.sum() > _SPECK * (not jpeg) or 0 < gray.max() < 128:
        if jpeg:
            raise jpeg_error(path)
        return pixels
    report.add(Kind.BLURRED_MASK, "its mask is a JPEG" if jpeg else "its mask has smoothed edges", path)
    return (gray >= 128) * np.uint8(255)


@dataclass(frozen=True)
class MaskLabels:
    """Reads a label map from an image's masks. Where they overlap, the smaller lies on top."""

    files: Sequence[Path]
    table: ClassTable
    decoder: MaskDecoder
    classes: Sequence[int] = ()  # each file's label, if each is a black and white mask of one class

    def fingerprint(self) -> object:
        return self.table.fingerprint, self.decoder.fingerprint(), self.classes

    def read(self, height: int, width: int, report: Report) -> Labels:
        table, maps = self.table, []
        for number, path in enumerate(self.files):
            regions = self.decoder.regions(path, height, width, report)
            if self.classes and sum(map(bool, regions.ids)) > 1:
                cause = f"the mask of a class has one value besides 0, and this one has {regions.ids[-2:]}"
                raise BadItem(Kind.BAD_LABEL, cause, path)
            own = self.classes[number] if self.classes else None
            labels = [own if id and own is not None else table.label(id, path) for id in regions.ids]
            maps.append(regions.paint(labels))
        if len(maps) == 1:
            return Labels(label_map=maps[0])
        rest, overlap = table.values.get(0, table.ignore), 0
        label_map = np.full((height, width), rest, np.int32)
        for layer in sorted(maps, key=lambda layer: -np.count_nonzero(layer != rest)):
            drawn = (layer != rest) & ((layer != table.ignore) | (label_map == rest))
            under = label_map[drawn]
            overlap += np.count_nonzero((under != rest) & (under != table.ignore) & (under != layer[drawn]))
            label_map[drawn] = layer[drawn]
        if overlap:
            report.add(Kind.OVERLAPPING_MASKS, f"{overlap:,} pixels are in the masks of more than one class")
        return Labels(label_map=label_map)
