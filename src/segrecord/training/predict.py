"""A checkpoint's predictions for a folder of images."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.core.labels import LabelSpace, ignore_for
from segrecord.evaluation.image_folder import ImageFolder, find_images
from segrecord.evaluation.predictions import output_names
from segrecord.inference.datasets import DATASETS
from segrecord.inference.predict import Labelled, label_images
from segrecord.training import device
from segrecord.training.inference import predictor
from segrecord.training.loading import Trained, load_trained
from segrecord.views.view import open_view


def predict(
    config: Config, source: Path, out: Path, checkpoint: str, min_score: float, overwrite: bool
) -> tuple[Trained, Labelled]:
    """Label the images in `source`, and write the dataset and its overlays to `out`."""
    trained = load_trained(config, checkpoint, device.uses_half(config, device.activate(config)))
    if trained.task not in DATASETS:
        raise ConfigError(
            f"{trained.path} was trained on {trained.task} records, and predict labels single images",
            "To score videos, convert them and use `segrecord eval`.",
        )
    model = predictor(trained.config, trained.model, output_names(trained.task))
    images = ImageFolder(source, find_images(source, config.convert, out), _labels(trained), config.convert)
    return trained, label_images(images, trained.config, model, out, min_score, overwrite)


def _labels(trained: Trained) -> LabelSpace:
    """What the model's labels mean. Only a panoptic model needs its records for that."""
    labels = LabelSpace.of_names(trained.task, trained.classes, ignore_for(len(trained.classes)))
    if not trained.task.has_segments:
        return labels
    known = open_view(trained.config, "train").labels
    trained.checkpoint.check_labels(known)
    return dataclasses.replace(labels, things=known.things, ignore=known.ignore, divisor=known.divisor)
