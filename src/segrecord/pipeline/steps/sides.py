"""Classes that a mirror turns into each other, such as a left and a right arm: the option `swap`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Literal, Union

from segrecord.config.typed import BadValue
from segrecord.core.errors import listed, suggest
from segrecord.core.labels import LabelSpace, Relabelling
from segrecord.core.record import Record
from segrecord.core.tasks import Task
from segrecord.pipeline.frames import SourceFrame
from segrecord.pipeline.plan import Layer
from segrecord.store import codecs

Swap = Union[Literal["auto"], tuple[tuple[str, str], ...], None]

_LEFT = re.compile(r"left|左|(?<![^\W_])l(?![^\W_])")  # The last is an l on its own, as in l_eye.
_SIDE = re.compile("left|right|左|右")
_OTHER = {"left": "right", "right": "left", "左": "右", "右": "左", "l": "r"}


def side_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """The classes whose names differ only by left and right, the left one first.

    This is a heuristic. It knows `left_arm`, `armLeft`, `l_eye` and `左臂` in any case, and not `port` and
    `starboard`. A letter is no side where other letters stand in its place too, as in an alphabet.
    """
    unpaired = {name.lower(): name for name in names}
    every, pairs = list(unpaired), []
    for left in every:
        for right in _mirror_names(left, every):
            if left in unpaired and right in unpaired:
                pairs.append((unpaired.pop(left), unpaired.pop(right)))
    return pairs


def _mirror_names(name: str, every: list[str]) -> Iterator[str]:
    for side in _LEFT.finditer(name):
        before, after = name[: side.start()], name[side.end() :]
        if side[0] != "l":
            yield _SIDE.sub(lambda word: _OTHER[word[0]], name)
        elif sum(before + letter + after in every for letter in "abcdefghijkmnopqstuvwxyz") > 2:
            continue  # Two may be up and down, or front and back.
        yield before + _OTHER[side[0]] + after


def swapping(swap: Swap, labels: LabelSpace) -> Relabelling | None:
    """What a mirror does to these labels, if anything. Raises `BadValue`."""
    pairs = side_pairs(labels.names) if swap in ("auto", None) else swap
    if not pairs:
        return None
    if swap is None:
        # The names do not settle it: a mirrored left arm is a right arm, but a left ventricle stays one.
        raise BadValue(
            "swap",
            f"is not set, and this step mirrors classes that differ by their side, such as "
            f"{listed(pairs[0])}. Set swap: auto to make each the other in a mirror image, or swap: [] to "
            "keep their labels",
        )
    numbers, table = {name: label for label, name in enumerate(labels.names)}, list(range(len(labels.names)))
    for pair in pairs:
        for name in pair:
            if name not in numbers:
                raise BadValue("swap", f"names {listed([name])}, which is no class. {suggest(name, numbers)}")
        one, other = numbers[pair[0]], numbers[pair[1]]
        if one == other or (table[one], table[other]) != (one, other):
            raise BadValue("swap", f"names one of {listed(pair)} twice. A class has one mirror image")
        if labels.things[one] != labels.things[other] and labels.task is not Task.SEMANTIC:
            raise BadValue("swap", f"pairs {listed(pair)}, of which only one has instances")
        table[one], table[other] = other, one
    return Relabelling(labels, labels, table)


def swapped(layer: Layer, swaps: Relabelling) -> Layer:
    """The layer with its records relabelled, so that the engines need to know nothing of it."""
    return layer._replace(
        frames=tuple(SourceFrame(_relabelled(frame.record, swaps)) for frame in layer.frames)
    )


def _relabelled(record: Record, swaps: Relabelling) -> Record:
    relabel = swaps.segments if swaps.target.task.has_segments else swaps.class_map
    label_map = record.label_map and codecs.relabelled(record.label_map, relabel)
    return dataclasses.replace(record, objects=swaps.objects(record.objects), label_map=label_map)
