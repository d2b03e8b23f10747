"""The one in-memory form that conversion yields and every reader returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from segrecord.core.bands import RGB, Bands

BACKGROUND = "background"


class Encoded(NamedTuple):
    """An image or a label map, and the name of the codec that reads it."""

    codec: str
    data: Any  # bytes or a memoryview; `store.codecs` alone knows the forms of tiles and computed maps
    jpeg_index: Any = b""  # bytes or a memoryview; see `store.codecs.jpeg_index`

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds its own bytes, and not a view of a row or of a file."""
        data = self.data if callable(self.data) else bytes(self.data)
        return Encoded, (self.codec, data, bytes(self.jpeg_index))


@dataclass(frozen=True)
class Objects:
    """The objects of one image."""

    boxes: np.ndarray  # float64 [N, 4]: x, y, width, height
    labels: np.ndarray  # int32 [N]
    crowd: np.ndarray  # bool [N]
    areas: np.ndarray  # float64 [N]
    edges: np.ndarray  # int32: every mask's edges (see `rle`), end to end
    starts: np.ndarray  # int64 [N + 1]: where each mask's edges begin

    @classmethod
    def of(
        cls,
        boxes: Sequence[Sequence[float]] | np.ndarray = (),
        labels: Sequence[int] | np.ndarray = (),
        crowd: Sequence[bool] | np.ndarray = (),
        areas: Sequence[float] | np.ndarray = (),
        masks: Sequence[np.ndarray] = (),
    ) -> Objects:
        """From one entry per object; `masks` holds each one's edges."""
        return cls(
            np.array(boxes, np.float64).reshape(-1, 4),
            np.array(labels, np.int32),
            np.array(crowd, bool),
            np.array(areas, np.float64),
            np.concatenate([np.empty(0, np.int32), *masks], dtype=np.int32),
            np.cumsum([0, *map(len, masks)], dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def mask(self, index: int) -> np.ndarray:
        """One object's edges."""
        return self.edges[self.starts[index] : self.starts[index + 1]]

    def relabelled(self, labels: np.ndarray) -> Objects:
        """With a new int32 label for each object. Those whose label is negative are left out."""
        kept = labels >= 0
        if kept.all():
            return replace(self, labels=labels)
        masks = [self.mask(index) for index in np.flatnonzero(kept).tolist()]
        return Objects.of(self.boxes[kept], labels[kept], self.crowd[kept], self.areas[kept], masks)

    def corners(self) -> np.ndarray:
        """float64 [N, 4]: x0, y0, x1, y1."""
        corners = self.boxes.copy()
        corners[:, 2:] += corners[:, :2]
        return corners


NO_OBJECTS = Objects.of()
NO_PIXELS = NO_OBJECTS.edges  # an empty mask


@dataclass(frozen=True)
class Record:
    """One image with its labels: one row of a shard."""

    key: str
    height: int  # after `orientation` is applied, like every coordinate
    width: int
    image: Encoded
    key_is_number: bool = False
    file_name: str = ""
    orientation: int = 1  # the EXIF code that turns the stored pixels into the labelled image
    video: str = ""
    frame: int = 0  # place in the video, from 0
    labelled: bool = True
    label_map: Encoded | None = None
    objects: Objects = field(default=NO_OBJECTS)
    negative_labels: tuple[int, ...] = ()  # classes that are known to be absent; see `LabelSpace.federated`
    non_exhaustive_labels: tuple[int, ...] = ()  # classes of which only some objects are labelled
    # No model is taught these two. The official scores need them.
    crowds: Objects = field(default=NO_OBJECTS)  # of a panoptic map, in the source's order
    void: np.ndarray = field(default_factory=lambda: NO_PIXELS)  # the mask of what Cityscapes' AP ignores
    bands: Bands = RGB
    no_data: tuple[float, ...] = ()  # each band's value for no data, or NaN; empty if no band has one
    georeference: str = ""  # the source's GeoTIFF tags; see `formats.geotiff`
