"""The tasks, and the labels that each one has. Other code asks a task what it has, never for its name."""

from __future__ import annotations

import enum


class LabelKind(enum.Flag):
    """The kinds of label that a sample can have."""

    OBJECTS = enum.auto()  # boxes, classes and masks; class 0 is the background
    CLASS_MAP = enum.auto()  # a label map of classes
    SEGMENT_MAP = enum.auto()  # a label map of class × divisor + instance
    TRACK_MAP = enum.auto()  # a label map for each frame of a video, of ids that follow the objects


class Task(str, enum.Enum):
    """Its value is its name in configs and manifests."""

    INSTANCE = "instance", LabelKind.OBJECTS
    SEMANTIC = "semantic", LabelKind.CLASS_MAP
    PANOPTIC = "panoptic", LabelKind.SEGMENT_MAP
    VIDEO = "video", LabelKind.TRACK_MAP

    labels: LabelKind

    def __new__(cls, name: str, labels: LabelKind = LabelKind.OBJECTS) -> Task:
        task = str.__new__(cls, name)
        task._value_, task.labels = name, labels
        return task

    def __str__(self) -> str:
        return self.value

    @property
    def has_objects(self) -> bool:
        return LabelKind.OBJECTS in self.labels

    @property
    def has_label_map(self) -> bool:
        return bool(self.labels & ~LabelKind.OBJECTS)

    @property
    def has_segments(self) -> bool:
        return LabelKind.SEGMENT_MAP in self.labels

    @property
    def has_tracks(self) -> bool:
        """Whether rows are the frames of videos, and a sample is a clip of them."""
        return LabelKind.TRACK_MAP in self.labels
