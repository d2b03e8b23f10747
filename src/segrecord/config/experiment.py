"""The keys of an experiment's config file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional, Union

from segrecord.config.conversion import ConvertOptions
from segrecord.config.training import ModelOptions, TrainingOptions
from segrecord.config.typed import BadValue, at_least, within
from segrecord.core import limits

_LARGEST = {"float16": 65504.0, "float32": 1e30, "uint8": 1e30}  # of a normalised pixel


@dataclass(frozen=True)
class RecordsEntry:
    """An entry of the list `records`, in its long form."""

    path: str
    repeat: float = 1.0  # how often each of its samples occurs in an epoch

    def __post_init__(self) -> None:
        within(self, 0, limits.MAX_REPEAT, "repeat")


@dataclass(frozen=True)
class TileOptions:
    width: int
    height: int
    overlap: int = 0

    def __post_init__(self) -> None:
        within(self, 1, limits.MAX_SIDE, "width", "height")
        at_least(self, 0, "overlap")
        if self.overlap >= min(self.width, self.height):
            raise BadValue("overlap", f"must be less than the tile's width and height, not {self.overlap}")


@dataclass(frozen=True)
class EvalOptions:
    split: str = "val"
    steps: tuple[Any, ...] = ()  # pipeline/recipe.py checks them
    tiles: Optional[TileOptions] = None


@dataclass(frozen=True)
class TrainOptions:
    split: str = "train"
    steps: tuple[Any, ...] = ()
    shuffle: bool = True
    skip_empty: bool = False
    repeat_threshold: float = 0.0  # repeat-factor sampling; 0 turns it off
    tiles: Optional[TileOptions] = None

    def __post_init__(self) -> None:
        if not 0 <= self.repeat_threshold <= 1:
            raise BadValue("repeat_threshold", f"must be from 0 to 1, not {self.repeat_threshold}")


@dataclass(frozen=True)
class ClipOptions:
    frames: int = 8
    stride: int = 1

    def __post_init__(self) -> None:
        within(self, 1, limits.MAX_CLIP_FRAMES, "frames", "stride")


@dataclass(frozen=True)
class OutputOptions:
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)  # in the order of `channels`
    std: tuple[float, float, float] = (58.395, 57.12, 57.375)
    dtype: Literal["float16", "float32", "uint8"] = "float16"
    channels: Literal["rgb", "bgr"] = "rgb"
    max_instances: int = 128
    masks: Literal["dense", "packed", "roi", "index"] = "dense"
    mask_stride: int = 4
    roi_size: int = 112
    with_index: bool = False
    reduced_decode: bool = False

    def __post_init__(self) -> None:
        within(self, 1, limits.MAX_OBJECTS, "max_instances")
        within(self, 1, limits.MAX_ROI_SIZE, "roi_size", "mask_stride")
        if min(self.std) <= 0:
            raise BadValue("std", f"must be above 0, not {list(self.std)}")
        largest = max(max(abs(mean), abs(255 - mean)) / std for mean, std in zip(self.mean, self.std))
        given = max(*self.std, *map(abs, self.mean))
        if largest > _LARGEST[self.dtype] or given > _LARGEST["float32"]:
            cause = "is too small" if given < 1e4 else "and mean are out of range"
            raise BadValue("std", f"{cause} for {self.dtype}. Give mean and std for pixels from 0 to 255")


@dataclass(frozen=True)
class Config:
    records: Union[str, tuple[Union[str, RecordsEntry], ...], None] = None
    classes: Optional[dict[str, Union[str, tuple[str, ...]]]] = None  # name: the stored classes in it
    holdout: float = 0.0
    seed: int = 0
    batch_size: int = 2
    workers: Union[Literal["auto"], int] = "auto"
    engine: Literal["fused", "plain"] = "fused"
    cache_mb: int = 0
    device: Literal["auto", "Ascend", "GPU", "CPU"] = "auto"
    convert: ConvertOptions = field(default_factory=ConvertOptions)
    train: TrainOptions = field(default_factory=TrainOptions)
    eval: EvalOptions = field(default_factory=EvalOptions)
    clip: ClipOptions = field(default_factory=ClipOptions)
    output: OutputOptions = field(default_factory=OutputOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    training: TrainingOptions = field(default_factory=TrainingOptions)
    path: str = field(default="", compare=False)  # the file that it came from; not a key

    def __post_init__(self) -> None:
        within(self, 1, limits.MAX_BATCH_SIZE, "batch_size")
        within(self, 1, limits.MAX_WORKERS, "workers")
        within(self, 0, limits.MAX_CACHE_MB, "cache_mb")
        within(self, 0, 2**63 - 1, "seed")
        if self.records == ():
            raise BadValue("records", "must list at least one path")
        if not 0 <= self.holdout < 1:
            raise BadValue("holdout", f"is a share, from 0 to below 1, as in 0.2, not {self.holdout:g}")
        if self.classes is not None:
            _check_classes(self.class_members())

    def class_members(self) -> dict[str, tuple[str, ...]]:
        """`classes`, with every value as a list."""
        return {
            name: (stored,) if isinstance(stored, str) else stored
            for name, stored in (self.classes or {}).items()
        }


def _check_classes(members: dict[str, tuple[str, ...]]) -> None:
    if not members or not all(members.values()):
        raise BadValue(
            "classes", "must give each class the stored ones that it takes, as in vehicle: [car, bus]"
        )
    owners: dict[str, str] = {}
    for name, stored in members.items():
        for member in stored:
            if owners.setdefault(member, name) != name:
                raise BadValue(
                    "classes", f"puts '{member}' into both '{owners[member]}' and '{name}'. Keep one"
                )
