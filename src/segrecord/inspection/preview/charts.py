"""The bars of the page's plots, from the counts over the whole split."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from segrecord.core.labels import LabelSpace
from segrecord.inspection.preview.regions import IGNORE
from segrecord.inspection.summary import plural
from segrecord.store.manifest import Statistics

_MOST_BINS = 16
_MOST_SIZES = 10


class Bar(NamedTuple):
    name: str
    value: int
    text: str
    label: int | None = None  # of a class's bar


class Chart(NamedTuple):
    title: str
    unit: str
    bars: list[Bar]


def charts(labels: LabelSpace, statistics: Statistics, videos: Iterable[range]) -> list[Chart]:
    """`videos` has the rows of each video."""
    sides = statistics.object_sides
    doublings = [
        2**power
        for power in range(min(sides, default=1).bit_length() - 1, max(sides, default=0).bit_length())
    ]
    every = [
        _class_balance(labels, statistics),
        _counted(
            "Object sizes",
            "objects, by √area in pixels",
            {f"{s}–{2 * s}": sides.get(s, 0) for s in doublings},
        ),
        _counted("Objects per image", "images", _binned(statistics.objects_per_image)),
        _counted("Frames per video", "videos", _binned(Counter(map(len, videos)))),
        _counted("Image sizes", "images", _commonest(statistics.image_sizes)),
    ]
    return [chart for chart in every if any(bar.value for bar in chart.bars)]


def _class_balance(labels: LabelSpace, statistics: Statistics) -> Chart:
    names = dict(enumerate(labels.names))
    if labels.task.has_objects:
        counts = {label: statistics.class_objects.get(label, 0) for label in names if label}
        bars = [Bar(names[label], count, f"{count:,}", label) for label, count in counts.items()]
        return Chart(
            "Class balance",
            f"objects in {plural(len(bars), 'class')}, without crowds",
            sorted(bars, key=lambda bar: -bar.value),
        )
    pixels = dict(statistics.class_pixels)
    total = max(sum(pixels.values()), 1)
    pixels[IGNORE] = pixels.pop(labels.ignore, 0)
    if labels.task.has_tracks:
        names = {label: f"object {label}" if label else "background" for label in pixels}
    bars = [
        Bar(name, pixels.get(label, 0), f"{pixels.get(label, 0) / total:.2%}", label)
        for label, name in {**names, IGNORE: "ignore"}.items()
    ]
    return Chart("Class balance", "share of pixels", sorted(bars, key=lambda bar: -bar.value))


def _counted(title: str, unit: str, counts: Mapping[str, int]) -> Chart:
    return Chart(title, unit, [Bar(name, count, f"{count:,}") for name, count in counts.items()])


def _binned(counts: Mapping[int, int]) -> dict[str, int]:
    """In bins of one width. Zero, which means an empty image, has its own."""
    top = max(counts, default=0)
    width = max(-(-top // _MOST_BINS), 1)
    bins = {"0": counts[0]} if 0 in counts else {}
    first = min((value for value in counts if value), default=1)
    for low in range(first - (first - 1) % width, top + 1, width):
        name = f"{low}–{low + width - 1}" if width > 1 else str(low)
        bins[name] = sum(count for value, count in counts.items() if low <= value < low + width)
    return bins


def _commonest(counts: Mapping[str, int]) -> dict[str, int]:
    shown = {size.replace("x", "×"): count for size, count in Counter(counts).most_common(_MOST_SIZES)}
    others = sum(counts.values()) - sum(shown.values())
    return {**shown, "others": others} if others else shown
