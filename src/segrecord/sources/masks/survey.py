"""What a whole set of masks holds. Each file is read once, and `rules` decides from the result alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segrecord.core.problems import BadItem
from segrecord.core.progress import progress
from segrecord.core.regions import Regions
from segrecord.formats.images import Probe
from segrecord.formats.label_images import WHITES, LabelImage, as_values
from segrecord.sources.masks.folder_names import says_masks

BLACK_AND_WHITE = frozenset({0, *WHITES})
DARKEST_VISIBLE = 32  # Lower values all look black, so they were not chosen to be seen.

BLANK, OPAQUE = -1, -2  # for a mask that shows nothing, and for one that has labels and no alpha
_CHANNELS = ("indices", "colors", "alpha")
_THREADS, _AHEAD = 4, 256  # The second bounds the results that wait to be added.
_SMOOTH, _PATCH = 16, 25  # In a mask of more values, smaller flat patches are a part of the smoothing.
_STRIPE_PIXELS = 2**22
_MOST_VALUES = 2**20  # Photographs that are taken for masks must not fill the memory.


@dataclass
class Values:
    """The numbers and colors that some masks hold, as `as_values` gives them."""

    used: set[int] = field(default_factory=set)
    solid: set[int] = field(default_factory=set)  # those that fill an area, and not only an edge or a line
    white_alone: Path | None = None  # the first mask of nothing but black and white
    white_beside: Path | None = None  # the first that has white and another label
    several: Path | None = None  # the first that has two values besides black
    white_lead: int = 0  # the masks whose only label is white, less those that have another
    counts: set[int] = field(default_factory=set)  # n for a mask of 0, 1, ... n, and -1 for one with a gap

    def add(self, path: Path, used: Collection[int], solid: Collection[int]) -> None:
        if len(self.used) < _MOST_VALUES:
            self.used.update(used)
            self.solid.update(solid)
        several = len(used) - (0 in used) > 1
        self.counts.add(len(used) - 1 if len(used) - 1 == max(used, default=0) else -1)
        self.several = self.several or (path if several else None)
        self.white_lead += (1 if BLACK_AND_WHITE.issuperset(used) else -1) * any(used)
        if not WHITES.isdisjoint(used):
            self.white_beside = self.white_beside or (path if several else None)
            self.white_alone = self.white_alone or (None if several else path)

    def without(self, values: Collection[int]) -> Values:
        return replace(self, used=self.used.difference(values), solid=self.solid.difference(values))

    @property
    def others(self) -> list[int]:
        """All but black and white, in rising order."""
        return sorted(self.used - BLACK_AND_WHITE)

    @property
    def thin(self) -> set[int]:
        """The values that fill no area in any mask, as smoothing leaves them, unless all are dark."""
        thin = self.used - self.solid - BLACK_AND_WHITE
        return thin if self.solid and max(thin, default=0) >= DARKEST_VISIBLE else set()


class _Mask(NamedTuple):
    """What one file holds."""

    probe: Probe
    palette: bytes
    nodata: int | None
    lossy: bool
    one_bit: bool
    by_channel: dict[str, tuple[list[int], list[int]]]  # the used values and the solid ones
    colors: dict[int, int]  # of the palette's indices in use
    flat: int | None  # the one color that it has where it is not transparent, or BLANK or OPAQUE


@dataclass
class Survey:
    """A lossy file counts as black and white, and is checked when it is read."""

    # By where labels may be: a palette's "indices", the "colors" that a viewer shows, or the "alpha".
    values: dict[str, Values] = field(default_factory=lambda: {name: Values() for name in _CHANNELS})
    probes: dict[Path, Probe] = field(default_factory=dict)  # of each file that can be read
    palette: dict[int, int] = field(default_factory=dict)  # the color of each index in use
    odd_palette: Path | None = None  # the first file whose palette differs from those before it
    own_palettes: bool = False  # An index in use has two colors, or a color two indices.
    plain: set[int] = field(default_factory=set)  # the values of the files that have no palette
    flat: set[int | None] = field(default_factory=set)  # see `_Mask.flat`
    nodata: set[int] = field(default_factory=set)  # what GeoTIFFs declare as that
    lossy: bool = False
    one_bit: Path | None = None  # the first such file that has a set bit. The bit counts as 255.
    _longest: bytes = b""

    def _add(self, path: Path, mask: _Mask) -> None:
        self.probes[path] = mask.probe
        for channel, values in self.values.items():
            values.add(path, *mask.by_channel.get(channel, mask.by_channel["indices"]))
        if not (self._longest.startswith(mask.palette) or mask.palette.startswith(self._longest)):
            self.odd_palette = self.odd_palette or path
        self._longest = max(self._longest, mask.palette, key=len)
        for index, color in mask.colors.items():
            moved = index not in self.palette and color in self.palette.values() and self.odd_palette
            self.own_palettes |= self.palette.setdefault(index, color) != color or bool(moved)
        used = mask.by_channel["indices"][0]
        if not mask.palette and len(self.plain) < _MOST_VALUES:
            self.plain.update(used)
        self.flat.add(mask.flat)
        if mask.nodata is not None:
            self.nodata.add(mask.nodata)
        self.lossy |= mask.lossy
        self.one_bit = self.one_bit or (path if mask.one_bit and any(used) else None)


def survey(paths: Sequence[Path], sample: int = 0) -> Survey:
    """What these masks hold. A bad file is passed over, and is reported when its turn comes to be converted.

    Where the classes are known, `sample` files are enough to decode, unless the palettes of others differ.
    """
    step = max(len(paths) // sample, 1) if sample else 1
    total = Survey()
    for path, mask in _read_all(paths, step):
        total._add(path, mask)
    return survey(paths) if step > 1 and total.odd_palette else total


def _read_all(paths: Sequence[Path], step: int) -> Iterator[tuple[Path, _Mask]]:
    def read(number: int) -> _Mask | None:
        try:
            return _read(paths[number], decode=number % step == 0)
        except BadItem:
            return None

    with (
        ThreadPoolExecutor(_THREADS) as pool,
        progress("reading", len(paths), "masks", only_if_slow=True) as bar,
    ):
        for start in range(0, len(paths), _AHEAD):
            numbers = range(start, min(start + _AHEAD, len(paths)))
            yield from ((paths[at], mask) for at, mask in zip(numbers, pool.map(read, numbers)) if mask)
            bar.update(len(numbers))


def _read(path: Path, decode: bool) -> _Mask:
    file = LabelImage.open(path)
    known = [0, 255] if file.is_lossy else []
    by_channel, colors, flat, one_bit = {"indices": (known, known)}, {}, None, False
    if decode and not file.is_lossy:
        pixels = file.pixels(alpha=False)
        used, solid = by_channel["indices"] = _used_and_solid(as_values(pixels))
        one_bit, flat = pixels.dtype == bool, OPAQUE if any(used) else BLANK
        if file.has_palette:
            shown = file.palette_values()
            colors = {index: shown[index] for index in used}
            by_channel["colors"] = list(set(colors.values())), [shown[index] for index in solid]
        elif (alpha := file.paint_and_alpha()[1]) is not None:
            by_channel["alpha"], flat = _used_and_solid(alpha), file.flat_color()
    return _Mask(file.probe(), file.palette(), file.nodata, file.is_lossy, one_bit, by_channel, colors, flat)


def _used_and_solid(values: np.ndarray) -> tuple[list[int], list[int]]:
    used = Regions(values).ids
    least, areas = _PATCH if len(used) > _SMOOTH else 1, Counter[int]()
    rows = max(_STRIPE_PIXELS // values.shape[1], 2)
    for top in range(0, len(values), rows):  # A scene's mask is large, and `flat_areas` needs copies.
        above = min(top, 2)
        flat = flat_areas(values[top - above : top + rows + 1])[above:][:rows]
        if (inner := values[top : top + rows][flat]).size:
            areas.update(Regions(inner).areas())
    return used, [value for value, area in sorted(areas.items()) if area >= least]


def looks_like_mask(path: Path) -> bool:
    """A heuristic, for errors and stops only: a mask is mostly areas of one value, unlike a photograph."""
    try:
        file = LabelImage.open(path)
        values = as_values(file.pixels(lossy=True))
    except BadItem:
        return False
    if file.is_lossy and not says_masks("/".join(path.parts[-2:])):
        return False
    return bool((values[:, 1:] == values[:, :-1]).mean() > 0.85) and len(Regions(values).ids) <= 256


def flat_areas(pixels: np.ndarray, side: int = 3, tolerance: int = 0) -> np.ndarray:
    """True for each pixel whose surrounding square holds one value, give or take `tolerance`."""
    import cv2  # It takes a moment to load, and few conversions need it.

    if min(pixels.shape) < side:
        return np.zeros(pixels.shape, bool)
    numbers = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float64)
    square = np.ones((side, side), np.uint8)
    return cv2.morphologyEx(np.ascontiguousarray(numbers), cv2.MORPH_GRADIENT, square) <= tolerance
