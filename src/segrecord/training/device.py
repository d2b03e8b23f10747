"""Choosing the device. All that differs between Ascend, GPU and CPU is here."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import mindspore as ms

from segrecord.config import Config
from segrecord.errors import RunError
from segrecord.pipeline import ranks

_TARGETS = ("Ascend", "GPU", "CPU")
OfBatch = Callable[[dict[str, ms.Tensor]], Any]


def is_present(target: str) -> bool:
    """Whether this MindSpore can run on such a device here."""
    if target == "CPU":
        return True
    try:
        return bool(importlib.import_module(f"mindspore.device_context.{target.lower()}").is_available())
    except (RuntimeError, ValueError):
        return False


def choose(wanted: str) -> str:
    """The device that a config's `device` stands for."""
    if wanted == "auto":
        return next(target for target in _TARGETS if is_present(target))
    if not is_present(wanted):
        raise RunError(
            f"the config asks for device {wanted}, but MindSpore {ms.__version__} finds none here. Check the "
            "driver and that this build of MindSpore supports it, or use --set device=auto."
        )
    return wanted


def activate(config: Config) -> str:
    """Make the config's device MindSpore's, and return its name. The launcher says which of its kind."""
    target = choose(config.device)
    # These can be set only until the first operator runs, and stay for a second run in the same process.
    with contextlib.suppress(RuntimeError):
        ms.set_device(target)
        if target == "CPU":
            # MindSpore's threads spin while they wait, so every spare one takes a core from the work.
            ms.runtime.launch_blocking()
            ms.runtime.dispatch_threads_num(1)
            ms.device_context.cpu.op_tuning.threads_num(config.training.cpu_threads or ranks.auto_workers())
    return target


def uses_half(config: Config, target: str) -> bool:
    """Whether convolutions and matrix products run in float16."""
    precision = config.training.precision
    return precision == "float16" or (precision == "auto" and target != "CPU")


def compiled(function: OfBatch, config: Config) -> OfBatch:
    """The function as one static graph, unless the config says to run it operator by operator."""
    if not config.training.compile:
        return function

    # Columns go in one by one. A graph takes a plain dict for a constant, and given a mutable one,
    # MindSpore 2.10 hands the gradients to the wrong parameters. 2.7 would differentiate bool columns.
    @ms.jit
    def graph(names: tuple[str, ...], *columns: ms.Tensor) -> Any:
        return function({names[n]: ms.ops.stop_gradient(columns[n]) for n in range(len(names))})

    return lambda batch: graph(tuple(batch), *batch.values())
