"""The first config for a set of records, which `segrecord init` writes.

The splits come from their names and labels, the tiles and the canvas from the sizes of images and objects,
and the model and the schedule from a `Preset` for the task.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segrecord.config import read_config
from segrecord.config.models import default_model
from segrecord.config.yaml_files import inline
from segrecord.core.bands import RGB
from segrecord.core.errors import ConfigError, DataError
from segrecord.core.regions import Regions
from segrecord.inspection.forecast import SINK_LIMIT
from segrecord.inspection.summary import plural
from segrecord.pipeline.sampler import Sampler
from segrecord.pipeline.slots import fullest
from segrecord.pipeline.steps.sides import side_pairs
from segrecord.store import codecs
from segrecord.store.opening import open_splits
from segrecord.store.records import Records, videos
from segrecord.store.statistics import image_sizes
from segrecord.views import holdout
from segrecord.views.opening import open_view
from segrecord.views.statistics import statistics

SMALL_SET = 1_000  # Fewer samples than this get a model that a CPU can train.

_MOST_DETECTIONS, _USUAL_DETECTIONS = 512, 100  # The second is as many as COCO's scores count.
_VALIDATIONS = 5  # in a run, at least
_COMMENTS = {
    "pretrained": "ImageNet weights from the Hugging Face hub; HF_ENDPOINT names a mirror",
    "lr_batch_size": "lr is for a total batch of this size, and scales with it; null never scales it",
}

_FOR_EVALUATION = ("val", "test")  # the best first

_LARGE_IMAGE = 2048  # Past this long side, shrinking an image onto a canvas loses its detail.
_SMALLEST_TILE = 512
_STRIDE = 32  # of the models' coarsest features
_SMALLEST_CANVAS = 64
_VISIBLE = 16  # the side, on the canvas, of an object that a model finds easily
_MAPS_READ = 4
_CAMERA_BANDS = 4  # the most that a photo has, with its depth or infrared


class Preset(NamedTuple):
    """The model and the schedule for one task and one size of set."""

    side: int  # the canvas's long side
    longest_side: int  # the most that it grows to, where objects are small
    batch_size: int
    epochs: int  # at least
    steps: int  # at least
    model: dict[str, Any]
    training: dict[str, Any]
    note: str = ""


class SplitChoice(NamedTuple):
    path: str
    records: Records  # of the training split
    train: str
    eval: str | None  # None: a holdout, or else there is nothing to evaluate on
    holdout: float

    def as_keys(self, tiles: object = None) -> dict[str, Any]:
        return {
            "records": self.path,
            "holdout": self.holdout,
            "train": {"split": self.train, "tiles": tiles},
            "eval": {"split": self.eval or self.train, "tiles": tiles},
        }


def _adamw(lr: float) -> dict[str, Any]:
    return {"optimizer": "adamw", "lr": lr, "lr_batch_size": None, "weight_decay": 0.01, "schedule": "cosine"}


_SMALL_MASKRCNN = {
    "depth": 18,
    "pretrained": "timm/resnet18.a1_in1k",
    "channels": 64,
    "proposals": 256,
    "rois": 96,
    "roi_samples": 1,
    "mask_convs": 2,
}
_LARGE_MASKRCNN = {"depth": 50, "pretrained": "timm/resnet50.a1_in1k"}
_SGD = {"optimizer": "sgd", "lr": 0.02, "lr_batch_size": 16, "schedule": "step"}
_FOR_A_CPU = "Small enough for a CPU. An accelerator has room for a larger canvas and model."
_FOR_A_DEVICE = "A set of this size needs an accelerator."

# By the built-in model's name: for a small set, and for a large one.
PRESETS: dict[str | None, tuple[Preset, Preset]] = {
    "maskrcnn": (
        Preset(320, 512, 2, 12, 400, _SMALL_MASKRCNN, _adamw(0.0005), _FOR_A_CPU),
        Preset(1024, 1344, 2, 12, 20_000, _LARGE_MASKRCNN, _SGD, _FOR_A_DEVICE),
    ),
    "enet": (
        Preset(256, 256, 4, 20, 500, {"width": 32}, _adamw(0.005), _FOR_A_CPU),
        Preset(1024, 1024, 8, 40, 40_000, {"width": 64}, _adamw(0.001), _FOR_A_DEVICE),
    ),
    None: (
        Preset(512, 512, 2, 40, 500, {}, _adamw(0.001)),
        Preset(1024, 1024, 2, 12, 40_000, {}, _adamw(0.001)),
    ),
}


def starter_config(path: str, run_folder: Path) -> str:
    """A short, commented config that suits the records at `path`."""
    return "\n".join(_Starter(_choose_splits(path)).lines(run_folder)) + "\n"


class _Starter:
    def __init__(self, splits: SplitChoice) -> None:
        self._splits, self._task = splits, splits.records.labels.task
        records, self._model = splits.records, default_model(self._task)
        self._frames = min(max(map(len, videos(records).values()), default=1), 4)
        self._cut(tile := _tile_side(records))
        self._preset: Preset = PRESETS.get(self._model, PRESETS[None])[self._samples >= SMALL_SET]
        # The pixels that a batch has room for, at four bytes for each band and eight for the labels.
        room = SINK_LIMIT // (4 * (records.bands.number + 2) * self._frames)
        longest = min(self._preset.longest_side, math.isqrt(room // 2) // _STRIDE * _STRIDE)
        width, height, self._scale = _canvas_size(records, tile, self._preset.side, longest)
        if self._scale < 1 and (finer := _scene_tile_side(records, max(width, height))):
            self._cut(finer)
            width, height, self._scale = _canvas_size(records, finer, finer, longest)
        self._canvas = {"width": width, "height": height}
        self._batch_size = min(self._preset.batch_size, self._samples, max(room // (width * height), 1))

    def _cut(self, tile: int | None) -> None:
        """Open the views with tiles of this side, or with whole images, and count their samples."""
        self._tiles = tile and {"width": tile, "height": tile, "overlap": tile // 8}
        keys = {**self._splits.as_keys(self._tiles), "batch_size": 1, "clip": {"frames": self._frames}}
        self._train, self._eval = (open_view(read_config(keys), mode) for mode in ("train", "eval"))
        self._skip_empty = bool(tile and 1 / 2 < np.mean(self._train.empty()) < 1)
        keys["train"]["skip_empty"] = self._skip_empty
        self._samples = Sampler(self._train, read_config(keys), True, 0, 1).epoch_length

    def lines(self, run_folder: Path) -> Iterator[str]:
        splits = self._splits
        noun = "clip" if self._task.has_tracks else "tile" if self._tiles else "image"
        yield f"# Trains on {plural(self._samples, noun)}. docs/config.md describes every key."
        yield _line("records", splits.path, "paths are relative to the working directory")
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
        if self._task.has_objects or splits.records.bands != RGB:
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
        if (
            mode == "eval"
            and self._task.has_objects
            and self._detections > _USUAL_DETECTIONS
            and not self._tiles
        ):
            yield _line(
                "  max_detections", self._detections, "an image has more objects than COCO's scores count"
            )
        yield "  steps:"
        if mode == "train":
            yield from self._flip()
            yield _line("    - scale_jitter", {**self._canvas, "ratio": [0.8, 1.25]})
            yield _line("    - crop", self._canvas)
        else:
            yield _line("    - rescale", self._canvas)
        yield _line("    - pad", self._canvas)

    def _flip(self) -> Iterator[str]:
        pairs = side_pairs(self._train.labels.names)
        if not pairs:
            yield _line("    - flip", {"prob": 0.5})
            return
        yield "    - flip:"
        yield _line("        prob", 0.5)
        yield "        swap:  # A mirror makes each class of a pair the other. Remove a pair if it does not."
        yield from (f"          - {inline(list(pair))}" for pair in pairs)

    def _why_this_split(self, mode: str) -> str:
        if mode == "train":
            return "" if self._splits.train == "train" else "no labelled split is named train"
        return "" if self._splits.eval else "too few samples to set any aside, so the scores will be too high"

    @cached_property
    def _detections(self) -> int:
        most = max(map(fullest, (self._train, self._eval)))
        return min(max(2 * most, 20), max(most, _USUAL_DETECTIONS), _MOST_DETECTIONS)

    def _output(self) -> Iterator[str]:
        yield "output:"
        if (bands := self._splits.records.bands) != RGB:
            if bands.number > 1:
                some = inline(list(range(1, min(bands.number, 4))))
                yield f"  # bands: {some}  # only these of the {bands}; the default is all"
            yield _line("  mean", "auto", "each band's own, over the training split")
            yield _line("  std", "auto")
        if self._task.has_objects:
            yield _line("  masks", "roi")
            yield _line("  roi_size", 56)

    def _model_section(self) -> Iterator[str]:
        if not self._model:
            yield f"# No built-in model learns {self._task} records. Name your own; see docs/training.md."
            yield "# model: {name: 'my_model:Net'}"
            return
        yield f"model:  # {self._preset.note}"
        yield _line("  name", self._model)
        for key, value in self._preset.model.items():
            yield _line(f"  {key}", value, _COMMENTS.get(key, ""))
        if self._task.has_objects:
            small = _object_side(self._splits.records, 0.2) * math.sqrt(2) * self._scale
            anchor = min(max(2 ** round(math.log2(small)), 8), 32)
            yield _line("  anchor_size", anchor, "suits the smaller objects")
            yield _line("  detections", self._detections)

    def _training(self, run_folder: Path) -> Iterator[str]:
        steps = self._samples // self._batch_size
        epochs = max(self._preset.epochs, math.ceil(self._preset.steps / steps))
        yield "training:"
        yield _line("  folder", str(run_folder))
        yield _line("  epochs", epochs, f"{plural(epochs * steps, 'step')} on one device")
        if self._splits.eval or self._splits.holdout:
            often = max(epochs // _VALIDATIONS, 1)
            yield _line("  eval_epochs", often, "validate this often, and keep the best checkpoint")
        for key, value in self._preset.training.items():
            yield _line(f"  {key}", value, _COMMENTS.get(key, ""))
        yield _line("  warmup_steps", "auto", "a tenth of the run, and at most 500")
        yield _line("  checkpoint_steps", 100 if self._samples < SMALL_SET else 1000)


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key}: {inline(value)}" + (f"  # {comment}" if comment else "")


def _choose_splits(path: str) -> SplitChoice:
    labelled = {
        name: records for name, records in open_splits(path).items() if statistics(records).class_images
    }
    if not labelled:
        raise DataError(f"{path} has no labels to train on", "Convert a split that has some.")
    train = training_split(labelled)
    alone = SplitChoice(path, labelled[train], train, None, 0.0)
    # trainval holds the images of val.
    others = (alone._replace(eval=name) for name in _FOR_EVALUATION if name in labelled and name not in train)
    holdouts = (alone._replace(holdout=share) for share in _holdout_shares(alone.records))
    return next(filter(_can_validate, itertools.chain(others, holdouts)), alone)


def _can_validate(splits: SplitChoice) -> bool:
    """Whether both sides have examples, under the same classes. A val that is a copy of train leaves none."""
    try:
        train, held = (
            open_view(read_config(splits.as_keys()), mode, warn=False) for mode in ("train", "eval")
        )
    except (ConfigError, DataError):
        return False
    have_examples = all(any(view.images.column("present")) for view in (train, held))
    return have_examples and train.labels.names == held.labels.names


def training_split(splits: Mapping[str, Records]) -> str:
    """`train`, or else the largest split with labels, if possible one that is not meant for evaluation."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        labelled = bool(statistics(splits[name]).class_images)
        return name == "train", labelled, name not in _FOR_EVALUATION, len(splits[name])

    return max(splits, key=rank)


