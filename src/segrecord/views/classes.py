"""A view's one class table, made from those of its sets and the key `classes`. Classes match by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError, suggest
from segrecord.core.labels import DROPPED, IGNORE_NAME, LabelSpace, Relabelling, is_background
from segrecord.core.record import BACKGROUND
from segrecord.store.records import Records
from segrecord.views.statistics import statistics


class JointClasses:
    """The label space of a view, and each set's way into it.

    Every mode is given all of the config's `sets`, so that all modes number the classes alike. The source ids
    come from the sets that the mode does `read`. For `legacy`, see `View`.
    """

    def __init__(
        self, sets: Sequence[Records], read: Sequence[Records], config: Config, legacy: bool
    ) -> None:
        self._config_file, self._sets = config.path, sets
        self._task = task = sets[0].labels.task
        for records in sets:
            if records.labels.task != task:
                raise ConfigError(
                    f"records lists {sets[0].name}, which holds {task} records, and "
                    f"{records.name}, which holds {records.labels.task} ones",
                    "Convert all with the same --task.",
                    file=self._config_file,
                )
        if task.has_tracks and config.classes:
            raise ConfigError(
                f"{sets[0].name} holds videos, whose objects have no class",
                "Remove classes.",
                file=self._config_file,
            )
        self._chosen, self._first = bool(config.classes), int(task.has_objects)
        self._label_of_name = {
            records: {name: label for label, name in enumerate(records.labels.names) if label >= self._first}
            for records in sets
        }
        stored = list(dict.fromkeys(name for labels in self._label_of_name.values() for name in labels))
        # For each class of the view, the names of the stored classes that it takes.
        self._members: dict[str, tuple[str, ...]] = (
            self._checked(config, stored) if config.classes else {name: (name,) for name in stored}
        )
        if self._chosen and task.has_label_map:
            self._members = _with_background(self._members, [] if legacy else stored)
        self.labels = self._joint_labels(read) if self._chosen or len(sets) > 1 else sets[0].labels

    def relabelling(self, records: Records) -> Relabelling | None:
        """A set's way into the joint label space, or None if its labels are right as they are."""
        own, joint = records.labels, self.labels
        if not self._chosen and _numbering(own) == _numbering(joint):
            return None
        if self._task.has_tracks:  # All videos have the same values: ids, and one value for ignore.
            return None
        table = np.full(len(own.names), DROPPED, np.int32)
        for label, name in enumerate(self._members, self._first):
            table[self._stored_labels(name, records)] = label
        return Relabelling(own, joint, table)

    def lacked(self, records: Records) -> list[str]:
        """The classes that one of several sets does not know at all. No set need name its background."""
        if len(self._sets) == 1 or self._task.has_tracks:
            return []
        source_ids, examples = records.labels.source_ids, statistics(records).class_images
        labels = self._label_of_name[records].items()
        known = {name for name, label in labels if source_ids[label] is not None or label in examples}
        return [
            name
            for name, members in self._members.items()
            if known.isdisjoint(members) and not is_background(name)
        ]

    def _joint_labels(self, read: Sequence[Records]) -> LabelSpace:
        names = tuple(self._members)
        things, source_ids = tuple(map(self._is_thing, names)), self._source_ids(read)
        if self._task.has_objects:
            names, things, source_ids = (BACKGROUND, *names), (False, *things), (None, *source_ids)
        spaces = [records.labels for records in self._sets]
        ignore = max(space.ignore for space in spaces)
        if self._task.has_label_map and ignore < len(names) and names != spaces[0].names:
            ignore = max(len(names), 65_535)
        divisor = max(space.divisor or 0 for space in spaces) or None
        federated = any(space.federated for space in spaces)
        return LabelSpace(self._task, names, things, source_ids, ignore, divisor, federated)

    def _checked(self, config: Config, stored: list[str]) -> dict[str, tuple[str, ...]]:
        members, known = config.class_members(), set(stored)
        reserved = self._first and BACKGROUND not in known and BACKGROUND in members
        if reserved and (members.pop(BACKGROUND) != (BACKGROUND,) or not members):
            raise ConfigError(
                f"classes.{BACKGROUND}: the background has no objects, and is always class 0",
                "To drop a class, leave it out of classes.",
                file=self._config_file,
            )
        if list(members) == [IGNORE_NAME] or (IGNORE_NAME in members and self._task.has_objects):
            raise ConfigError(
                f"classes.{IGNORE_NAME} only drops the background of a label map, beside other entries",
                "List the classes to keep, and leave out those to drop.",
                file=self._config_file,
            )
        for name, taken in members.items():
            for member in taken:
                if member not in known:
                    raise ConfigError(
                        f"classes.{name}: the records have no class '{member}'",
                        suggest(member, stored),
                        file=self._config_file,
                    )
        return members

    def _is_thing(self, name: str) -> bool:
        kinds = {
            records.labels.things[label]: records.labels.names[label]
            for records in self._sets
            for label in self._stored_labels(name, records)
            if records.labels.source_ids[label] is not None
        }
        if len(kinds) > 1 and self._task.has_segments:
            raise ConfigError(
                f"the class '{name}' would take '{kinds[True]}', which has instances, and "
                f"'{kinds[False]}', which is stuff",
                "Keep things and stuff in separate classes.",
                file=self._config_file,
            )
        return all(kinds) if kinds else self._task.has_objects

    def _source_ids(self, read: Sequence[Records]) -> tuple[int | str | None, ...]:
        """The source's ids while each class has just one, of its own. Otherwise the labels stand in."""
        by_class = [
            {
                records.labels.source_ids[label]
                for records in read
                for label in self._stored_labels(name, records)
            }
            - {None}
            for name in self._members
        ]
        ids = tuple(source_id for own in by_class for source_id in own)
        if any(len(own) != 1 for own in by_class) or len(set(ids)) < len(ids):
            return tuple(range(self._first, self._first + len(self._members)))
        return ids

    def _stored_labels(self, name: str, records: Records) -> list[int]:
        """The labels of one set that a class of the view takes."""
        labels = self._label_of_name[records]
        return [labels[member] for member in self._members[name] if member in labels]


def _with_background(members: dict[str, tuple[str, ...]], stored: list[str]) -> dict[str, tuple[str, ...]]:
    """The classes of a label map, with any stored background that `classes` does not list.

    A model is not faulted for what it paints over ignored pixels, so only `__ignore__` drops the background.
    """
    taken = {name for names in members.values() for name in names}
    members = {name: names for name, names in members.items() if name != IGNORE_NAME}
    unlisted = tuple(name for name in stored if is_background(name) and name not in taken)
    if not unlisted:
        return members
    if own := next(filter(is_background, members), None):
        return {**members, own: members[own] + unlisted}
    return {unlisted[0]: unlisted, **members}


def _numbering(labels: LabelSpace) -> tuple[object, ...]:
    """All that decides the values in a row."""
    return labels.names, labels.ignore, labels.divisor, labels.federated
