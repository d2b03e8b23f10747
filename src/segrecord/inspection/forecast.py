"""What a config will do to a set of records, worked out from the manifest without reading a row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from segrecord.config import Config
from segrecord.core.errors import ConfigError, DataError, UsageError, printable
from segrecord.inspection.summary import plural
from segrecord.pipeline.batches import Batches
from segrecord.pipeline.recipe import Mode
from segrecord.store.manifest import Manifest
from segrecord.store.opening import open_split

_SINK_LIMIT = 256 * 2**20  # what MindSpore's data sinking moves to a device at once
_NAMES_SHOWN = 12


@dataclass
class Forecast:
    """For one of a config's modes. The fields are keys of `info --json`, which are public."""

    split: str
    devices: int
    batch_size: int
    samples_per_epoch: int = 0
    steps_per_epoch: int = 0  # 0: it cannot run, and a warning says why
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    batch_bytes: int = 0
    sink_limit_bytes: int = _SINK_LIMIT
    objects_lost: int = 0
    crowds_lost: int = 0  # of `objects_lost`
    images_over_limit: int = 0
    classes_without_examples: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def forecasts(path: str, config: Config, devices: int) -> dict[str, Forecast]:
    """For each mode that has steps."""
    if devices < 1:
        raise UsageError(f"--devices must be at least 1, not {devices}.")
    modes: tuple[Mode, ...] = ("train", "eval")
    used = [mode for mode in modes if getattr(config, mode).steps]
    if not used:
        raise ConfigError(
            f"{config.path} has neither train.steps nor eval.steps. Give an experiment's config."
        )
    return {mode: _forecast(path, config, mode, devices) for mode in used}


def as_text(mode: str, forecast: Forecast) -> str:
    lines = [f"{mode} steps, on the split {forecast.split}:"]
    if forecast.steps_per_epoch:
        shapes = ", ".join(
            f"{name} {each['dtype']} {each['shape']}" for name, each in forecast.columns.items()
        )
        samples = plural(forecast.samples_per_epoch, "sample")
        share = forecast.batch_bytes / _SINK_LIMIT
        lines += [
            f"  epoch     {plural(forecast.steps_per_epoch, 'step')} over {samples}, with "
            f"batch_size {forecast.batch_size} on {plural(forecast.devices, 'device')}",
            f"  columns   {shapes}",
            f"  batch     {_mebibytes(forecast.batch_bytes)}: {share:.0%} of the "
            f"{_mebibytes(_SINK_LIMIT)} sink limit",
        ]
        if "mask" in forecast.columns and not forecast.objects_lost:
            lines.append("  objects   none lost to output.max_instances")
    return "\n".join([*lines, *(f"  warning   {printable(warning)}" for warning in forecast.warnings)])


def _forecast(path: str, config: Config, mode: Mode, devices: int) -> Forecast:
    forecast = Forecast(getattr(config, mode).split, devices, config.batch_size)
    try:
        records = open_split(path, forecast.split)
        batches = Batches(config, mode, 0, devices, records)
    except ConfigError:
        raise
    except (DataError, UsageError) as error:  # No such split, or too few samples: the other mode may work.
        forecast.warnings.append(f"it cannot run: {error}")
        return forecast
    forecast.split = records.manifest.split
    forecast.samples_per_epoch, forecast.steps_per_epoch = batches.epoch_length, batches.steps()
    _add_bytes(forecast, batches, config)
    _add_lost_objects(forecast, records.manifest, config.output.max_instances)
    _add_missing_classes(forecast, records.manifest)
    return forecast


def _add_bytes(forecast: Forecast, batches: Batches, config: Config) -> None:
    kinds = batches.layout.kinds
    forecast.columns = {
        name: {"shape": list(each.shape), "dtype": each.dtype.name} for name, each in kinds.items()
    }
    forecast.batch_bytes = sum(column.bytes for column in kinds.values())
    if forecast.batch_bytes > _SINK_LIMIT:
        fitting = _SINK_LIMIT * config.batch_size // forecast.batch_bytes
        remedy = f"Lower batch_size to {fitting}" if fitting else "Make the samples smaller"
        if "mask" in kinds and config.output.masks != "roi":
            remedy += ", or set output.masks to roi"
        forecast.warnings.append(f"a batch is too large for data sinking. {remedy}.")


def _add_lost_objects(forecast: Forecast, manifest: Manifest, most: int) -> None:
    def beyond(images: Mapping[int, int]) -> int:
        return sum((objects - most) * count for objects, count in images.items() if objects > most)

    per_image = manifest.statistics.objects_per_image
    forecast.objects_lost = beyond(per_image)
    forecast.crowds_lost = forecast.objects_lost - beyond(manifest.statistics.examples_per_image)
    forecast.images_over_limit = sum(count for objects, count in per_image.items() if objects > most)
    if forecast.objects_lost:
        forecast.warnings.append(
            f"output.max_instances={most} loses {forecast.objects_lost:,} of {manifest.statistics.objects:,} "
            f"objects ({plural(forecast.crowds_lost, 'crowd')}), in "
            f"{plural(forecast.images_over_limit, 'image')}. {max(per_image):,} keeps all that are stored."
        )


def _add_missing_classes(forecast: Forecast, manifest: Manifest) -> None:
    if manifest.task.has_tracks or manifest.statistics.unlabelled == manifest.rows:
        return
    named = list(enumerate(manifest.classes))[manifest.task.has_objects :]
    missing = [name for label, name in named if label not in manifest.statistics.class_images]
    forecast.classes_without_examples = missing
    if missing:
        listed = ", ".join(missing[:_NAMES_SHOWN]) + (", ..." if len(missing) > _NAMES_SHOWN else "")
        forecast.warnings.append(f"no examples of {plural(len(missing), 'class')}: {listed}")


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB".replace(".0 ", " ")
