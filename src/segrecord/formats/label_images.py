"""Reading label images as the numbers or colors that they hold."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from segrecord.core.limits import MAX_PIXELS
from segrecord.core.problems import BadItem, Kind
from segrecord.formats.images import TIFF_STARTS, TooLarge, open_image

T = TypeVar("T")

WHITES = frozenset({255, 65535})

_LOSSY = "segrecord.lossy"
_SCAN_THREADS = 4
_LONGEST_SCAN_STEP = 64

_BITS, _SOFTWARE, _LZW = 258, 305, 5  # two of TIFF's tags, and a compression that tifffile alone lacks
_STRETCH = 257  # An editor makes 16 bits of 8 by multiplying with this.


def open_mask(path: Path, load: bool = True) -> Image.Image:
    """The image in a label file, of any format. Raises `BadItem`."""
    try:
        data = path.read_bytes()
        image = _open(data, load)
        image.info[_LOSSY] = _is_lossy(image, data)
        if load and image.format in ("TIFF", "GIF", "PNG") and getattr(image, "is_animated", False):
            _refuse_pages(data, path)
        return image
    except OSError as error:
        raise BadItem(Kind.MISSING_LABEL, f"its label file cannot be read: {error.strerror}", path) from None
    except ValueError as error:
        kind = Kind.OVER_LIMIT if isinstance(error, TooLarge) else Kind.BAD_LABEL
        raise BadItem(kind, f"its label file cannot be read: {error}", path) from None


def _open(data: bytes, load: bool) -> Image.Image:
    try:
        header = open_image(data, load=False)
    except ValueError as error:
        if isinstance(error, TooLarge) or not data.startswith(TIFF_STARTS):
            raise
        return exact_image(data)  # Pillow has no mode for 64 bits, which is what NumPy's labels have.
    image = open_image(data) if load else header
    if not (load and is_misread(data, header)):
        return image
    exact = exact_image(data)
    exact.info = image.info
    return exact


def _is_lossy(image: Image.Image, data: bytes) -> bool:
    if image.format != "WEBP":
        return image.format in ("JPEG", "MPO") or image.info.get("compression") in ("jpeg", "tiff_jpeg")
    at = 12  # Pillow does not say which of WebP's two codecs a file has, so its chunks are looked through.
    while at < len(data) and data[at : at + 4] not in (b"VP8 ", b"VP8L"):
        at += 8 + (int.from_bytes(data[at + 4 : at + 8], "little") + 1) // 2 * 2
    return data[at : at + 4] == b"VP8 "


def _refuse_pages(data: bytes, path: Path) -> None:
    """A second page of the same size holds more labels. A smaller one is only a preview."""
    pages = open_image(data, load=False)
    size = pages.size
    with suppress(EOFError, OSError, SyntaxError, TypeError, ValueError):
        pages.seek(1)
        if pages.size == size:
            remedy = "Merge the pages into one mask, or save each in a folder of its class."
            raise BadItem(Kind.BAD_LABEL, "its label file has several pages", path, remedy)


def is_jpeg(image: Image.Image) -> bool:
    """Whether what `open_mask` gave is a JPEG, or is blurred like one: a lossy WebP or TIFF."""
    return bool(image.info.get(_LOSSY))


def jpeg_error(path: Path) -> BadItem:
    cause = "its label file is a JPEG or is compressed like one, which blurs labels into other values"
    remedy = "Export the labels as PNG. Only masks of one white object on black can be read from JPEG."
    return BadItem(Kind.BAD_LABEL, cause, path, remedy)


def read_label(path: Path, by_color: bool = False) -> np.ndarray:
    """The `label_pixels` of a file, where only exact values will do."""
    image = open_mask(path)
    if is_jpeg(image):
        raise jpeg_error(path)
    return label_pixels(image, path, by_color)


def check_size(pixels: np.ndarray, height: int, width: int, path: Path) -> None:
    """For maps that may become objects, whose size the conversion cannot see."""
    if pixels.shape[:2] != (height, width):
        cause = f"the label map is {pixels.shape[1]}x{pixels.shape[0]}, but the image is {width}x{height}"
        raise BadItem(Kind.WRONG_SIZE, cause, path)


def label_pixels(image: Image.Image, path: Path, by_color: bool = False) -> np.ndarray:
    """Whole numbers [H, W] or RGB colors [H, W, 3]. A palette gives its indices, unless `by_color`."""
    if by_color and image.mode == "P":
        image = image.convert("RGBA")
    pixels = np.asarray(image)
    if image.mode in ("LA", "RGBA"):
        paint = _visible(pixels[..., :-1], pixels[..., -1:])
        return paint[..., 0] if paint.shape[2] == 1 else paint
    if image.mode == "F" and (np.abs(pixels) < 2**24).all() and (pixels % 1 == 0).all():
        return pixels.astype(np.int32)
    if image.mode not in ("1", "L", "P", "RGB") and not image.mode.startswith("I"):
        cause = f"its label file has the mode {image.mode}, and holds neither whole numbers nor RGB colors"
        raise BadItem(Kind.BAD_LABEL, cause, path)
    return pixels


def _visible(paint: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """What is transparent is background, whichever color lies under it."""
    if alpha.min() > 0:
        return paint
    if alpha.max() == 0:  # Some programs leave the whole alpha channel at 0.
        return np.zeros_like(paint) if (paint == paint[0, 0]).all() else paint
    shown = paint * (alpha > 0)
    if not shown.any():  # Black on nothing: the alpha channel is the mask.
        return alpha
    return paint * (alpha > alpha.max() // 2) if (paint == paint[0, 0]).all() else shown


def has_colors(pixels: np.ndarray) -> bool:
    """Whether `read_label` gave colors, and not all of them grays."""
    return pixels.ndim == 3 and bool((pixels[..., 1:] != pixels[..., :1]).any())


def as_numbers(pixels: np.ndarray, path: Path, remedy: str = "") -> np.ndarray:
    """[H, W], from what `read_label` gave. Gray saved as RGB counts as numbers."""
    if has_colors(pixels):
        raise BadItem(Kind.BAD_LABEL, "its label file holds RGB colors, not numbers", path, remedy)
    return pixels[..., 0] if pixels.ndim == 3 else pixels


def pack_colors(pixels: np.ndarray) -> np.ndarray:
    """R + 256 G + 65536 B, which is also how panoptic PNGs hold their ids."""
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return red | green << 8 | blue << 16


def scan(read: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[tuple[Path, T]]:
    """What `read` makes of each good file. It reads only a little ahead, so a search can stop."""

    def read_all(some: Sequence[Path]) -> list[tuple[Path, T]]:
        found = []
        for path in some:
            # A bad file is reported when its turn comes to be converted.
            with suppress(BadItem):
                found.append((path, read(path)))
        return found

    progress = tqdm(desc="reading masks", total=len(paths), unit=" masks", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(_SCAN_THREADS) as pool, progress:
        start = 0
        while start < len(paths):
            some = paths[start : start + _SCAN_THREADS * min(start // 16 + 1, _LONGEST_SCAN_STEP)]
            step = -(-len(some) // _SCAN_THREADS)
            for found in pool.map(read_all, (some[at : at + step] for at in range(0, len(some), step))):
                yield from found
            start += len(some)
            progress.update(len(some))


def is_misread(data: bytes, header: Image.Image) -> bool:
    """Whether Pillow, which has opened this file, may give other values than it holds."""
    if header.format == "PNG":
        return data[24] == 16 and header.mode[0] != "I"
    if header.format != "TIFF":
        return False
    tags = getattr(header, "tag_v2", {})
    if header.mode == "1":  # tifffile marks an array of booleans so that True shows as black.
        return str(tags.get(_SOFTWARE)).startswith("tifffile")
    if header.mode in ("I", "F"):
        return data.startswith(b"MM")
    return header.mode in ("RGB", "RGBA") and max(tags.get(_BITS, (8,))) > 8


def exact_image(data: bytes) -> Image.Image:
    """The values of a PNG or TIFF file, in a mode that holds them. Raises ValueError with the cause."""
    values = _tiff_values(data) if data.startswith(TIFF_STARTS) else _opencv_values(data)
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype.kind in "iu":
        return _color_image(values)
    if values.ndim != 2:
        raise ValueError(
            f"it holds {values.dtype} values in the shape {values.shape}, not one for each pixel"
        )
    return Image.fromarray(values) if values.dtype == bool else _number_image(values)


def _number_image(values: np.ndarray) -> Image.Image:
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int32)
    if (numbers != values).any():
        raise ValueError("its values are not whole numbers of at most 32 bits")
    return Image.fromarray(numbers)


def _color_image(values: np.ndarray) -> Image.Image:
    paint, alpha = values[..., :3], values[..., 3:]
    if alpha.max(initial=0) > 255:
        alpha = alpha >> 8
    if paint.min() < 0 or paint.max() > 255:
        if (paint % _STRETCH).any() and (paint == paint[..., :1]).all():
            return _number_image(paint[..., 0] * (alpha[..., 0] > 0) if alpha.any() else paint[..., 0])
        paint = paint >> 8
    return Image.fromarray(np.dstack((paint, alpha)).astype(np.uint8))


def _opencv_values(data: bytes) -> np.ndarray:
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged, or its values are of a type that cannot be read")
    return np.dstack((values[..., 2::-1], values[..., 3:])) if values.ndim == 3 else values


def _tiff_values(data: bytes) -> np.ndarray:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page: Any = file.pages[0]
            if page.imagelength * page.imagewidth > MAX_PIXELS or page.nbytes > 8 * MAX_PIXELS:
                raise TooLarge
            if any(other.shape == page.shape for other in file.pages[1:2]):
                raise ValueError("it has several pages")
            if page.tags.valueof("Orientation", 1) != 1:
                raise ValueError(
                    "it has a rotation tag, which is followed only in TIFFs of 8 bits or plain gray"
                )
            if page.compression == _LZW:
                return _opencv_values(data)
            values = page.asarray(maxworkers=1)
            return np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # tifffile raises many types on damaged files.
        raise ValueError(f"it is damaged or truncated ({error})") from error


def voc_color(index: int) -> int:
    """VOC's palette, which DAVIS shares: an index's bits go to red, green and blue in turn, top bit first."""
    return sum((index >> bit & 1) << (8 * (bit % 3) + 7 - bit // 3) for bit in range(8))


VOC_PALETTE = {voc_color(index): index for index in range(256)}
