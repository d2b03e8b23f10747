"""A view's one class table, made from those of its sets and the key `classes`. Classes match by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from segrecord.config import Config
from segrecord.core.errors import ConfigError, listed, suggest
from segrecord.core.record import BACKGROUND
from segrecord.pipeline.views.relabelling import DROPPED, Relabelling
from segrecord.store.manifest import Manifest
from segrecord.store.records import Records


class ClassTable:
    """Every mode is given all of the config's sets, so that all modes number the classes alike."""

    def __init__(self, sets: Sequence[Records], config: Config) -> None:
        self._where, self._manifests = config.where, [each.manifest for each in sets]
        self._task = task = sets[0].task
        for each in sets:
            if each.task != task:
                raise ConfigError(
                    f"{self._where}records lists {sets[0].path}, which holds {task} records, and "
                    f"{each.path}, which holds {each.task} ones. Convert all with the same --task."
                )
        if task.has_tracks and config.classes:
            raise ConfigError(
                f"{self._where}{sets[0].path} holds videos, whose objects have no class. Remove classes."
            )
        self._chosen, self._first = bool(config.classes), int(task.has_objects)
        self._by_name = {
            id(each): {name: label for label, name in enumerate(each.classes) if label >= self._first}
            for each in self._manifests
        }
        stored = list(dict.fromkeys(name for each in self._manifests for name in self._labels(each)))
        self._members = (
            self._checked(config, stored) if config.classes else {name: (name,) for name in stored}
        )
        self.names = [BACKGROUND] * self._first + list(self._members)
        if not self._chosen and len(sets) == 1:
            self.names = sets[0].classes
        self.divisor = max(each.divisor or 0 for each in self._manifests) or None
        self.federated = any(each.federated for each in self._manifests)
        self.ignore = max(each.ignore for each in self._manifests)
        if task.has_label_map and self.ignore < len(self.names) and self.names != sets[0].classes:
            self.ignore = max(len(self.names), 65_535)

    def fields(self, sets: Sequence[Records]) -> dict[str, Any]:
        """What the table decides of the manifest of a view that reads these sets."""
        if not self._chosen and len(self._manifests) == 1:
            return {}
        return {
            "classes": self.names,
            "source_ids": [None] * self._first + self._source_ids([each.manifest for each in sets]),
            "things": [False] * self._first + list(map(self._is_thing, self._members)),
            "ignore": self.ignore,
            "divisor": self.divisor,
            "federated": self.federated,
        }

    def relabelling(self, manifest: Manifest) -> Relabelling | None:
        """A set's way into the table, or None if its labels are right as they are."""
        stored = manifest.classes, manifest.ignore, manifest.divisor, manifest.federated
        if not self._chosen and stored == (self.names, self.ignore, self.divisor, self.federated):
            return None
        if self._task.has_tracks:  # All videos have the same values: ids, and one value for ignore.
            return None
        table, labels = np.full(len(manifest.classes), DROPPED, np.int32), self._labels(manifest)
        for label, members in enumerate(self._members.values(), self._first):
            table[[labels[name] for name in members if name in labels]] = label
        return Relabelling(manifest, table, self.ignore, self.divisor, self.federated)

    def warning(self, records: Records) -> str | None:
        """Of the classes that one of several sets does not know at all."""
        if len(self._manifests) == 1 or self._task.has_tracks:
            return None
        manifest, examples = records.manifest, records.manifest.statistics.class_images
        labels = self._labels(manifest).items()
        known = {
            name for name, label in labels if manifest.source_ids[label] is not None or label in examples
        }
        names = [name for name, members in self._members.items() if known.isdisjoint(members)]
        if not names:
            return None
        taken = "background" if self._task.has_objects else "another class"
        return (
            f"{records.path} does not label {listed(names)}. Whatever its images show of that counts as "
            f"{taken}. If it has another name there, merge the two with the key classes."
        )

    def _labels(self, manifest: Manifest) -> dict[str, int]:
        return self._by_name[id(manifest)]

    def _checked(self, config: Config, stored: list[str]) -> dict[str, tuple[str, ...]]:
        members, known = config.class_members(), set(stored)
        reserved = self._first and BACKGROUND not in known and BACKGROUND in members
        if reserved and (members.pop(BACKGROUND) != (BACKGROUND,) or not members):
            raise ConfigError(
                f"{self._where}classes.{BACKGROUND}: the background has no objects, and is always class 0. "
                "To drop a class, leave it out of classes."
            )
        for name, each in members.items():
            for member in each:
                if member not in known:
                    raise ConfigError(
                        f"{self._where}classes.{name}: the records have no class '{member}'. "
                        f"{suggest(member, stored)}"
                    )
        return members

    def _is_thing(self, name: str) -> bool:
        kinds = {
            manifest.things[label]: manifest.classes[label]
            for manifest in self._manifests
            for label in self._stored(name, manifest)
            if manifest.source_ids[label] is not None
        }
        if len(kinds) > 1 and self._task.has_segments:
            raise ConfigError(
                f"{self._where}the class '{name}' would take '{kinds[True]}', which has instances, and "
                f"'{kinds[False]}', which is stuff. Keep things and stuff in separate classes."
            )
        return all(kinds) if kinds else self._task.has_objects

    def _source_ids(self, manifests: list[Manifest]) -> list[int | str | None]:
        """The source's ids while each class has just one, of its own. Otherwise the labels stand in."""
        found = [
            {each.source_ids[label] for each in manifests for label in self._stored(name, each)} - {None}
            for name in self._members
        ]
        ids = [each for own in found for each in own]
        if max(map(len, found), default=0) > 1 or len(set(ids)) < len(ids) or not all(found):
            return list(range(self._first, len(self.names)))
        return ids

    def _stored(self, name: str, manifest: Manifest) -> list[int]:
        labels = self._labels(manifest)
        return [labels[member] for member in self._members[name] if member in labels]
