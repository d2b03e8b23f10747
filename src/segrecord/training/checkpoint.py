"""A run's checkpoint: one safetensors file, with its place in the run as JSON in the header."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import msgspec
import numpy as np
import safetensors.numpy
import xxhash
from mindspore import Parameter, Tensor

from segrecord.core.errors import ConfigError, DataError
from segrecord.core.files import atomic_write
from segrecord.core.labels import LabelSpace
from segrecord.core.tasks import Task
from segrecord.models.weight_files import first_mismatch, read_arrays

_VERSION = 1
_ANEW = "Use the config that it was trained with, or set training.folder to start a new run."


class Progress(msgspec.Struct, frozen=True):
    """The next sample is at position `consumed` of `epoch`."""

    epoch: int = 0
    consumed: int = 0
    step: int = 0


class Score(msgspec.Struct, frozen=True):
    """The headline score of a validation, and how many images it was taken on."""

    metric: str
    value: float
    images: int


class Header(msgspec.Struct, frozen=True, kw_only=True):
    version: int = _VERSION
    progress: Progress
    loss_scale: tuple[float, int]
    classes: list[str]
    epoch_length: int
    config: dict[str, Any]  # by the keys that `--set` takes
    task: Optional[Task] = None  # The first release did not record it.
    samples: str = ""  # the digest of the view of the records that it was trained on
    score: Optional[Score] = None  # in the best checkpoint


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    arrays: dict[str, np.ndarray]

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """The model's arrays, without the optimizer's."""
        return {name: array for name, array in self.arrays.items() if not name.startswith("optimizer.")}

    def check_labels(self, labels: LabelSpace) -> None:
        task, classes = labels.task, list(labels.names)
        if self.header.classes != classes:
            raise ConfigError(
                f"{self.path} was trained on the classes {self.header.classes}, not {classes}", _ANEW
            )
        if self.header.task not in (None, task):
            raise ConfigError(f"{self.path} was trained on {self.header.task} records, not {task}", _ANEW)

    def fill(self, parameters: Mapping[str, Parameter]) -> None:
        """Set all the model's parameters, and those of the optimizer's that are among `parameters`."""
        wanted = {name: self.arrays[name] for name in parameters if name in self.arrays}
        if mismatch := first_mismatch({**self.weights, **wanted}, parameters):
            raise ConfigError(f"{self.path} is of another model or optimizer: {mismatch}", _ANEW)
        for name, parameter in parameters.items():
            parameter.set_data(Tensor(self.arrays[name]))


def save(path: Path, header: Header, parameters: Mapping[str, Parameter]) -> None:
    """Replace the checkpoint. A reader, or a run killed meanwhile, sees the old one or the new."""
    arrays = {
        name: np.require(parameter.asnumpy(), requirements="C") for name, parameter in parameters.items()
    }
    text = msgspec.json.encode(header).decode()
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, {"segrecord": text, "checksum": _checksum(arrays, text)}))


def read(path: Path) -> Checkpoint:
    arrays, metadata = read_arrays(path)
    text = metadata.get("segrecord", "")
    if metadata.get("checksum") != _checksum(arrays, text):
        raise DataError(
            f"{path} is damaged, or segrecord did not write it", "Restore it, or remove it to start anew."
        )
    if msgspec.json.decode(text)["version"] > _VERSION:
        raise DataError(f"{path} was written by a newer segrecord", "Upgrade segrecord to read it.")
    return Checkpoint(path, msgspec.json.decode(text, type=Header), arrays)


def _checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    digest = xxhash.xxh3_64(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
