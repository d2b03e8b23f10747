"""The attributes of a ModelZoo config that the data code reads, checked, with the experiment's defaults."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Optional, TypeVar

import numpy as np

from segrecord.config.typed import BadOption, at_least, build
from segrecord.core.errors import ConfigError

T = TypeVar("T")

_log = logging.getLogger("segrecord")


@dataclass(frozen=True)
class Preprocessing:
    img_width: int = 1280
    img_height: int = 768
    keep_ratio: bool = True
    flip_ratio: float = 0.5
    expand_ratio: float = 1.0
    max_instance_count: int = 128
    device_target: Optional[str] = None

    def __post_init__(self) -> None:
        at_least(self, 1, "img_width", "img_height", "max_instance_count")
        for name in ("flip_ratio", "expand_ratio"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {getattr(self, name):g}")

    @property
    def dtype(self) -> Literal["float16", "float32"]:
        return "float32" if self.device_target and self.device_target != "Ascend" else "float16"

    @property
    def expand_prob(self) -> float:
        """`Expand` itself does nothing half of the time."""
        return self.expand_ratio / 2

    def fit(self, height: int, width: int) -> float:
        """The factor by which an image just fits the canvas."""
        return min(self.img_width / width, self.img_height / height)


@dataclass(frozen=True)
class Classes:
    coco_classes: Optional[tuple[str, ...]] = None  # The first is the background, whatever its name.

    def __post_init__(self) -> None:
        names = self.coco_classes
        if names is not None and (len(names) < 2 or len(set(names)) < len(names)):
            raise ValueError("coco_classes must list the background and then the classes, each once")


@dataclass(frozen=True)
class Source(Classes):
    coco_root: str = ""
    train_data_type: str = "train2017"
    val_data_type: str = "val2017"
    instance_set: str = "annotations/instances_{}.json"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.coco_root:
            raise ValueError("coco_root is not set. Name the dataset's folder there")
        try:
            self.instance_set.format("")
        except (LookupError, ValueError, AttributeError):
            raise ValueError("instance_set may hold one {} for the split's name, and no other") from None


@dataclass(frozen=True)
class Target:
    mindrecord_dir: str


def read(cls: type[T], config: Any) -> T:
    """The attributes that `cls` names, as the config has them now."""
    names = [each.name for each in dataclasses.fields(cls)]  # type: ignore[arg-type]
    values = {name: _attribute(config, name) for name in names}
    try:
        return build(cls, {name: value for name, value in values.items() if value is not None}, ("config",))
    except BadOption as error:
        raise ConfigError(str(error)) from None


def warn_of_rounding(sizes: Iterable[tuple[int, int]], dtype: str) -> None:
    """Past 2,048, float16 does not hold every whole number. `sizes` are heights and widths."""
    with np.errstate(over="ignore"):
        rounded = [size for size in sizes if np.array(size, dtype).tolist() != list(size)]
    if rounded:
        _log.warning(
            "float16 rounds the image size %dx%d in the column image_shape, so results for such images will "
            "be of the wrong size. Resize them to even sides under 4096, or set config.device_target to GPU "
            "or CPU for float32.",
            *rounded[0][::-1],
        )


def _attribute(config: Any, name: str) -> Any:
    value = config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if name == "keep_ratio" and value in (0, 1):
        return bool(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