def _holdout_shares(records: Records) -> Iterator[float]:
    """The usual holdout first, or for a small set the nearest one that really holds out about that share."""
    usual = 0.2 if len(records) < 2_000 else 0.1 if len(records) < 20_000 else 0.05
    scores = np.sort(holdout.scores([records])[0])
    shares = sorted((n / 100 for n in range(1, 100)), key=lambda share: abs(share - usual))
    held = {share: scores.searchsorted(share) / len(scores) for share in shares}
    possible = [share for share in shares if 0 < held[share] < 1]
    yield from sorted(possible, key=lambda share: max(abs(held[share] - usual), usual / 3))


def _tile_side(records: Records) -> int | None:
    """The side of a tile for large images, with room for a few of the larger objects.

    None if the images are small, or if those objects fill much of an image.
    """
    longest = _long_side(records)
    if longest <= _LARGE_IMAGE or records.labels.task.has_tracks:
        return None
    if records.labels.task.has_objects:
        side = max(4 * _object_side(records, 0.9), _SMALLEST_TILE)
        return side if side < longest else None
    rows = np.unique(np.linspace(0, len(records) - 1, _MAPS_READ).astype(int))
    maps = (codecs.decode_label_map(records.record(row)) for row in rows)
    widths = [np.median(Regions(label_map).run_lengths) for label_map in maps if label_map is not None]
    wanted = min(4 * float(np.median(widths or [1])), longest / 2)
    return max(2 ** int(math.log2(wanted)), _SMALLEST_TILE)


