"""`segrecord predict`: a model's labels for a folder of images, as a dataset for people to correct.

The images go through the loader as unlabelled records, and the predictions are mapped back to full size.
`datasets.py` writes the dataset, and `overlays/` gets a picture of each prediction.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from segrecord.config import Config
from segrecord.config.conversion import ConvertOptions
from segrecord.core import parallel, rle
from segrecord.core.errors import ConfigError, DataError, UsageError
from segrecord.core.labels import LabelSpace, ignore_for
from segrecord.core.problems import Kind, Problem, Report, errors_in
from segrecord.core.progress import progress
from segrecord.core.record import Encoded, Objects, Record
from segrecord.evaluation.canvas import ImageAssembler
from segrecord.evaluation.predictions import UNSEEN, Detection
from segrecord.exports import image_bytes
from segrecord.exports.destination import Export, Stems, earlier_exports, staged
from segrecord.formats.directories import IMAGE_SUFFIXES, natural_key, walk
from segrecord.inference.datasets import DATASETS, PATTERNS
from segrecord.inference.runs import CheckpointChoice
from segrecord.inspection.preview.cards import annotated
from segrecord.inspection.preview.sheet import Fonts
from segrecord.pipeline.batcher import Batcher
from segrecord.pipeline.columns import Batch
from segrecord.store import codecs
from segrecord.store.records import ColumnName
from segrecord.views.image_files import ImageFile, ImageFiles
from segrecord.views.opening import open_view

if TYPE_CHECKING:
    from segrecord.inference.trained_model import TrainedModel

_log = logging.getLogger("segrecord")
_MOST_THREADS = 4  # for checking the files. Each thread may hold a huge image.
_FORMAT = "predict"
# Images that `convert` does not look for. Left out in silence, they would pass for labelled.
_OTHER_IMAGES = (".gif", ".heic", ".heif", ".avif", ".jfif", ".jp2", ".jxl", ".ppm", ".pgm", ".dng", ".dcm")


class LabelCounts(NamedTuple):
    images: int
    objects: int | None  # None for label maps


def predict(
    config: Config,
    source: Path,
    out: Path,
    checkpoint: CheckpointChoice,
    min_score: float,
    overwrite: bool,
    skip_bad: bool,
) -> tuple[TrainedModel, LabelCounts]:
    """Label the images in `source`, and write the dataset and its overlays to `out`."""
    # These import MindSpore, which takes seconds. `check_destination` must be able to refuse before that.
    from segrecord.inference.trained_model import load_trained, predictor
    from segrecord.models import device

    trained = load_trained(config, checkpoint, device.uses_half(config, device.activate(config)))
    if trained.task not in DATASETS:
        raise ConfigError(
            f"{trained.path} was trained on {trained.task} records, and predict labels single images",
            "To score videos, convert them and use `segrecord eval`.",
        )
    model = predictor(trained.config, trained.model, trained.task)
    files = find_images(source, config.convert, out, skip_bad)
    images = ImageFolder(source, files, _labels(trained), config.convert)
    return trained, label_images(images, trained.config, model, out, min_score, overwrite)


def check_destination(source: Path, out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds the images, or that is not empty: it may hold somebody's corrections."""
    if not source.exists():
        raise DataError(f"{source} does not exist", "Name a folder of images, or one image.")
    if source.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"the images are inside {out}", "Choose another folder for the predictions.")
    _, earlier = earlier_exports(out, Export(_FORMAT), overwrite)
    if not (overwrite or earlier) and any(walk(out)):
        raise UsageError(
            f"{out} is not empty", "Choose another folder, or pass --overwrite to replace its predictions."
        )


def _labels(trained: TrainedModel) -> LabelSpace:
    """What the model's labels mean. Only a panoptic model needs its records for that."""
    labels = LabelSpace.of_names(trained.task, trained.classes, ignore_for(len(trained.classes)))
    if not trained.task.has_segments:
        return labels
    config = dataclasses.replace(trained.config, exclude=None)
    known = open_view(config, "train", warn=False, legacy=trained.checkpoint.header.legacy).labels
    trained.checkpoint.check_labels(known)
    return dataclasses.replace(labels, things=known.things, ignore=known.ignore, divisor=known.divisor)


def find_images(
    source: Path, options: ConvertOptions, without: Path, skip_bad: bool = False
) -> list[ImageFile]:
    """The images below a folder, but not those in `without`. All are checked before any is predicted."""
    root, paths = source.parent, [source]
    if source.is_dir():
        root, excluded = source, without.resolve()
        paths = [file for file in walk(source) if file.suffix.lower() in (*IMAGE_SUFFIXES, *_OTHER_IMAGES)]
        paths = [file for file in paths if not file.parent.resolve().is_relative_to(excluded)]
        paths.sort(key=lambda file: natural_key(file.as_posix()))

    def errors_of(image: ImageFile) -> list[Problem]:
        report = Report()
        with report.item(image.path, image.name):
            image.read(options, report)
        lossy = {Kind.EXTRA_BANDS.label, *([] if options.white_level else [Kind.DIM_IMAGE.label])}
        advice = "Set convert.bands or convert.white_level in the config, as for the records"
        losses = [replace(at, cause=f"{at.cause}. {advice}") for at in report.problems if at.kind in lossy]
        return errors_in(report.problems) + losses

    images, readable, bad = [ImageFile(path, path.relative_to(root).as_posix()) for path in paths], [], []
    pool = ThreadPoolExecutor(min(parallel.usable_cpus(), _MOST_THREADS))
    with pool, progress("checking", len(images), "images") as bar:
        for image, errors in zip(images, pool.map(errors_of, images)):
            if errors:
                bad.append(f"{errors[0].file}: {errors[0].cause}.")
            else:
                readable.append(image)
            bar.update()
    lines = "".join(f"\n  {line}" for line in bad)
    if not readable:
        endings = ", ".join(IMAGE_SUFFIXES)
        raise DataError(
            f"{source} holds no image that can be read", f"Name a folder of {endings} files.{lines}"
        )
    if bad and not skip_bad:
        raise DataError(
            f"{len(bad):,} of the {len(images):,} images in {source} cannot be read",
            f"Replace them, or pass --on-error skip to label the others.{lines}",
        )
    for line in bad:
        _log.warning("%s It is skipped.", line)
    return readable


