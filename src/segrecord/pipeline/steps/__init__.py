"""The steps that a config can name. `base` says what a step is, and `user_step` calls a user's own."""

from __future__ import annotations

from segrecord.pipeline.steps.base import Step
from segrecord.pipeline.steps.color import BandJitter, Blur, Hsv, Photometric, SsdColor
from segrecord.pipeline.steps.geometry import (
    Affine,
    CenterCrop,
    Crop,
    ExpandCanvas,
    Flip,
    Pad,
    Rescale,
    Resize,
    ResizeShortSide,
    Rot90,
    Scale,
    ScaleJitter,
)
from segrecord.pipeline.steps.mixing import CopyPaste, Mixup, Mosaic

STEPS: dict[str, type[Step]] = {
    "affine": Affine,
    "band_jitter": BandJitter,
    "blur": Blur,
    "center_crop": CenterCrop,
    "copy_paste": CopyPaste,
    "crop": Crop,
    "expand": ExpandCanvas,
    "flip": Flip,
    "hsv": Hsv,
    "mixup": Mixup,
    "mosaic": Mosaic,
    "pad": Pad,
    "photometric": Photometric,
    "rescale": Rescale,
    "resize": Resize,
    "resize_short_side": ResizeShortSide,
    "rot90": Rot90,
    "scale": Scale,
    "scale_jitter": ScaleJitter,
    "ssd_color": SsdColor,
}
