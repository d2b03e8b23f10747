"""Reading files of weights."""

from __future__ import annotations

from pathlib import Path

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
            f"{path} is damaged, or is not a safetensors file ({error}). Restore or remove it."
        ) from None