class ImageFolder(ImageFiles):
    """Loose image files as unlabelled records, so that the loader feeds them to a model as it does others.

    Keys count from 1, and `record` holds decoded pixels. `labels` are those of the model.
    """

    def __init__(
        self, path: Path, files: list[ImageFile], labels: LabelSpace, options: ConvertOptions
    ) -> None:
        super().__init__(str(path), "images", labels, files, options)
        # An image is decoded once for all its tiles, which follow each other.
        self._lock, self._cached = threading.Lock(), functools.lru_cache(2)(self._decoded)

    def record(self, row: int) -> Record:
        with self._lock:
            return self._cached(row)

    def column(self, name: ColumnName) -> list[Any]:
        return [str(row + 1) for row in range(len(self))] if name == "key" else super().column(name)

    def as_file(self, row: int) -> Record:
        """The row with its image as `convert` would keep it, and not decoded."""
        return dataclasses.replace(super().record(row), key=str(row + 1), key_is_number=True)

    def _decoded(self, row: int) -> Record:
        record = self.as_file(row)
        pixels = codecs.decode_image(record).reshape(-1).data
        return dataclasses.replace(record, image=Encoded(codecs.RAW, pixels), orientation=1)


def label_images(
    images: ImageFolder,
    config: Config,
    model: Callable[[Batch], Batch],
    out: Path,
    min_score: float,
    overwrite: bool,
) -> LabelCounts:
    """Run the model on the images, and publish the dataset and the overlays together.

    Of the config, only what makes a batch for evaluation is used.
    """
    batcher = Batcher(dataclasses.replace(config, classes=None, holdout=0.0), "eval", records=images)
    assembler, labels = ImageAssembler(batcher.view), images.labels
    stems, fonts = Stems(), Fonts()
    objects, best_score = 0, 0.0
    bar = progress("predicting", batcher.sampler.steps(), "steps")
    destined = staged(out, overwrite, _FORMAT, patterns=PATTERNS)
    with destined as destination, bar, closing(batcher.batches()) as batches:
        dataset = DATASETS[labels.task](destination, labels)
        for batch in batches:
            for row, prediction in assembler.add(batch, model(batch)):
                record = images.as_file(row)
                if labels.task.has_objects and row in assembler.cropped_rows:
                    raise _cropping_error(config, record.file_name, batcher.spec.size)
                scores: list[float] = []
                data, suffix = image_bytes.upright(record)
                stem = stems.take(str(PurePosixPath(record.file_name).with_suffix("")))
                record = dataclasses.replace(record, file_name=stem + suffix, labelled=True)
                if isinstance(prediction, list):
                    best_score = max([best_score, *(detection.score for detection in prediction)])
                    confident = [detection for detection in prediction if detection.score >= min_score]
                    record, scores = _with_objects(record, confident)
                else:
                    record = _with_label_map(record, prediction, labels.void)
                destination.write(f"{dataset.images}/{record.file_name}", data)
                dataset.add(record, stem, scores)
                overlay = annotated(record, labels, fonts, [f"{score:.2f}" for score in scores])
                overlay.save(destination.claim(f"overlays/{stem}.jpg"), quality=90, subsampling=0)
                objects += len(scores)
            bar.update()
        dataset.close()
        destination.publish()
    stems.warn_of_changes(images.name)
    if cropped := len(assembler.cropped_rows):
        _log.warning("eval.steps cut off parts of %s images, which are marked as ignore.", f"{cropped:,}")
    if best_score and not objects:
        _log.warning(
            "no object scores %g or more, and the best scores %.2f. Train longer, or lower --min-score.",
            min_score,
            best_score,
        )
    return LabelCounts(len(images), objects if labels.task.has_objects else None)


def _cropping_error(config: Config, name: str, size: tuple[int, int]) -> ConfigError:
    """A label map marks what the model did not see. A list of objects cannot."""
    canvas = f"{{width: {size[1]}, height: {size[0]}}}"
    return ConfigError(
        f"eval.steps cut off a part of {name}, whose objects would be missing from the dataset",
        f"Show it whole, as with --set 'eval.steps=[{{rescale: {canvas}}}, {{pad: {canvas}}}]'.",
        file=config.path,
    )


def _with_objects(record: Record, detections: list[Detection]) -> tuple[Record, list[float]]:
    """The record with these objects, and their scores.

    Each box is that of its mask, which is what a person will correct. An empty mask is no object.
    """
    texts = [str(detection.counts).encode() for detection in detections]
    rows, scores = [], []
    for detection, edges in zip(detections, rle.from_pycocotools(texts, record.height, record.width)):
        if len(edges):
            x0, y0, x1, y1 = rle.bounds(edges, record.width)
            rows.append(((x0, y0, x1 - x0, y1 - y0), detection.label, False, rle.area(edges), edges))
            scores.append(detection.score)
    return dataclasses.replace(record, objects=Objects.of(*zip(*rows))), scores


def _with_label_map(record: Record, label_map: np.ndarray, void: int) -> Record:
    values = label_map.astype(np.uint8 if void < 2**8 else np.int32)
    values[label_map == UNSEEN] = void
    return dataclasses.replace(record, label_map=codecs.encode_label_map(values))
