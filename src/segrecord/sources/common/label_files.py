"""Reading label images as the numbers or colors that they hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from segrecord.core.image_files import TooLarge, open_image
from segrecord.core.problems import BadItem, Kind
from segrecord.sources.common.regions import Regions

BLACK_AND_WHITE = frozenset({0, 255})
_SCAN_THREADS = 4


def open_label(path: Path, load: bool = True) -> Image.Image:
    """The image in a label file. Raises `BadItem`."""
    try:
        image = open_image(path.read_bytes(), load)
    except OSError as error:
        raise BadItem(Kind.MISSING_LABEL, f"its label file cannot be read: {error.strerror}", path) from None
    except ValueError as error:
        kind = Kind.OVER_LIMIT if isinstance(error, TooLarge) else Kind.BAD_LABEL
        raise BadItem(kind, f"its label file cannot be read: {error}", path) from None
    if image.format in ("JPEG", "MPO"):
        cause = "its label file is a JPEG, which blurs labels into other values"
        raise BadItem(Kind.BAD_LABEL, cause, path, "Export the labels as PNG.")
    return image


def read_label(path: Path) -> np.ndarray:
    """Whole numbers [H, W], which for a palette are its indices, or RGB colors [H, W, 3]."""
    image = open_label(path)
    pixels = np.asarray(image)
    if image.mode in ("LA", "RGBA"):
        paint, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() == 0 < alpha.max() and (paint == paint[0, 0]).all():
            paint = paint * (alpha[..., None] > 0) if paint.any() else alpha[..., None]  # a cut-out
        return paint[..., 0] if paint.shape[2] == 1 else paint
    if image.mode == "F" and (np.abs(pixels) < 2**24).all() and (pixels % 1 == 0).all():
        return pixels.astype(np.int32)
    if image.mode not in ("1", "L", "P", "RGB") and not image.mode.startswith("I"):
        cause = f"its label file has the mode {image.mode}, and holds neither whole numbers nor RGB colors"
        raise BadItem(Kind.BAD_LABEL, cause, path)
    return pixels


def has_colors(pixels: np.ndarray) -> bool:
    """Whether `read_label` gave colors, and not all of them greys."""
    return pixels.ndim == 3 and bool((pixels[..., 1:] != pixels[..., :1]).any())


def as_numbers(pixels: np.ndarray, path: Path, remedy: str = "") -> np.ndarray:
    """[H, W], from what `read_label` gave. Grey saved as RGB counts as numbers."""
    if has_colors(pixels):
        raise BadItem(Kind.BAD_LABEL, "its label file holds RGB colors, not numbers", path, remedy)
    return pixels[..., 0] if pixels.ndim == 3 else pixels


def pack_colors(pixels: np.ndarray) -> np.ndarray:
    """R + 256 G + 65536 B, which is also how panoptic PNGs hold their ids."""
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red | green << 8 | blue << 16


def values_of(paths: Sequence[Path]) -> Iterator[set[int]]:
    """The numbers in each file that holds numbers. It reads only a little ahead, so a search can stop."""
    progress = tqdm(desc="reading masks", total=len(paths), unit=" masks", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(_SCAN_THREADS) as pool, progress:
        for start in range(0, len(paths), 2 * _SCAN_THREADS):
            some = paths[start : start + 2 * _SCAN_THREADS]
            yield from filter(None, pool.map(_values, some))
            progress.update(len(some))


def are_black_and_white(paths: Sequence[Path]) -> bool:
    """Whether 255 is the only label in all these files, so that it must be the object and not "ignore"."""
    found: set[int] = set()
    for values in values_of(paths):
        found |= values
        if not found <= BLACK_AND_WHITE:
            return False
    return 255 in found


def _values(path: Path) -> set[int]:
    try:
        pixels = as_numbers(read_label(path), path)
    except BadItem:  # It is reported when its turn comes to be converted.
        return set()
    return set(Regions(pixels * np.uint8(255) if pixels.dtype == bool else pixels).ids)
