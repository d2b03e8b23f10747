"""A whole evaluation: the checkpoint's predictions on every row of a split, and their scores."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from mindspore import nn

from segrecord.config import Config
from segrecord.core.errors import ConfigError, RunError
from segrecord.evaluation.scorers.instances import InstanceScorer
from segrecord.evaluation.scorers.semantic import SemanticScorer
from segrecord.models.building import build_model
from segrecord.pipeline.batches import Batches
from segrecord.pipeline.columns import Batch
from segrecord.training import checkpoint, device
from segrecord.training.cluster import Cluster
from segrecord.training.folder import CHECKPOINT, run_folder
from segrecord.training.model_inputs import ModelInputs
from segrecord.training.reading import read_batches
from segrecord.utils.progress import progress

_log = logging.getLogger("segrecord")
_SCORERS = {"instance": InstanceScorer, "semantic": SemanticScorer}


def evaluate(config: Config) -> dict[str, Any] | None:
    """Score the run's latest checkpoint. Returns the scores on the leading rank, and None on the others."""
    target = device.activate(config)
    cluster = Cluster.join(target)
    batches, folder = Batches(config, "eval", cluster.rank, cluster.size), run_folder(config)
    records = batches.records
    if records.task not in _SCORERS:
        raise ConfigError(
            f"eval scores instance and semantic records, and {records.path} holds {records.task} ones."
        )
    if not (folder / CHECKPOINT).exists():
        raise RunError(
            f"there is no checkpoint in {folder}. Run `segrecord train` first, or set training.folder."
        )
    model = build_model(config, records.manifest, batches.size, device.uses_half(config, target))
    header = checkpoint.restore(folder / CHECKPOINT, records.classes, model.parameters_dict())
    if not cluster.agree(header.progress.step):
        raise RunError(
            f"the ranks read different checkpoints from {folder}. Evaluate when training has stopped."
        )
    scorer: Any = _SCORERS[records.task](records)
    predict = _predictor(config, model, scorer.outputs)
    bar = progress("evaluating", batches.steps(), "steps", shown=cluster.leads)
    with bar, closing(read_batches(config, "eval", cluster)) as reading:
        for batch in reading:
            outputs = predict(batch)
            for slot in np.flatnonzero(batch["index"] >= 0):
                prediction = {name: values[slot] for name, values in outputs.items()}
                scorer.add(int(batch["index"][slot]), batch["image_shape"][slot], prediction)
            bar.update()
    parts = cluster.gather(scorer.part(), folder)
    if not cluster.leads:
        return None
    if unlabelled := records.manifest.statistics.unlabelled:
        _log.warning(
            "%d of the %d images in %s have no labels to score.", unlabelled, len(records), records.path
        )
    return {**scorer.finish(parts, folder), "images": len(records), "step": header.progress.step}


def _predictor(config: Config, model: nn.Cell, names: Sequence[str]) -> Callable[[Batch], Batch]:
    complaint = (
        f"to be evaluated, {config.model.name} needs a method predict(batch) that returns {', '.join(names)}."
    )
    if not hasattr(model, "predict"):
        raise ConfigError(complaint)
    model.set_train(False)
    feed, graph = ModelInputs(config, model), device.compiled(model.predict, config)

    def predict(batch: Batch) -> Batch:
        outputs = graph(feed(batch))
        if not isinstance(outputs, dict) or not set(names) <= set(outputs):
            raise ConfigError(complaint)
        return {name: outputs[name].asnumpy() for name in names}

    return predict
