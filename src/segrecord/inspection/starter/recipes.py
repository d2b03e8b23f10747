"""The model and the schedule for each task, for small sets and for large ones."""

from __future__ import annotations

from typing import Any, NamedTuple

SMALL_SET = 1_000  # Fewer samples than this get a model that a CPU can train.


class Recipe(NamedTuple):
    side: int  # the canvas's long side
    longest_side: int  # where objects are small
    batch_size: int
    epochs: int  # at least
    steps: int  # at least
    model: dict[str, Any]
    training: dict[str, Any]
    note: str = ""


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
RECIPES: dict[str | None, tuple[Recipe, Recipe]] = {
    "maskrcnn": (
        Recipe(320, 512, 2, 12, 400, _SMALL_MASKRCNN, _adamw(0.0005), _FOR_A_CPU),
        Recipe(1024, 1344, 2, 12, 20_000, _LARGE_MASKRCNN, _SGD, _FOR_A_DEVICE),
    ),
    "enet": (
        Recipe(256, 256, 4, 20, 500, {"width": 32}, _adamw(0.005), _FOR_A_CPU),
        Recipe(1024, 1024, 8, 40, 40_000, {"width": 64}, _adamw(0.001), _FOR_A_DEVICE),
    ),
    None: (
        Recipe(512, 512, 2, 40, 500, {}, _adamw(0.001)),
        Recipe(1024, 1024, 2, 12, 40_000, {}, _adamw(0.001)),
    ),
}
