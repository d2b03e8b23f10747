"""A whole training run, from its start or from its checkpoint."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from segrecord.config import Config, dump_config
from segrecord.config.typed import to_plain
from segrecord.core.errors import ConfigError, RunError
from segrecord.models.building import build_model
from segrecord.models.pretrained import load_backbone
from segrecord.pipeline.batches import Batches
from segrecord.training import checkpoint, device
from segrecord.training.checkpoint import Header, Progress
from segrecord.training.cluster import Cluster
from segrecord.training.folder import CHECKPOINT, claimed, run_folder
from segrecord.training.metrics_log import MetricsLog
from segrecord.training.model_inputs import ModelInputs
from segrecord.training.reading import read_batches
from segrecord.training.schedule import learning_rate
from segrecord.training.step import LossScale, TrainStep
from segrecord.utils.files import atomic_write
from segrecord.utils.progress import progress

_log = logging.getLogger("segrecord")
_ORDER_KEYS = ("seed", "train.shuffle", "train.skip_empty", "train.repeat_threshold")
_FREE_KEYS = ("records", "workers", "device", "eval.", "convert.", "training.folder", "training.epochs")


def train(config: Config) -> dict[str, Any] | None:
    """Train to the end. Returns a summary on the leading rank, and None on the others."""
    target = device.activate(config)
    cluster = Cluster.join(target)
    run = Run(_resolved(config), cluster, target)
    with claimed(run.folder) if cluster.leads else nullcontext():
        run.start()
        summary = run.finish()
    cluster.wait()
    return summary if cluster.leads else None


class Run:
    def __init__(self, config: Config, cluster: Cluster, target: str) -> None:
        self.config, self.cluster, self.target = config, cluster, target
        self.folder = run_folder(config)
        self.batches = Batches(config, "train", cluster.rank, cluster.size)
        half = device.uses_half(config, target)
        self.model = build_model(config, self.batches.records.manifest, self.batches.size, half)
        self.train_step = TrainStep(config, self.model, cluster, half)
        self.progress = Progress()
        self._half = half

    def start(self) -> None:
        """Take up the checkpoint if there is one, and otherwise the starting weights."""
        config = self.config
        if (self.folder / CHECKPOINT).exists():
            self._resume()
        elif config.model.pretrained:
            load_backbone(self.model.backbone, config.model.pretrained, config.output.channels == "bgr")
        if not self.cluster.agree(self.progress.step):
            raise RunError(
                f"the ranks find different checkpoints in {self.folder}. Put it on shared storage."
            )
        if not self.progress.step:
            self.train_step.synchronise()

    def finish(self) -> dict[str, Any]:
        """Take the remaining steps."""
        remaining, options = self._remaining_steps(), self.config.training
        last_step = self.progress.step + remaining
        summary = {
            "folder": str(self.folder),
            "device": self.target,
            "ranks": self.cluster.size,
            "steps": remaining,
        }
        if not remaining:
            return summary
        metrics_log = self._open_metrics_log() if self.cluster.leads else None
        waited = spent = 0.0
        verb = f"train on {self.cluster.size} x {self.target}"
        with progress(verb, last_step, "steps", self.progress.step, shown=self.cluster.leads) as bar:
            for entry in self._steps():
                waited, spent = waited + entry["data_wait"] * entry["seconds"], spent + entry["seconds"]
                status = f"epoch {entry['epoch'] + 1}/{options.epochs}, loss {entry['loss']:.3f}"
                bar.set_postfix_str(f"{status}, waiting for data {waited / spent:.0%}", refresh=False)
                bar.update()
                if metrics_log:
                    metrics_log.add(entry)
                    if entry["step"] % options.checkpoint_steps == 0 or entry["step"] == last_step:
                        self._save()
                        metrics_log.plot()
        return {**summary, "loss": entry["loss"], "seconds": spent, "data_wait": waited / spent}

    def _steps(self) -> Iterator[dict[str, Any]]:
        """Take a step, and yield its line of the metrics."""
        options, sharding, length = self.config.training, self.batches.sharding, self.batches.epoch_length
        feed = ModelInputs(self.config, self.model)
        batches = read_batches(self.config, "train", self.cluster, self._spans())
        with closing(batches):
            began = time.perf_counter()
            for batch in batches:
                arrived, at = time.perf_counter(), self.progress
                done = (at.epoch + at.consumed / length) / options.epochs
                rate = learning_rate(options, at.step, done, sharding.stride)
                losses = self.train_step.step(feed(batch, at.epoch, sharding.positions(0, at.consumed)), rate)
                consumed, seconds = at.consumed + sharding.stride, time.perf_counter() - began
                self.progress = self._settled(Progress(at.epoch, consumed, at.step + 1))
                place = {"step": at.step + 1, "epoch": at.epoch, "consumed": consumed, "lr": rate}
                yield {**place, **losses, "seconds": seconds, "data_wait": (arrived - began) / seconds}
                began = time.perf_counter()

    def _spans(self) -> list[tuple[int, int, int]]:
        """What is left, as (epoch, consumed, epochs): the rest of a broken epoch, then the whole ones."""
        epoch, consumed = self.progress.epoch, self.progress.consumed
        whole = epoch + bool(consumed)
        spans = [(epoch, consumed, int(bool(consumed))), (whole, 0, self.config.training.epochs - whole)]
        return [span for span in spans if span[0] < self.config.training.epochs and span[2] > 0]

    def _remaining_steps(self) -> int:
        return sum(self.batches.steps(consumed) * epochs for _, consumed, epochs in self._spans())

    def _settled(self, at: Progress) -> Progress:
        """The same place, or the next epoch's start if no whole step is left in this one."""
        return at if self.batches.steps(at.consumed) else Progress(at.epoch + 1, 0, at.step)

    def _open_metrics_log(self) -> MetricsLog:
        if Path(self.config.path).resolve() != (self.folder / "config.yaml").resolve():
            with atomic_write(self.folder / "config.yaml") as file:
                file.write(dump_config(self.config).encode())
        return MetricsLog(self.folder, self.progress.step)

    def _save(self) -> None:
        header = Header(
            progress=self.progress,
            loss_scale=(self.train_step.scale.value, self.train_step.scale.good_steps),
            classes=self.batches.records.classes,
            epoch_length=self.batches.epoch_length,
            config=_flattened(self.config),
        )
        checkpoint.save(self.folder / CHECKPOINT, header, self.train_step.state())

    def _resume(self) -> None:
        header = checkpoint.restore(
            self.folder / CHECKPOINT, self.batches.records.classes, self.train_step.state()
        )
        then = {**header.config, "samples in an epoch": header.epoch_length}
        now = {**_flattened(self.config), "samples in an epoch": self.batches.epoch_length}
        changes = {
            key: f"{key} was {then[key]} and is {now[key]}"
            for key in now
            if then.get(key, now[key]) != now[key]
        }
        for key in (*_ORDER_KEYS, "samples in an epoch"):
            if key in changes:
                raise ConfigError(
                    f"the run in {self.folder} cannot go on in the same order: {changes[key]}. "
                    "Change it back, or set training.folder to start a new run."
                )
        notable = [change for key, change in changes.items() if not key.startswith(_FREE_KEYS)]
        if notable and self.cluster.leads:
            _log.warning("resuming %s with another config: %s.", self.folder, "; ".join(notable))
        self.progress = self._settled(header.progress)
        if self._half and header.loss_scale[0] > 1:
            self.train_step.scale = LossScale(*header.loss_scale)


def _resolved(config: Config) -> Config:
    """The config with its folders spelled out, so that its copy works from any directory."""
    training = dataclasses.replace(config.training, folder=str(run_folder(config)))
    records = config.records and str(Path(config.records).absolute())
    return dataclasses.replace(config, records=records, training=training)


def _flattened(config: Config) -> dict[str, Any]:
    """Every key as `--set` names it, with its value."""
    flat = {}
    for section, value in to_plain(config).items():
        keys = value.items() if isinstance(value, dict) else [("", value)]
        flat.update({f"{section}.{key}".rstrip("."): each for key, each in keys})
    return flat
