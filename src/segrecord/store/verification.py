"""Reading all of a set of records, to find every damaged shard in one run."""

from __future__ import annotations

from collections.abc import Collection

from segrecord.core.errors import DataError
from segrecord.core.progress import progress
from segrecord.store.file_records import FileRecords


def verify(splits: Collection[FileRecords]) -> None:
    """Raise one `DataError` that names each damaged shard."""
    failures = []
    with progress("verifying", sum(map(len, splits)), "rows") as bar:
        for records in splits:
            for shard in range(len(records.manifest.shards)):
                try:
                    records.verify_shard(shard)
                except DataError as error:
                    failures.append(str(error))
                bar.update(len(records.rows_of(shard)))
    if failures:
        raise DataError("\n".join(failures))
