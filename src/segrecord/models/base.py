"""What a model is built from. docs/extending.md lists what it may declare in return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from segrecord.core.tasks import Task
from segrecord.store.manifest import Manifest


@dataclass(frozen=True)
class Labels:
    """What a model is to learn. A checkpoint knows all of it but `pixels`, which only weighs the loss."""

    task: Task
    classes: list[str]
    pixels: Mapping[int, int] = field(default_factory=dict)  # how many each label has in the label maps

    @classmethod
    def of(cls, manifest: Manifest) -> Labels:
        return cls(manifest.task, list(manifest.classes), manifest.statistics.class_pixels)
