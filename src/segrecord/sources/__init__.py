"""One module per input format. See `base` for what each offers."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType

from segrecord.core.errors import DataError, UsageError, suggest
from segrecord.core.tasks import Task
from segrecord.sources.common.walking import folders_in

FORMATS = {
    "coco": "coco",
    "coco-panoptic": "coco_panoptic",
    "cityscapes": "cityscapes",
    "davis": "davis",
    "folders": "folders",
    "modelzoo": "modelzoo",
}

_WRAPPERS = 2  # how many folders deep unzipping may have left a dataset


def choose(path: Path, format: str, task: Task | None) -> tuple[str, ModuleType, Path]:
    """The name and module of the format that fits, and the path at which it fits."""
    if format != "auto" and format not in FORMATS:
        raise UsageError(f"there is no format '{format}'. {suggest(format, ['auto', *FORMATS])}")
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a dataset's folder or its annotation file.")
    wanted = FORMATS if format == "auto" else [format]
    modules = {name: importlib.import_module(f"{__name__}.{FORMATS[name]}") for name in wanted}
    level = [path]
    for _ in range(_WRAPPERS + 1):
        fits = [(name, module, at) for at in level for name, module in modules.items() if module.detect(at)]
        if fits:
            return _only(path, fits, task)
        level = [inner for outer in level for inner in folders_in(outer)]
    looked_for = "\n".join(f"  {name}: {module.LOOKS_FOR}" for name, module in modules.items())
    raise DataError(
        f"{path} holds no dataset of a known layout. Looked for:\n{looked_for}\n"
        "Give the dataset's own folder, unpacked, or its annotation file."
    )


def _only(
    path: Path, fits: list[tuple[str, ModuleType, Path]], task: Task | None
) -> tuple[str, ModuleType, Path]:
    able = [fit for fit in fits if task is None or task in fit[1].TASKS]
    if not able:
        name, module, at = fits[0]
        raise UsageError(f"{at} is {name}, which has no task '{task}'. {suggest(task, module.TASKS)}")
    # A format may name others whose layout is part of its own, such as `folders` within DAVIS.
    outranked = {(name, at) for _, module, at in able for name in getattr(module, "OUTRANKS", ())}
    able = [fit for fit in able if (fit[0], fit[2]) not in outranked]
    if len(able) > 1:
        found = "\n".join(f"  {name} at {at}: {module.LOOKS_FOR}" for name, module, at in able)
        raise DataError(
            f"{path} fits more than one dataset:\n{found}\nChoose with --format, or give one folder."
        )
    return able[0]
