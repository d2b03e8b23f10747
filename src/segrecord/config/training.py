"""The `model` and `training` sections of a config. The defaults are the ResNet-50 COCO recipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

from segrecord.config.models import MODELS
from segrecord.config.typed import BadValue, above_zero, at_least, at_most, within
from segrecord.core import limits

_MOST_SUPPRESSED = 2864  # the limit of MindSpore's operator for non-maximum suppression
_MOST_CHANNELS, _MOST_REPEATS, _MOST_EPOCHS = 1024, 32, 10**9


@dataclass(frozen=True)
class ModelOptions:
    """Which model to build, and how large. Of the sizes, ENet reads only `width`."""

    name: Optional[str] = None
    weights: Optional[str] = None
    width: int = 64
    depth: Literal[10, 18, 34, 50, 101] = 50
    pretrained: Optional[str] = None
    channels: int = 256
    anchor_size: float = 32.0
    proposals: int = 1000
    rois: int = 512
    roi_samples: int = 2
    mask_convs: int = 4
    detections: int = 100
    min_score: float = 0.05
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name not in (None, *MODELS) and ":" not in str(self.name):
            raise BadValue("name", f"must be {', '.join(MODELS)} or module:factory, not {self.name!r}")
        above_zero(self, "channels", "anchor_size", "proposals", "roi_samples", "detections")
        within(self, 0, _MOST_REPEATS, "mask_convs")
        at_most(self, _MOST_CHANNELS, "width", "channels")
        at_most(self, _MOST_REPEATS, "roi_samples")
        at_most(self, _MOST_SUPPRESSED, "proposals")
        at_most(self, limits.MAX_SIDE, "anchor_size")
        if self.width < 16 or self.width % 16:
            raise BadValue("width", f"must be 16 or a multiple of it, not {self.width}")
        if not 4 <= self.rois <= self.proposals:
            raise BadValue("rois", f"must lie between 4 and proposals ({self.proposals}), not {self.rois}")
        if not 0 <= self.min_score < 1:
            raise BadValue("min_score", f"must lie in [0, 1), not {self.min_score}")


@dataclass(frozen=True)
class TrainingOptions:
    """The optimizer, its schedule, and where and how often a run is saved."""

    folder: Optional[str] = None
    epochs: int = 12
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = 0.02
    lr_batch_size: Optional[int] = 16
    weight_decay: float = 0.0001
    schedule: Literal["step", "cosine", "poly", "constant"] = "step"
    milestones: tuple[float, ...] = (2 / 3, 11 / 12)
    warmup_steps: int = 500
    clip_norm: Optional[float] = 35.0
    precision: Literal["auto", "float16", "float32"] = "auto"
    compile: bool = True
    cpu_threads: int = 1
    checkpoint_steps: int = 1000
    eval_epochs: int = 0  # 0 never validates

    def __post_init__(self) -> None:
        above_zero(self, "epochs", "lr", "lr_batch_size", "clip_norm", "cpu_threads", "checkpoint_steps")
        at_least(self, 0, "weight_decay", "warmup_steps", "eval_epochs")
        at_most(self, _MOST_EPOCHS, "epochs")
        at_most(self, limits.MAX_WORKERS, "cpu_threads")
        if not all(0 < milestone < 1 for milestone in self.milestones):
            raise BadValue(
                "milestones", f"are shares of the run, between 0 and 1, not {list(self.milestones)}"
            )
