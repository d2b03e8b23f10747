"""A run's checkpoint: one safetensors file, with its place in the run as JSON in the header."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from mindspore import Parameter, Tensor

from segrecord.core.errors import ConfigError, DataError
from segrecord.models.weight_files import read_arrays
from segrecord.utils.files import atomic_write

_VERSION = 1
_ANEW = "Use the config that it was trained with, or set training.folder to start a new run."


class Progress(msgspec.Struct, frozen=True):
    """The next sample is at position `consumed` of `epoch`."""

    epoch: int = 0
    consumed: int = 0
    step: int = 0


class Header(msgspec.Struct, frozen=True, kw_only=True):
    version: int = _VERSION
    progress: Progress
    loss_scale: tuple[float, int]
    classes: list[str]
    epoch_length: int
    config: dict[str, Any]


def save(path: Path, header: Header, parameters: Mapping[str, Parameter]) -> None:
    """Replace the checkpoint. A reader, or a run killed meanwhile, sees the old one or the new."""
    arrays = {
        name: np.require(parameter.asnumpy(), requirements="C") for name, parameter in parameters.items()
    }
    text = msgspec.json.encode(header).decode()
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, {"segrecord": text, "checksum": _checksum(arrays, text)}))


def restore(path: Path, classes: list[str], parameters: Mapping[str, Parameter]) -> Header:
    """Fill `parameters` from a checkpoint that was trained on `classes`."""
    arrays, metadata = read_arrays(path)
    text = metadata.get("segrecord", "")
    if metadata.get("checksum") != _checksum(arrays, text):
        raise DataError(
            f"{path} is damaged, or segrecord did not write it. Restore it, or remove it to start anew."
        )
    if msgspec.json.decode(text)["version"] > _VERSION:
        raise DataError(f"{path} was written by a newer segrecord. Upgrade segrecord to read it.")
    header = msgspec.json.decode(text, type=Header)
    if header.classes != classes:
        raise ConfigError(f"{path} was trained on the classes {header.classes}, not {classes}. {_ANEW}")
    weights = {name for name in arrays if not name.startswith("optimizer.")}
    for name in sorted({*parameters, *weights}):
        saved, needed = (
            tuple(each[name].shape) if name in each else "absent" for each in (arrays, parameters)
        )
        if saved != needed:
            raise ConfigError(
                f"{path} is of another model or optimizer: {name} is {saved} there and {needed} here. {_ANEW}"
            )
    for name, parameter in parameters.items():
        parameter.set_data(Tensor(arrays[name]))
    return header


def _checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = xxhash.xxh3_64(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
