"""Reading a mask, once its meaning is decided.

`MaskDecoder` gives a file's pixels, restored if they were blurred and turned to fit the image. `MaskLabels`
and `ClassMasks` make label maps of them. Masks that number objects are read by `instances`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segrecord.config.conversion import ConvertOptions
from segrecord.core.problems import BadItem, Kind, Report
from segrecord.core.regions import Regions
from segrecord.formats.images import orient, probe
from segrecord.formats.label_images import LabelImage, check_size, has_colors, jpeg_error, pack_colors
from segrecord.sources.base import Labels
from segrecord.sources.masks.class_tables import ClassTable
from segrecord.sources.masks.survey import colors_are_labels, flat_areas

# Heuristics for restoring a blurred mask of black and white.
_NOISE = 16  # how far JPEG moves a flat black or white
_TINT = 48  # how far JPEG moves the channels of a gray apart


def choose_decoder(
    paths: Sequence[Path], table: ClassTable | None, options: ConvertOptions, report: Report
) -> MaskDecoder:
    """The decoder for these masks: by the option `mask_palette`, or else by their palettes."""
    option = options.mask_palette
    by_color = option == "colors" if option else colors_are_labels(paths, table, report)
    return MaskDecoder(by_color, exif=options.exif or "upright")


@dataclass(frozen=True)
class MaskDecoder:
    """Gives the pixels of a mask file, in the way that was decided for all masks of a dataset."""

    by_color: bool = False  # A palette's colors are the labels, and not its indices.
    cut: bool = False  # The masks are black and white, so blurred ones can be restored.
    exif: str = "upright"  # the option of that name

    def fingerprint(self) -> object:
        return self.by_color, self.cut, self.exif

    @property
    def remedy(self) -> str:
        """What to add to the remedy for a color or a value that no class has."""
        if self.by_color:
            return "To read a palette's indices and not its colors, pass --mask-palette indices."
        return ""

    def pixels(self, path: Path, image: Path, report: Report) -> np.ndarray:
        """Numbers [H, W] or colors [H, W, 3], the same way round as the image. Raises `BadItem`."""
        mask = LabelImage.open(path)
        pixels = mask.pixels(self.by_color, allow_lossy=self.cut)
        if self.cut and pixels.dtype == np.uint8:
            pixels = _two_tones(pixels, mask.is_lossy, path, report)
        header = mask.probe()
        if header.orientation == 1:
            return pixels
        return self._turned_to_fit(image, orient(pixels, header.to_stored), header.orientation, path, report)

    def size(self, path: Path, image: Path) -> tuple[int, int] | None:
        """The height and width of `pixels`, which say which way up an image with EXIF was labelled."""
        try:
            header = LabelImage.open(path).probe()
            if header.orientation == 1:
                return header.size
            height, width = self.pixels(path, image, Report()).shape[:2]
        except BadItem:  # The mask is reported when its turn comes to be converted.
            return None
        return height, width

    def _turned_to_fit(
        self, image: Path, stored: np.ndarray, code: int, path: Path, report: Report
    ) -> np.ndarray:
        """A mask that has the EXIF orientation `code`, turned if its image is. `exif` decides in doubt."""
        try:
            header = probe(image.read_bytes())
        except (OSError, ValueError):
            return stored  # The image's own check reports it.
        turned = orient(stored, code)
        fits_upright = turned.shape[:2] == header.upright_size
        if self.exif == "stored" and header.orientation == code and fits_upright:
            return stored
        if turned.shape != stored.shape:
            return turned if fits_upright else stored
        if header.orientation == 1:
            cause = f"its mask has the EXIF rotation {code} and the image has none; taken as {self.exif}"
            report.add(Kind.EXIF_GUESS, cause, path)
        return turned if self.exif == "upright" else stored


def _two_tones(pixels: np.ndarray, jpeg: bool, path: Path, report: Report) -> np.ndarray:
    """0 and 255 from a black and white mask that was blurred. Any other mask is returned as it is."""
    if pixels.ndim == 3:
        if jpeg and (np.ptp(pixels, axis=2) > _TINT).any():
            raise jpeg_error(path)
        if not jpeg and has_colors(pixels):
            return pixels
    gray = pixels[..., 1] if pixels.ndim == 3 else pixels
    between = (gray > 1) & (gray < 255)
    if not jpeg and not between.any():
        return pixels
    # A third class shows as an area of one gray. Blur leaves grays only along edges.
    noisy = jpeg or len(np.unique(gray[between])) > _NOISE
    third = between & (gray >= _NOISE) & (gray <= 255 - _NOISE) if noisy else between
    flat = flat_areas(gray, 5, 4) if noisy else flat_areas(gray)
    if (third & flat).any() or 0 < gray.max() < 128:
        if jpeg:
            raise jpeg_error(path)
        return pixels
    report.add(Kind.BLURRED_MASK, "its mask is a JPEG" if jpeg else "its mask has smoothed edges", path)
    return (gray >= 128) * np.uint8(255)


@dataclass(frozen=True)
class MaskLabels:
    """Reads a label map from one mask of class numbers or colors."""

    files: Sequence[Path]
    image: Path
    table: ClassTable
    decoder: MaskDecoder

    def fingerprint(self) -> object:
        return self.table.fingerprint, self.decoder.fingerprint()

    def mask_size(self) -> tuple[int, int] | None:
        return self.decoder.size(self.files[0], self.image)

    def read(self, height: int, width: int, report: Report) -> Labels:
        pixels = self.decoder.pixels(self.files[0], self.image, report)
        label_map = self.table.paint(pixels, self.files[0], self.decoder.remedy)
        if pixels.dtype == bool and (label_map == self.table.ignore).any():
            remedy = "If it is a class, save the mask with 8 bits and that class's value."
            report.add(Kind.NOT_AN_OBJECT, "white in its 1-bit mask was taken as ignore", remedy=remedy)
        return Labels(label_map=label_map)


@dataclass(frozen=True)
class ClassMasks:
    """Reads a label map from one image's masks, each of one class. In an overlap the smaller lies on top."""

    files: Sequence[Path]
    labels: Sequence[int]
    rest: int
    image: Path
    decoder: MaskDecoder

    def fingerprint(self) -> object:
        return self.labels, self.rest, self.decoder.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        masks = [
            (label, self._mask(path, height, width, report)) for path, label in zip(self.files, self.labels)
        ]
        label_map = np.full((height, width), self.rest, np.int32)
        overlap = 0
        for label, mask in sorted(masks, key=lambda pair: -np.count_nonzero(pair[1])):
            if label != self.rest:
                under = label_map[mask]
                overlap += np.count_nonzero((under != self.rest) & (under != label))
                label_map[mask] = label
        if overlap:
            report.add(Kind.OVERLAPPING_MASKS, f"{overlap:,} pixels are in the masks of more than one class")
        return Labels(label_map=label_map)

    def _mask(self, path: Path, height: int, width: int, report: Report) -> np.ndarray:
        pixels = self.decoder.pixels(path, self.image, report)
        check_size(pixels, height, width, path)
        numbers = pack_colors(pixels) if pixels.ndim == 3 else pixels
        drawn = len([value for value in Regions(numbers).ids if value])
        if drawn > 1:
            cause = f"a mask in a class's folder has one value besides 0, and this one has {drawn}"
            remedy = (
                "If only one of the folders holds the labels, name it with --masks, as in masks/semantic."
            )
            raise BadItem(Kind.BAD_LABEL, cause, path, remedy)
        return numbers != 0
