"""The steps that a config can name: one file each. See `base` for what a step is."""

from __future__ import annotations

from segrecord.pipeline.steps.affine import Affine
from segrecord.pipeline.steps.base import Step
from segrecord.pipeline.steps.blur import Blur
from segrecord.pipeline.steps.center_crop import CenterCrop
from segrecord.pipeline.steps.copy_paste import CopyPaste
from segrecord.pipeline.steps.crop import Crop
from segrecord.pipeline.steps.expand import Expand
from segrecord.pipeline.steps.flip import Flip
from segrecord.pipeline.steps.hsv import Hsv
from segrecord.pipeline.steps.mixup import Mixup
from segrecord.pipeline.steps.mosaic import Mosaic
from segrecord.pipeline.steps.pad import Pad
from segrecord.pipeline.steps.photometric import Photometric
from segrecord.pipeline.steps.rescale import Rescale
from segrecord.pipeline.steps.resize import Resize
from segrecord.pipeline.steps.resize_short_side import ResizeShortSide
from segrecord.pipeline.steps.rot90 import Rot90
from segrecord.pipeline.steps.scale import Scale
from segrecord.pipeline.steps.scale_jitter import ScaleJitter
from segrecord.pipeline.steps.ssd_color import SsdColor

STEPS: dict[str, type[Step]] = {
    "affine": Affine,
    "blur": Blur,
    "center_crop": CenterCrop,
    "copy_paste": CopyPaste,
    "crop": Crop,
    "expand": Expand,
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