def _scene_tile_side(records: Records, canvas: int) -> int | None:
    """The side of a tile that keeps a scene's resolution on the canvas, or else holds its larger objects.

    None for photos and scans, which are understood as a whole. A scene is not RGB, and has a georeference or
    more bands than a camera.
    """
    if records.bands == RGB or records.labels.task.has_tracks:
        return None
    if records.bands.number <= _CAMERA_BANDS and not records.record(0).georeference:
        return None
    side = max(4 * _object_side(records, 0.9), canvas) if records.labels.task.has_objects else canvas
    return side if side < _long_side(records) else None


def _canvas_size(records: Records, tile: int | None, usual: int, most: int) -> tuple[int, int, float]:
    """The width, the height, and the scale at which a typical image or tile lies on it.

    Its long side is `usual`, or up to `most` for small objects, and no longer than the images'.
    """
    source = tile or _long_side(records)
    needed = 0.0
    if records.labels.task.has_objects:
        needed = _VISIBLE * source / _object_side(records, 0.5) / math.sqrt(2)
    side = _rounded(min(max(usual, needed), most, source))
    widths, heights = Counter[float](), Counter[float]()
    for (width, height), count in ({(tile, tile): 1} if tile else image_sizes(statistics(records))).items():
        widths[side * width / max(width, height)] += count
        heights[side * height / max(width, height)] += count
    return _rounded(_quantile(widths, 0.9)), _rounded(_quantile(heights, 0.9)), side / source


def _object_side(records: Records, share: float) -> int:
    """The quantile `share` of the objects' sides, rounded down to a power of two."""
    return int(_quantile(statistics(records).object_sides, share))


def _long_side(records: Records) -> int:
    sides: Counter[int] = Counter()
    for size, count in image_sizes(statistics(records)).items():
        sides[max(size)] += count
    return int(_quantile(sides, 0.5))


def _quantile(counts: Mapping[int, int] | Mapping[float, int], share: float) -> float:
    values, weights = np.array(sorted(counts.items())).T
    return float(values[weights.cumsum().searchsorted(share * weights.sum())])


def _rounded(side: float) -> int:
    return max(math.ceil(side / _STRIDE) * _STRIDE, _SMALLEST_CANVAS)
