"""What a whole set of masks holds, where the meaning of each one depends on that.

White is the object if no mask holds anything else, for example, and ignore otherwise. `survey` gathers the
values that such decisions need. `colors_are_labels` compares the masks' palettes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from segrecord.core.problems import BadItem, Report
from segrecord.core.regions import Regions
from segrecord.formats.label_images import WHITES, LabelImage, has_colors, pack_colors
from segrecord.sources.masks.class_tables import GRAY, ClassTable

T = TypeVar("T")

BLACK_AND_WHITE = frozenset({0, *WHITES})
DARKEST_VISIBLE = 32  # A heuristic: lower values are ids, and higher ones may be grays chosen to be seen.

_EXAMPLES = 5  # files that a warning names
_SCAN_THREADS = 4
_LONGEST_SCAN_STEP = 64  # files that one thread reads in a row

_WHITE = 255 * GRAY
# Heuristics for telling whether the indices or the colors of a palette are the labels.
_FEW_COLORS = 32  # A palette with no more may have been made from the pixels.
_VISIBLE_STEP = 16  # Grays this far apart were chosen to be told apart.


@dataclass
class MaskValues:
    """The values that some masks hold. A JPEG counts as black and white, and is checked when converted."""

    values: set[int] = field(default_factory=set)
    solid: set[int] = field(default_factory=set)  # the values that fill an area, and not only an edge
    colored: bool = False
    jpeg: bool = False
    one_bit: bool = False  # Some file has one bit. Its values count as 0 and 255.
    white_files: list[Path] = field(default_factory=list)  # the first few that hold only black and white
    white_count: int = 0  # of all such files

    def add(self, path: Path, other: MaskValues) -> None:
        self.values |= other.values
        self.solid |= other.solid
        self.colored |= other.colored
        self.jpeg |= other.jpeg
        self.one_bit |= other.one_bit
        if other.is_black_and_white and not other.one_bit:
            self.white_count += 1
            self.white_files = [*self.white_files, path][:_EXAMPLES]

    @property
    def is_black_and_white(self) -> bool:
        """Whether white is the only label, so that it must be the object and not "ignore"."""
        return not self.exceed() and bool(self.values & WHITES)

    def exceed(self, values: AbstractSet[int] = BLACK_AND_WHITE) -> bool:
        """Whether the masks hold colors, or any value but these."""
        return self.colored or not self.values <= values

    @property
    def is_smoothed(self) -> bool:
        """A heuristic for smoothed edges: most grays fill no area, or over three lie just below white."""
        grays = self.values - BLACK_AND_WHITE
        thin = grays - self.solid
        if self.solid and len(thin) > max(1, len(grays) / 2) and max(thin) >= DARKEST_VISIBLE:
            return True
        return max(self.values, default=0) == 255 and len(grays.intersection(range(240, 255))) > 3


def scan(read: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[tuple[Path, T]]:
    """What `read` makes of each good file, in order. It reads little ahead at first, so a search can stop."""

    def read_all(batch: Sequence[Path]) -> list[tuple[Path, T]]:
        results = []
        for path in batch:
            with suppress(BadItem):  # A bad file is reported when its turn comes to be converted.
                results.append((path, read(path)))
        return results

    progress = tqdm(desc="reading masks", total=len(paths), unit=" masks", delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(_SCAN_THREADS) as pool, progress:
        start = 0
        while start < len(paths):
            ahead = paths[start : start + _SCAN_THREADS * min(start // 16 + 1, _LONGEST_SCAN_STEP)]
            step = -(-len(ahead) // _SCAN_THREADS)
            for results in pool.map(read_all, (ahead[at : at + step] for at in range(0, len(ahead), step))):
                yield from results
            start += len(ahead)
            progress.update(len(ahead))


def survey(
    paths: Sequence[Path], by_color: bool, enough: Callable[[MaskValues], bool] = lambda total: False
) -> MaskValues:
    """The values of all these files, or of as many as are `enough`."""
    total = MaskValues()
    for path, values in scan(partial(_values, by_color), paths):
        total.add(path, values)
        if enough(total):
            break
    return total


def flat_areas(pixels: np.ndarray, side: int = 3, tolerance: int = 0) -> np.ndarray:
    """True for each pixel whose surrounding square holds one value, give or take `tolerance`."""
    import cv2  # It takes a moment to load, and few conversions need it.

    if min(pixels.shape) < side:
        return np.zeros(pixels.shape, bool)
    numbers = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    square = np.ones((side, side), np.uint8)
    return cv2.morphologyEx(np.ascontiguousarray(numbers), cv2.MORPH_GRADIENT, square) <= tolerance


def _values(by_color: bool, path: Path) -> MaskValues:
    mask = LabelImage.open(path)
    if mask.is_lossy:
        return MaskValues({0, 255}, {0, 255}, jpeg=True)
    pixels = mask.pixels(by_color)
    if has_colors(pixels):
        return MaskValues(colored=True)
    pixels = pixels[..., 0] if pixels.ndim == 3 else pixels
    values = set(Regions(pixels * np.uint8(255) if pixels.dtype == bool else pixels).ids)
    if max(values - WHITES, default=0) < DARKEST_VISIBLE:
        return MaskValues(values, values, one_bit=pixels.dtype == bool)
    inner = pixels[flat_areas(pixels)]
    return MaskValues(values, set(Regions(inner).ids) if inner.size else set())


def has_palette(path: Path) -> bool:
    try:
        return LabelImage.open(path).has_palette
    except BadItem:  # The mask is reported when its turn comes to be converted.
        return False


def colors_are_labels(paths: Sequence[Path], table: ClassTable | None, report: Report) -> bool:
    """A heuristic: whether the colors of palette files are their labels, and not the indices. They are if

    1. the files give one index different colors, as after a PNG optimizer;
    2. every color in use means a class, and not the class of its index; or
    3. the table has no colors, the masks have two, and black is not the index 0.

    Every file's header is read, and the pixels only where the palettes leave a doubt.
    """
    palette = _shared_palette(paths)
    if palette is not None and not _is_doubtful(palette, table):
        return False
    outcome = "so the colors were read. --mask-palette indices reads the indices."
    color_of: dict[int, int] = {}
    index_of: dict[int, int] = {}
    for path, used in scan(_used_colors, paths):
        for index, color in used.items():
            same = color_of.setdefault(index, color) == color and index_of.setdefault(color, index) == index
            if not same and palette is None:
                report.warn(f"the masks do not share one palette ({path} differs), {outcome}")
                return True
    if color_of and _colors_fit_better(color_of, table):
        report.warn(f"the colors of the masks' palette name other classes than its indices, {outcome}")
        return True
    black = index_of.get(0, 0)
    if 0 < black < 255 and not (table and table.colors) and any(color % GRAY for color in index_of):
        # Pillow's adaptive palettes are alike in files of the same colors, and put black last.
        if len(color_of) == 2:
            report.warn(f"black is not the first color of the masks' palette, {outcome}")
            return True
        advice = "If the colors are the labels, give them in a labelmap.txt and pass --mask-palette colors."
        report.warn(f"the masks' indices were read, by which black is {black} and not 0. {advice}")
    return False


def _shared_palette(paths: Sequence[Path]) -> list[int] | None:
    """The palette of which every file has all or the start, if there is one."""
    longest = b""
    for _, palette in scan(lambda path: LabelImage.open(path).palette(), paths):
        if not (longest.startswith(palette) or palette.startswith(longest)):
            return None
        longest = max(longest, palette, key=len)
    return _packed(longest)


def _packed(palette: bytes) -> list[int]:
    triples = np.frombuffer(palette, np.uint8)[: len(palette) // 3 * 3].reshape(-1, 3)
    return pack_colors(triples).tolist()


def _used_colors(path: Path) -> dict[int, int]:
    """The packed color of each palette index that the mask uses."""
    mask = LabelImage.open(path)
    if not mask.has_palette:
        return {}
    colors = _packed(mask.palette().ljust(768, b"\0"))
    return {index: colors[index] for index in Regions(mask.pixels()).ids}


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
    """For masks that share a palette: whether every color in use means a class, and not that of its index."""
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
