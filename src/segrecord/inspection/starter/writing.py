"""The text of the config."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from segrecord.config import read_config
from segrecord.config.models import default_model
from segrecord.config.yaml_files import inline
from segrecord.inspection.starter import sizes
from segrecord.inspection.starter.recipes import RECIPES, SMALL_SET, Recipe
from segrecord.inspection.starter.splits import Splits, choose_splits
from segrecord.inspection.summary import plural
from segrecord.pipeline.sampler import Sampler
from segrecord.store.records import videos
from segrecord.views.statistics import statistics
from segrecord.views.view import open_view

_MOST_INSTANCES = 512  # Matching anchors to objects takes memory in proportion.
_VALIDATIONS = 5  # in a run, at least
_COMMENTS = {
    "pretrained": "ImageNet weights from the Hugging Face hub; HF_ENDPOINT names a mirror",
    "lr_batch_size": "lr is for a total batch of this size, and scales with it; null never scales it",
}


def starter_config(path: str, run_folder: Path) -> str:
    """A short, commented config that suits the records at `path`."""
    return "\n".join(_Starter(path, choose_splits(path)).lines(run_folder)) + "\n"


class _Starter:
    def __init__(self, path: str, splits: Splits) -> None:
        self._path, self._splits, self._task = path, splits, splits.records.labels.task
        self._model, tile = default_model(self._task), sizes.tile_side(splits.records)
        self._tiles = tile and {"width": tile, "height": tile, "overlap": tile // 8}
        self._frames = min(max(map(len, videos(splits.records).values()), default=1), 4)
        keys: dict[str, Any] = {
            "records": path,
            "holdout": splits.holdout,
            "batch_size": 1,
            "clip": {"frames": self._frames},
            "train": {"split": splits.train, "tiles": self._tiles},
            "eval": {"split": splits.eval or splits.train, "tiles": self._tiles},
        }
        self._train, self._eval = (open_view(read_config(keys), mode) for mode in ("train", "eval"))
        rows = self._train.records
        self._skip_empty = bool(tile) and 1 / 2 < statistics(rows).empty / len(rows) < 1
        keys["train"]["skip_empty"] = self._skip_empty
        self._samples = Sampler(self._train, read_config(keys), True, 0, 1).epoch_length
        self._recipe: Recipe = RECIPES.get(self._model, RECIPES[None])[self._samples >= SMALL_SET]
        self._batch_size = min(self._recipe.batch_size, self._samples)
        width, height, self._scale = sizes.canvas(
            splits.records, tile, self._recipe.side, self._recipe.longest_side
        )
        self._canvas = {"width": width, "height": height}

    def lines(self, run_folder: Path) -> Iterator[str]:
        splits = self._splits
        noun = "clip" if self._task.has_tracks else "tile" if self._tiles else "image"
        yield f"# Trains on {plural(self._samples, noun)}. docs/config.md describes every key."
        yield _line("records", self._path, "paths are relative to the working directory")
        if splits.holdout:
            held = plural(len(self._eval.images), "frame" if self._task.has_tracks else "image")
            yield _line(
                "holdout", splits.holdout, f"there is no split to evaluate on, so this sets {held} aside"
            )
        yield _line("batch_size", self._batch_size, "on each device")
        if self._task.has_tracks:
            yield _line("clip", {"frames": self._frames})
        yield from self._mode("train", splits.train)
        yield from self._mode("eval", None if splits.holdout else splits.eval or splits.train)
        if self._task.has_objects:
            yield from self._output()
        yield from self._model_section()
        yield from self._training(run_folder)

    def _mode(self, mode: str, split: str | None) -> Iterator[str]:
        yield f"{mode}:"
        if split:
            yield _line("  split", split, self._why_this_split(mode))
        if self._tiles:
            yield _line("  tiles", self._tiles, "the images are too large to shrink onto the canvas")
        if mode == "train" and self._skip_empty:
            yield _line("  skip_empty", True, "most tiles show nothing")
        yield "  steps:"
        if mode == "train":
            yield _line("    - flip", {"prob": 0.5}, "remove it if classes differ by left and right")
            yield _line("    - scale_jitter", {**self._canvas, "ratio": [0.8, 1.25]})
            yield _line("    - crop", self._canvas)
        else:
            yield _line("    - rescale", self._canvas)
        yield _line("    - pad", self._canvas)

    def _why_this_split(self, mode: str) -> str:
        if mode == "train":
            return "" if self._splits.train == "train" else "no labelled split is named train"
        return "" if self._splits.eval else "too few samples to set any aside, so the scores will be too high"

    @cached_property
    def _most_objects(self) -> int:
        return max(
            max(statistics(view.records).objects_per_image, default=1) for view in (self._train, self._eval)
        )

    def _output(self) -> Iterator[str]:
        most = self._most_objects
        slots = min(math.ceil(most / 8) * 8, _MOST_INSTANCES)
        yield "output:"
        yield _line("  max_instances", slots, f"a sample has up to {most:,}")
        yield _line("  masks", "roi")
        yield _line("  roi_size", 56)

    def _model_section(self) -> Iterator[str]:
        if not self._model:
            yield f"# No built-in model learns {self._task} records. Name your own; see docs/training.md."
            yield "# model: {name: 'my_model:Net'}"
            return
        yield f"model:  # {self._recipe.note}"
        yield _line("  name", self._model)
        for key, value in self._recipe.model.items():
            yield _line(f"  {key}", value, _COMMENTS.get(key, ""))
        if self._task.has_objects:
            small = sizes.object_side(self._splits.records, 0.2) * math.sqrt(2) * self._scale
            anchor, most = min(max(2 ** round(math.log2(small)), 8), 32), self._most_objects
            yield _line("  anchor_size", anchor, "suits the smaller objects")
            yield _line("  detections", min(max(2 * most, 20), max(most, 100), _MOST_INSTANCES))

    def _training(self, run_folder: Path) -> Iterator[str]:
        steps = self._samples // self._batch_size
        epochs = max(self._recipe.epochs, math.ceil(self._recipe.steps / steps))
        yield "training:"
        yield _line("  folder", str(run_folder))
        yield _line("  epochs", epochs, f"{plural(epochs * steps, 'step')} on one device")
        if self._splits.eval or self._splits.holdout:
            often = max(epochs // _VALIDATIONS, 1)
            yield _line("  eval_epochs", often, "validate this often, and keep the best checkpoint")
        for key, value in self._recipe.training.items():
            yield _line(f"  {key}", value, _COMMENTS.get(key, ""))
        yield _line("  warmup_steps", min(epochs * steps // 10, 500))
        yield _line("  checkpoint_steps", 100 if self._samples < SMALL_SET else 1000)


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key}: {inline(value)}" + (f"  # {comment}" if comment else "")
