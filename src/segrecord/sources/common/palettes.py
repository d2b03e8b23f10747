"""Whether the indices of palette masks are their labels, or the colors that a viewer shows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from segrecord.config.conversion import ConvertOptions
from segrecord.core.problems import BadItem
from segrecord.sources.common.class_tables import GRAY, ClassTable
from segrecord.sources.common.label_files import open_mask, pack_colors, scan
from segrecord.sources.common.masks import Reading

_WHITE = 255 * GRAY
_FEW_COLORS = 32  # in a palette that may have been made from the pixels
_VISIBLE_STEP = 16  # between grays that were chosen to be told apart


def has_palette(path: Path) -> bool:
    try:
        return open_mask(path, load=False).mode == "P"
    except BadItem:  # It is reported when its turn comes to be converted.
        return False


def choose_reading(
    paths: Sequence[Path], table: ClassTable | None, options: ConvertOptions
) -> tuple[Reading, list[str]]:
    """How to read these masks, and warnings."""
    option = options.mask_palette
    by_color, warnings = (option == "colors", []) if option else _colors_decide(paths, table)
    return Reading(by_color, exif=options.exif), warnings


def _colors_decide(paths: Sequence[Path], table: ClassTable | None) -> tuple[bool, list[str]]:
    """Every file's header is read, and its pixels only in doubt."""
    palette = _shared_palette(paths)
    if palette is not None and not _is_doubtful(palette, table):
        return False, []
    color_of: dict[int, int] = {}
    index_of: dict[int, int] = {}
    for path, used in scan(_used_colors, paths):
        for index, color in used.items():
            same = color_of.setdefault(index, color) == color and index_of.setdefault(color, index) == index
            if not same and palette is None:
                return True, [_warning(f"the masks do not share one palette ({path} differs)")]
    if color_of and _colors_fit_better(color_of, table):
        return True, [_warning("the colors of the masks' palette name other classes than its indices")]
    black = index_of.get(0, 0)
    if 0 < black < 255 and not (table and table.colors) and any(color % GRAY for color in index_of):
        # Pillow's adaptive palettes are alike in files of the same colors, and put black last.
        if len(color_of) == 2:
            return True, [_warning("black is not the first color of the masks' palette")]
        advice = "If the colors are the labels, give them in a labelmap.txt and pass --mask-palette colors."
        return False, [f"the masks' indices were read, by which black is {black} and not 0. {advice}"]
    return False, []


def _warning(cause: str) -> str:
    return f"{cause}, so the colors were read. --mask-palette indices reads the indices."


def _shared_palette(paths: Sequence[Path]) -> list[int] | None:
    """The palette of which every file has all or the start, if there is one."""
    longest = b""
    for _, palette in scan(lambda path: _palette_bytes(open_mask(path, load=False), path), paths):
        if not (longest.startswith(palette) or palette.startswith(longest)):
            return None
        longest = max(longest, palette, key=len)
    return _packed(longest)


def _palette_bytes(header: Image.Image, path: Path) -> bytes:
    """RGB triples. Asking Pillow for them decodes the file, so they are taken as stored where they can be."""
    if header.mode != "P" or header.palette is None:
        return b""
    mode, data = header.palette.getdata()
    return bytes(data if mode == "RGB" else open_mask(path).getpalette() or b"")


def _packed(palette: bytes) -> list[int]:
    triples = np.frombuffer(palette, np.uint8)[: len(palette) // 3 * 3].reshape(-1, 3)
    return pack_colors(triples).tolist()


def _used_colors(path: Path) -> dict[int, int]:
    if open_mask(path, load=False).mode != "P":
        return {}
    image = open_mask(path)
    colors = _packed(bytes(image.getpalette() or b"").ljust(768, b"\0"))
    return {index: colors[index] for index, count in enumerate(image.histogram()) if count}


def _is_doubtful(palette: list[int], table: ClassTable | None) -> bool:
    """Whether some index would be read in another way by its color."""
    colors = table.colors if table else {}
    # Pillow pads a palette with black.
    entries = [(index, color) for index, color in enumerate(palette) if color or any(palette[index:])]
    known = [(index, color) for index, color in entries if color in colors]
    if len(palette) > len(entries) > 0 and palette[0] and 0 in colors:  # The first black may be in use.
        known.append((len(entries), 0))
    if table and _contradicts(table, known):
        return True
    if not colors and 0 in palette[1:] and palette[0] and len(entries) <= _FEW_COLORS:
        return True
    grays = all(color % GRAY == 0 for _, color in entries)
    return grays and any(color != index * GRAY and color not in colors for index, color in entries)


def _contradicts(table: ClassTable, entries: Iterable[tuple[int, int]]) -> bool:
    """Whether a color is that of another class than its index. One that classes share tells nothing."""
    return any(table.colors[color] not in (-1, table.values.get(index)) for index, color in entries)


def _colors_fit_better(color_of: dict[int, int], table: ClassTable | None) -> bool:
    """For files that agree: only if every color in use means a class, and not the class of its index."""
    by_index = [table.values.get(index) if table else index for index in color_of]
    if table and all(color in table.colors for color in color_of.values()):
        return _contradicts(table, color_of.items())
    if any(color % GRAY for color in color_of.values()):
        return False
    grays = [color_of[index] // GRAY for index in sorted(color_of)]
    if grays == sorted(color_of):
        return False
    rising = all(lighter - darker >= _VISIBLE_STEP for darker, lighter in zip(grays, grays[1:]))
    if table is None:
        return max(grays) < _VISIBLE_STEP or 0 in grays[1:]
    if rising and None not in by_index and not all(gray in table.values for gray in grays if gray < 255):
        return False
    black_and_white = set(color_of.values()) == {0, _WHITE} and not table.names_white
    if black_and_white and None not in by_index:
        return not rising and len(table.categories) <= 2
    return all(gray in table.values for gray in grays) and (grays != [255] or None in by_index)
