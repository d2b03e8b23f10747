"""Reading all of a set of records, to find every damaged shard in one run."""

from __future__ import annotations

from collections.abc import Collection

from tqdm import tqdm

from segrecord.errors import DataError
from segrecord.store.records import Records


def verify(splits: Collection[Records]) -> None:
    """Raise one `DataError` that names each damaged shard."""
    failures = []
    with tqdm(total=sum(map(len, splits)), desc="verifying", unit=" rows") as bar:
        for records in splits:
            for shard in range(len(records.manifest.shards)):
                try:
                    records.check_shard(shard)
                    for row in records.rows_of(shard):
                        records.record(row)
                        bar.update()
                except DataError as error:
                    failures.append(str(error))
    if failures:
        raise DataError("\n".join(failures))
