"""Starting a ResNet from timm's ImageNet weights."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from mindspore import Tensor, nn

from segrecord.core.errors import ConfigError, RunError
from segrecord.models.weight_files import first_mismatch, read_arrays

_FILE = "model.safetensors"
_TIMM_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def load_backbone(backbone: nn.Cell, source: str, bgr: bool) -> None:
    """`source` is a safetensors file, a folder that holds one, or a name on the Hugging Face hub."""
    arrays, _ = read_arrays(_locate(source))
    arrays = {
        name: array for name, array in arrays.items() if not re.match(r"fc\.|.*num_batches_tracked", name)
    }
    parameters = {_timm_name(name): parameter for name, parameter in backbone.parameters_and_names()}
    if mismatch := first_mismatch(arrays, parameters):
        raise ConfigError(
            f"model.pretrained: {source} does not fit this ResNet: {mismatch}",
            "Use a plain timm ResNet, such as timm/resnet50.a1_in1k, with its model.depth and width 64.",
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
            f"model.pretrained: there is no file {file}",
            f"Give a folder that holds {_FILE}, or a hub name such as timm/resnet50.a1_in1k.",
        )
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, _FILE))
    except Exception as error:  # The hub's client raises its own types and its HTTP library's.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RunError(
            f"model.pretrained: {source} is not a folder here, and cannot be fetched from the Hugging Face "
            f"hub ({cause})",
            f"Check the name, or download its {_FILE} and name the folder.",
        ) from error
