"""Files of weights: reading safetensors, and starting a ResNet from timm's ImageNet weights."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from mindspore import Tensor, nn

from segrecord.core.errors import ConfigError, DataError, RunError
from segrecord.core.extras import require

_FILE = "model.safetensors"
_TIMM_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata of any safetensors file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise DataError(
            f"{path} is damaged, or is not a safetensors file ({error})", "Restore or remove it."
        ) from None


def first_mismatch(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """A phrase about the first array whose shape differs between a file and a model, if any does."""
    for name in sorted({*theirs, *ours}):
        there, here = (tuple(side[name].shape) if name in side else "absent" for side in (theirs, ours))
        if there != here:
            return f"{name} is {there} there and {here} here"
    return None


def load_backbone(backbone: nn.Cell, source: str, bgr: bool) -> None:
    """Fill a `ResNet`. `source` is a safetensors file, a folder with one, or a Hugging Face hub name."""
    arrays, _ = read_arrays(_locate(source))
    arrays = {
        name: array for name, array in arrays.items() if not re.match(r"fc\.|.*num_batches_tracked", name)
    }
    parameters = {_timm_name(name): parameter for name, parameter in backbone.parameters_and_names()}
    if mismatch := first_mismatch(arrays, parameters):
        raise ConfigError(
            f"{source} does not fit this ResNet: {mismatch}",
            "Use a plain timm ResNet, such as timm/resnet50.a1_in1k, with its model.depth and width 64.",
            item="model.pretrained",
        )
    if bgr:
        arrays["conv1.weight"] = arrays["conv1.weight"][:, ::-1]
    for name, parameter in parameters.items():
        parameter.set_data(Tensor(np.ascontiguousarray(arrays[name], np.float32)))


def _timm_name(name: str) -> str:
    cell, _, last = name.rpartition(".")
    return f"{cell}.{_TIMM_NAMES.get(last, last)}"


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    file = path / _FILE if path.is_dir() else path
    if file.is_file():
        return file
    if path.exists() or path.suffix == ".safetensors" or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise ConfigError(
            f"there is no file {file}",
            f"Give a folder that holds {_FILE}, or a hub name such as timm/resnet50.a1_in1k.",
            item="model.pretrained",
        )
    require("huggingface_hub", f"model.pretrained: fetching {source}")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, _FILE))
    except Exception as error:  # The hub's client raises its own types and its HTTP library's.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RunError(
            f"{source} is not a folder here, and cannot be fetched from the Hugging Face hub ({cause})",
            f"Check the name, or download its {_FILE} and name the folder.",
            item="model.pretrained",
        ) from error
