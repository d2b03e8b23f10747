"""Labelling a folder of images with a model: a dataset for people to correct, and overlays to look at."""

from __future__ import annotations

import dataclasses
import logging
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.core import rle
from segrecord.core.errors import DataError, UsageError
from segrecord.core.progress import progress
from segrecord.core.record import Objects, Record
from segrecord.evaluation.image_folder import ImageFolder
from segrecord.evaluation.predicting import Predicting, Predictor
from segrecord.evaluation.predictions import UNSEEN, Detection
from segrecord.exports import image_bytes
from segrecord.exports.destination import staged
from segrecord.exports.names import Stems
from segrecord.inference.datasets import DATASETS
from segrecord.inspection.preview.fonts import Fonts
from segrecord.inspection.preview.stored import annotated
from segrecord.pipeline.loader import Loader
from segrecord.store import codecs

_log = logging.getLogger("segrecord")


class Labelled(NamedTuple):
    images: int
    objects: int | None  # None for label maps


def check_destination(source: Path, out: Path, overwrite: bool) -> None:
    """Before the model is loaded. A folder that is not empty may hold somebody's corrections."""
    if not source.exists():
        raise DataError(f"{source} does not exist", "Name a folder of images, or one image.")
    if out.resolve() in (source.resolve(), *source.resolve().parents):
        raise UsageError(f"the images are inside {out}", "Choose another folder for the predictions.")
    if out.is_dir() and not overwrite and any(not each.name.startswith(".") for each in out.iterdir()):
        raise UsageError(
            f"{out} is not empty", "Choose another folder, or pass --overwrite to replace its predictions."
        )


def label_images(
    images: ImageFolder, config: Config, predict: Predictor, out: Path, min_score: float, overwrite: bool
) -> Labelled:
    """Of the config, only what makes a batch for evaluation is used."""
    loader = Loader(dataclasses.replace(config, classes=None, holdout=0.0), "eval", records=images)
    predicting, labels = Predicting(loader.view, predict), images.labels
    stems, fonts = Stems(), Fonts()
    objects, best_score = 0, 0.0
    bar = progress("predicting", len(loader), "steps")
    with staged(out, overwrite) as destination, bar, closing(loader.batches()) as batches:
        dataset = DATASETS[labels.task](destination, labels)
        for batch in batches:
            for row, prediction in predicting.add(batch):
                record = images.as_file(row)
                scores: list[float] = []
                data, suffix = image_bytes.upright(record)
                stem = stems.take(str(PurePosixPath(record.file_name).with_suffix("")))
                record = dataclasses.replace(record, file_name=stem + suffix, labelled=True)
                if isinstance(prediction, list):
                    best_score = max([best_score, *(each.score for each in prediction)])
                    record, scores = _with_objects(
                        record, [each for each in prediction if each.score >= min_score]
                    )
                else:
                    record = _with_label_map(record, prediction, labels.void)
                destination.claim(f"{dataset.images}/{record.file_name}").write_bytes(data)
                dataset.add(record, stem, scores)
                overlay = annotated(record, labels, fonts, [f"{score:.2f}" for score in scores])
                overlay.save(destination.claim(f"overlays/{stem}.jpg"), quality=90, subsampling=0)
                objects += len(scores)
            bar.update()
        dataset.close()
        destination.publish()
    stems.warn_of_changes(images.name)
    if predicting.cut:
        fate = "have no objects" if labels.task.has_objects else "are marked as ignore"
        _log.warning("eval.steps cut off parts of %s images, which %s.", f"{len(predicting.cut):,}", fate)
    if best_score and not objects:
        _log.warning(
            "no object scores %g or more, and the best scores %.2f. Train longer, or lower --min-score.",
            *(min_score, best_score),
        )
    return Labelled(len(images), objects if labels.task.has_objects else None)


def _with_objects(record: Record, found: list[Detection]) -> tuple[Record, list[float]]:
    """Each box is that of its mask, which is what a person will correct. An empty mask is no object."""
    texts = [str(each.counts).encode() for each in found]
    masks = rle.from_pycocotools(texts, record.height, record.width)
    kept = [(each, edges) for each, edges in zip(found, masks) if len(edges)]
    rows = []
    for each, edges in kept:
        x0, y0, x1, y1 = rle.bounds(edges, record.width)
        rows.append(((x0, y0, x1 - x0, y1 - y0), each.label, False, rle.area(edges), edges))
    return dataclasses.replace(record, objects=Objects.of(*zip(*rows))), [each.score for each, _ in kept]


def _with_label_map(record: Record, label_map: np.ndarray, void: int) -> Record:
    values = label_map.astype(np.uint8 if void < 2**8 else np.int32)
    values[label_map == UNSEEN] = void
    return dataclasses.replace(record, label_map=codecs.encode_label_map(values))
