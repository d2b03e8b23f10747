"""Reading one mask as its dataset means it: by index or by color, cut to two tones, and the right way up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from segrecord.core.image_files import UNDONE_BY, exif_code, open_image, orient
from segrecord.core.problems import Kind, Report
from segrecord.sources.base import Labels
from segrecord.sources.common.class_tables import ClassTable
from segrecord.sources.common.label_files import has_colors, is_jpeg, jpeg_error, label_pixels, open_mask
from segrecord.sources.common.mask_values import flat_areas

_NOISE = 16  # how far JPEG moves a flat black or white
_TINT = 48  # how far it moves the channels of a gray apart


@dataclass(frozen=True)
class Reading:
    """What was decided for all masks of a dataset."""

    by_color: bool = False  # A palette's colors are the labels, and not its indices.
    cut: bool = False  # The masks are black and white, so blurred ones can be restored.
    exif: str = "upright"

    def fingerprint(self) -> object:
        return self.by_color, self.cut, self.exif

    @property
    def remedy(self) -> str:
        """What to add to the remedy for a color or a value that no class has."""
        return "To read a palette's indices and not its colors, pass --mask-palette indices." * self.by_color

    def pixels(self, path: Path, image: Path, report: Report) -> np.ndarray:
        """Numbers [H, W] or colors [H, W, 3], the same way round as the image. Raises `BadItem`."""
        mask = open_mask(path)
        if is_jpeg(mask) and not self.cut:
            raise jpeg_error(path)
        pixels = label_pixels(mask, path, self.by_color)
        if self.cut and pixels.dtype == np.uint8:
            pixels = _two_tones(pixels, is_jpeg(mask), path, report)
        # Decoding a TIFF turns it upright and removes its tag.
        code = exif_code(open_mask(path, load=False) if mask.format == "TIFF" else mask)
        if code == 1:
            return pixels
        stored = orient(pixels, UNDONE_BY.get(code, code)) if mask.format == "TIFF" else pixels
        return self._beside(image, stored, code, path, report)

    def _beside(self, image: Path, stored: np.ndarray, code: int, path: Path, report: Report) -> np.ndarray:
        """A mask that has an EXIF tag. The image is then turned to fit its size, or as `exif` says."""
        try:
            header = open_image(image.read_bytes(), load=False)
        except (OSError, ValueError):
            return stored  # The image's own check reports it.
        turned, upright = orient(stored, code), _upright_size(header)
        if self.exif == "stored" and exif_code(header) == code and turned.shape[:2] == upright:
            return stored
        if turned.shape != stored.shape:
            return turned if turned.shape[:2] == upright else stored
        if exif_code(header) == 1:
            cause = f"its mask has the EXIF rotation {code} and the image has none; taken as {self.exif}"
            report.add(Kind.EXIF_GUESS, cause, path)
        return turned if self.exif == "upright" else stored


def _upright_size(header: Image.Image) -> tuple[int, int]:
    turned = exif_code(header) >= 5 and header.format != "TIFF"  # Pillow gives a TIFF's size upright.
    return (header.width, header.height) if turned else (header.height, header.width)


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
    """One mask of class numbers or colors."""

    files: Sequence[Path]
    image: Path
    table: ClassTable
    reading: Reading

    def fingerprint(self) -> object:
        return self.table.fingerprint, self.reading.fingerprint()

    def read(self, height: int, width: int, report: Report) -> Labels:
        pixels = self.reading.pixels(self.files[0], self.image, report)
        label_map = self.table.paint(pixels, self.files[0], self.reading.remedy)
        if pixels.dtype == bool and (label_map == self.table.ignore).any():
            remedy = "If it is a class, save the mask with 8 bits and that class's value."
            report.add(Kind.NOT_AN_OBJECT, "white in its 1-bit mask was taken as ignore", remedy=remedy)
        return Labels(label_map=label_map)
