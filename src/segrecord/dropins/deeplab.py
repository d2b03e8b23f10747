"""DeepLabv3's two columns, from the fast path."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from segrecord.core.errors import DataError, UsageError
from segrecord.core.extras import require
from segrecord.store.opening import open_split
from segrecord.store.records import Records
from segrecord.views.statistics import class_pixels

if TYPE_CHECKING:
    from segrecord.pipeline.columns import Batch

COLUMNS = ("data", "label")

_log = logging.getLogger("segrecord")


@dataclass(eq=False)
class SegDataset:
    """Randomly scaled, cropped and flipped BGR images, with their label maps.

    `data_file` is a folder of records, or the first file of a set that ModelZoo's `build_seg_data.py` wrote.
    `num_parallel_calls` is the number of threads. They also read the rows, so `num_readers` has no effect.
    """

    image_mean: Sequence[float]
    image_std: Sequence[float]
    data_file: str | os.PathLike[str] = ""
    batch_size: int = 32
    crop_size: int = 512
    max_scale: float = 2.0
    min_scale: float = 0.5
    ignore_label: int = 255
    num_classes: int = 21
    num_readers: int = 2
    num_parallel_calls: int = 4
    shard_id: int | None = None
    shard_num: int | None = None

    def get_dataset(self, repeat: int = 1) -> Any:
        """One device's batches of `repeat` epochs. The seed is MindSpore's, as `set_seed` leaves it."""
        require("mindspore", "this drop-in")
        from segrecord.dropins import adapter

        if (self.shard_id is None) != (self.shard_num is None):
            raise UsageError("shard_id and shard_num go together", "Give both, or neither.")
        records = self._open()
        loader = adapter.make_loader(
            records,
            self._config_keys(),
            self.batch_size,
            self.shard_id,
            self.shard_num,
            self.num_parallel_calls,
        )
        dataset = adapter.make_dataset(loader, COLUMNS, partial(self._adapted, records))
        return dataset if repeat == 1 else dataset.repeat(repeat)

    def _open(self) -> Records:
        if not isinstance(self.data_file, (str, os.PathLike)) or not self.data_file:
            raise UsageError(
                f"data_file cannot be {self.data_file!r}", "Name a folder of records, or a set's first file."
            )
        records = open_split(self.data_file, "train", classes=self.num_classes)
        task = records.labels.task
        if task.has_objects or task.has_tracks:
            raise UsageError(f"{records.name} holds {task} records", "Convert with --task semantic.")
        records.check_files()
        used = set(class_pixels(records)) - {records.labels.ignore}
        if self.ignore_label in used:
            used.remove(self.ignore_label)
            _log.warning(
                "ignore_label is %d, which in %s is the class %r, so the loss will pass over that class. If "
                "that is not meant, set ignore_label to %d.",
                self.ignore_label,
                records.name,
                records.labels.names[self.ignore_label],
                records.labels.ignore,
            )
        if used and max(used) >= self.num_classes:
            raise self._label_out_of_range(records.name, max(used))
        return records

    def _config_keys(self) -> dict[str, Any]:
        """ModelZoo's `preprocess_`, in the keys of a config file."""
        if not 0 < self.min_scale <= self.max_scale:
            raise UsageError(
                f"min_scale must be above 0 and at most max_scale, not {self.min_scale} and {self.max_scale}."
            )
        size = {"width": self.crop_size, "height": self.crop_size}
        scale = {"ratio": [self.min_scale, self.max_scale], "interpolation": "cubic"}
        mean, std = (np.asarray(values, float).tolist() for values in (self.image_mean, self.image_std))
        return {
            "train": {"steps": [{"scale": scale}, {"pad": size}, {"crop": size}, {"flip": {"prob": 0.5}}]},
            "output": {"channels": "bgr", "mean": mean, "std": std, "dtype": "float32", "with_index": True},
        }

    def _adapted(self, records: Records, batch: Batch) -> Batch:
        images, label_maps, labels = batch["image"], batch["label_map"], records.labels
        for image, shape in zip(images, batch["image_shape"].tolist()):
            _zero_padding(image, *shape)
        if labels.divisor:
            label_maps = label_maps // labels.divisor
        if labels.ignore != self.ignore_label:
            label_maps = np.where(label_maps == labels.ignore, self.ignore_label, label_maps)
        if 0 <= self.ignore_label < 256 and self.num_classes <= 256:
            label_maps = label_maps.astype(np.uint8)
        if not class_pixels(records):  # ModelZoo's files have no counts to check at the start.
            for label_map, row in zip(label_maps, batch["index"].tolist()):
                unknown = (label_map >= self.num_classes) & (label_map != self.ignore_label)
                if unknown.any():
                    where = f"{records.record(row).file_name} in {records.name}"
                    raise self._label_out_of_range(where, label_map[unknown].max())
        return {"data": images, "label": label_maps}

    def _label_out_of_range(self, where: str, label: int) -> DataError:
        return DataError(
            f"{where} has the label {label}, but num_classes is {self.num_classes} and ignore_label is "
            f"{self.ignore_label}. The loss would pass over those pixels",
            "Correct the two, or the labels.",
        )


def _zero_padding(
    image: np.ndarray, height: float, width: float, scale_y: float, scale_x: float, top: float, left: float
) -> None:
    """ModelZoo pads after normalising, and no color of whole numbers normalises to exactly 0."""
    y0, y1 = sorted(max(round(edge), 0) for edge in (top, top + height * scale_y))
    x0, x1 = sorted(max(round(edge), 0) for edge in (left, left + width * scale_x))
    image[:, :y0] = image[:, y1:] = image[:, y0:y1, :x0] = image[:, y0:y1, x1:] = 0
