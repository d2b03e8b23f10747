"""Reading files of weights."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from segrecord.core.errors import DataError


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
        there, here = (tuple(each[name].shape) if name in each else "absent" for each in (theirs, ours))
        if there != here:
            return f"{name} is {there} there and {here} here"
    return None
