"""The keys of an experiment's config file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional, Union

from segrecord.config.conversion import ConvertOptions
from segrecord.config.training import ModelOptions, TrainingOptions
from segrecord.config.typed import at_least


@dataclass(frozen=True)
class EvalOptions:
    split: str = "val"
    steps: tuple[Any, ...] = ()  # each is checked by the step that it names


@dataclass(frozen=True)
class TrainOptions:
    split: str = "train"
    steps: tuple[Any, ...] = ()
    shuffle: bool = True
    skip_empty: bool = False
    repeat_threshold: float = 0.0  # repeat-factor sampling; 0 turns it off

    def __post_init__(self) -> None:
        if not 0 <= self.repeat_threshold <= 1:
            raise ValueError(f"repeat_threshold must be from 0 to 1, not {self.repeat_threshold}")


@dataclass(frozen=True)
class ClipOptions:
    frames: int = 8
    stride: int = 1

    def __post_init__(self) -> None:
        at_least(self, 1, "frames", "stride")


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
        at_least(self, 1, "max_instances", "roi_size", "mask_stride")
        if min(self.std) <= 0:
            raise ValueError(f"std must be above 0, not {list(self.std)}")
        largest = max(max(abs(mean), abs(255 - mean)) / std for mean, std in zip(self.mean, self.std))
        if self.dtype == "float16" and largest > 65504:
            raise ValueError("std is too small for float16. Give mean and std for pixels from 0 to 255")


@dataclass(frozen=True)
class Config:
    records: Optional[str] = None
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
        at_least(self, 1, "batch_size", "workers")
        at_least(self, 0, "cache_mb")
        if not 0 <= self.seed < 2**63:
            raise ValueError(f"seed must be from 0 to 2**63 - 1, not {self.seed}")
