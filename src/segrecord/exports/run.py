"""One export, from the check of its arguments to the files' appearance."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from pathlib import Path

from segrecord.core.errors import UsageError
from segrecord.core.progress import progress
from segrecord.exports import FORMATS
from segrecord.exports.base import ExportFormat, ExportJob, ExportOptions
from segrecord.exports.destination import staged
from segrecord.store.file_records import FileRecords


def export(
    splits: Mapping[str, FileRecords], out: Path, to: str, options: ExportOptions, overwrite: bool = False
) -> list[Path]:
    """Write every split in the format `to`, and return the files."""
    chosen = _format(to)
    for name, value in vars(options).items():
        if value is not None and name not in chosen.options:
            raise UsageError(f"--to {to} has no use for --{name}", "Leave it out.")
    for records in splits.values():
        if records.labels.task not in chosen.tasks:
            fitting = " or ".join(name for name in FORMATS if records.labels.task in _format(name).tasks)
            raise UsageError(
                f"--to {to} takes {' or '.join(chosen.tasks)} records, and {records.name} holds "
                f"{records.labels.task} records",
                f"Use --to {fitting}, or convert with another --task.",
            )
        records.check_files()
    with staged(out, overwrite) as destination:
        if chosen.describe:
            chosen.describe(splits, destination)
        for split, records in splits.items():
            subfolder = f"{split}/" if len(splits) > 1 and not chosen.names_hold_split else ""
            with progress(f"exporting {split}", len(records), "images") as bar:
                chosen.write(
                    ExportJob(
                        records, split, records.manifest.source_format, options, destination, subfolder, bar
                    )
                )
        return destination.publish()


def _format(name: str) -> ExportFormat:
    return importlib.import_module(f"segrecord.exports.{FORMATS[name]}").FORMAT
