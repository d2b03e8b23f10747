"""A contact sheet of a results file's detections."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from segrecord.core import rle
from segrecord.store.records import Records
from segrecord.utils.files import atomic_write

_ROWS, _COLUMNS = 3, 4
_MIN_SCORE = 0.4


def draw_predictions(records: Records, results: Path, out: Path) -> None:
    """The first images, each with its confident detections: outline, box, class and score."""
    detections = [entry for entry in json.loads(results.read_bytes()) if entry["score"] >= _MIN_SCORE]
    figure = Figure(figsize=(3 * _COLUMNS, 2.7 * _ROWS), layout="constrained")
    cells = figure.subplots(_ROWS, _COLUMNS).ravel()
    for axes in cells:
        axes.set_axis_off()
    for axes, sample in zip(cells, records):
        axes.imshow(sample.image)
        axes.autoscale(False)
        for entry in (entry for entry in detections if str(entry["image_id"]) == sample.key):
            label = records.manifest.source_ids.index(entry["category_id"])
            color, (x, y, width, height) = f"C{label}", entry["bbox"]
            size, counts = entry["segmentation"]["size"], entry["segmentation"]["counts"].encode()
            mask = rle.to_mask(rle.from_coco_counts(rle.parse_coco_string(counts), *size), *size)
            axes.contour(mask.astype(np.float32), [0.5], colors="white", linewidths=1.5)
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), width, height, fill=False, color=color))
            caption = f"{records.classes[label]} {entry['score']:.2f}"
            plate = {"color": color, "pad": 1}
            axes.text(x, y, caption, color="white", size=8, va="top", bbox=plate, clip_on=True)
    with atomic_write(out) as file:
        figure.savefig(file, format="png")
