"""From any bands to a picture: which are shown, and which of their values are black and white.

All pictures of a preview share one stretch, which comes from the stored images. So they can be compared, and
a step that changes the brightness shows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segrecord.core.bands import RGB, Bands, has_data
from segrecord.core.errors import UsageError, listed
from segrecord.core.record import Record
from segrecord.inspection.stripes import spread, stripes
from segrecord.inspection.summary import figure
from segrecord.store import codecs
from segrecord.store.records import Records

_PERCENTILES = 2, 98
_IMAGES, _STRIPES, _VALUES = 16, 16, 2**15  # the most that are sampled: of a set, an image and a stripe
_PLAIN = 0, 1, 2


def shown_bands(stored: Bands, asked: Sequence[int] = (), held: Sequence[int] = ()) -> tuple[int, ...]:
    """One band or three, counted from 0. Those `asked` for count from 1, and a batch has only the `held`."""
    held = held or range(stored.number)
    if not asked:
        usual = _usual_bands(stored.number)
        return usual if set(usual) <= set(held) else tuple(held[: 3 if len(held) >= 3 else 1])
    for number in asked:
        if not 1 <= number <= stored.number:
            cause = f"the records hold {stored}, and no band {number}"
            raise UsageError(cause, f"Give --bands numbers from 1 to {stored.number}.")
        if number - 1 not in held:
            raise UsageError(
                f"the batches lack band {number}, since output.bands leaves it out",
                f"Give --bands some of {listed([str(band + 1) for band in held])}, or leave out --config.",
            )
    return tuple(number - 1 for number in asked)


def _usual_bands(count: int) -> tuple[int, ...]:
    """Bands have no names. 4, 3 and 2 are red, green and blue for Sentinel-2 and Landsat 8."""
    if count <= 4:
        return _PLAIN if count >= 3 else (0,)
    return (3, 2, 1) if count <= 20 else (count * 3 // 4 - 1, count // 2 - 1, count // 4 - 1)


class Stretch(NamedTuple):
    bands: tuple[int, ...]  # red, green and blue, or one for gray; counted from 0
    ranges: Sequence[tuple[float, float]] = ()  # each one's black and white; 8-bit RGB is left as it is

    @classmethod
    def of(cls, records: Records, bands: tuple[int, ...]) -> Stretch:
        if records.bands == RGB:
            return cls(bands)
        return cls._measured(map(records.record, spread(np.arange(len(records)), _IMAGES)), bands)

    @classmethod
    def of_one(cls, record: Record) -> Stretch:
        bands = shown_bands(record.bands)
        return cls(bands) if record.bands == RGB else cls._measured([record], bands)

    @classmethod
    def _measured(cls, records: Iterable[Record], bands: tuple[int, ...]) -> Stretch:
        samples = [
            list(_sampled(planes, record, bands))
            for record in records
            for planes in stripes(record, bands, _STRIPES)
        ]
        return cls(bands, [_range(np.concatenate(parts)) for parts in zip(*samples)])

    def caption(self, no_data: str) -> str:
        """What a preview says of it, which is nothing for a plain picture. `no_data` is how that looks."""
        if self == Stretch(_PLAIN):
            return ""
        spans = [f" ({figure(low)} to {figure(high)})" for low, high in self.ranges] or [""] * 3
        colors = ("Gray",) if len(self.bands) == 1 else ("Red", "green", "blue")
        text = ", ".join(
            f"{color} is band {band + 1}{span}" for color, band, span in zip(colors, self.bands, spans)
        )
        how = f", stretched from the 2nd to the 98th percentile of the stored images. No data is {no_data}"
        return f"{text}{how if self.ranges else ''}."

    def picture(self, planes: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3], from [len(bands), H, W] in the stored units."""
        pixels = np.empty((*planes.shape[1:], len(planes)), np.uint8)
        for at, (low, high) in enumerate(self.ranges or [(0, 255)] * len(planes)):
            values = np.nan_to_num(planes[at].astype(np.float64), copy=False, nan=low).clip(low, high)
            pixels[..., at] = ((values - low) * (255 / (high - low))).round()
        return pixels if len(planes) == 3 else pixels.repeat(3, axis=2)

    def stored_picture(self, record: Record) -> np.ndarray:
        """uint8 [H, W, 3]. A pixel is black where one of the bands has no data."""
        if record.bands == RGB:
            image = codecs.decode_image(record)
            return image if self.bands == _PLAIN else image[..., np.resize(self.bands, 3)]
        image, top = np.empty((record.height, record.width, 3), np.uint8), 0
        for planes in stripes(record, self.bands):
            usable = np.logical_and.reduce(_have_data(planes, record, self.bands))
            image[top : top + len(usable)] = self.picture(planes) * usable[..., None]
            top += len(usable)
        return image


def _have_data(planes: np.ndarray, record: Record, bands: Sequence[int]) -> list[np.ndarray]:
    values = [record.no_data[band] if record.no_data else math.nan for band in bands]
    return list(map(has_data, planes, values))


def _sampled(planes: np.ndarray, record: Record, bands: Sequence[int]) -> Iterator[np.ndarray]:
    """For each band, the values with data on a grid over a stripe."""
    step = math.ceil(math.sqrt(planes[0].size / _VALUES))
    grid = planes[:, ::step, ::step]
    return (plane[usable] for plane, usable in zip(grid, _have_data(grid, record, bands)))


def _range(values: np.ndarray) -> tuple[float, float]:
    """Where nearly all values are the same, the range is that of all."""
    values = values.astype(np.float64) if values.size else np.zeros(1)
    low, high = np.percentile(values, _PERCENTILES).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (low, low + max(abs(low), 1))
