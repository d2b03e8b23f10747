"""Refusing a batch that is too large, before any memory is asked for."""

from __future__ import annotations

from segrecord.config import Config
from segrecord.core.errors import ConfigError
from segrecord.core.limits import MAX_BATCH_BYTES
from segrecord.pipeline.spec import BatchSpec


def check_batch_size(spec: BatchSpec, config: Config, mode: str) -> None:
    """The error names the keys that decide the largest column."""
    if spec.bytes <= MAX_BATCH_BYTES:
        return
    name, output = max(spec.columns, key=lambda name: spec.columns[name].bytes), config.output
    keys = [f"batch_size ({config.batch_size:,})"]
    if spec.task.has_tracks:
        keys.append(f"clip.frames ({config.clip.frames:,})")
    if name != "image" and spec.task.has_objects:
        keys.append(f"output.max_instances ({output.max_instances:,})")
    if name == "mask" and output.masks == "roi":
        keys.append(f"output.roi_size ({output.roi_size:,})")
    else:
        keys.append(f"the size that {mode}.steps end at ({spec.size[1]}x{spec.size[0]})")
    other = f", or set output.masks from {output.masks} to roi" * (name == "mask" and output.masks != "roi")
    raise ConfigError(
        f"a batch would take {spec.bytes / 2**30:,.1f} GiB, most of it in the column {name}, and the "
        f"limit is {MAX_BATCH_BYTES // 2**30} GiB",
        f"Lower {' or '.join(keys)}{other}.",
        file=config.path,
    )
