"""Counts over any records. Stored counts are used where they hold, and otherwise every row is read."""

from __future__ import annotations

from collections import Counter
from functools import partial

from segrecord.store import codecs
from segrecord.store.file_records import FileRecords
from segrecord.store.manifest import Statistics
from segrecord.store.records import Records
from segrecord.store.statistics import count_rows, of_decoded
from segrecord.views.tiles import Tiles
from segrecord.views.wrappers import Concat, Relabel, Subset


def statistics(records: Records) -> Statistics:
    """All counts, not to be changed. A `Subset`, a `Relabel` or `Tiles` has every label decoded for them.

    `unlabelled` and `class_pixels` each give one of the counts, and need to read rows less often.
    """
    if isinstance(records, FileRecords):
        return records.manifest.statistics
    if isinstance(records, Tiles):
        return records.counts.total
    total = Statistics()
    if isinstance(records, Concat):
        for part in records.parts:
            total.add(statistics(part))
    else:
        for counts in count_rows(partial(_count_row, records), len(records)):
            total.add(counts)
    return total


def unlabelled(records: Records) -> int:
    """How many rows have no labels."""
    if isinstance(records, FileRecords):
        return records.manifest.statistics.unlabelled
    if isinstance(records, Concat):
        return sum(map(unlabelled, records.parts))
    if isinstance(records, Relabel):
        return unlabelled(records.parent)
    if isinstance(records, (Subset, Tiles)) and not unlabelled(records.parent):
        return 0
    return records.column("labelled").count(False)


def class_pixels(records: Records) -> dict[int, int]:
    """How many pixels each label, and the ignore index, has in the label maps."""
    if not records.labels.task.has_label_map:
        return {}
    if isinstance(records, Relabel):
        return records.relabelling.class_pixels(class_pixels(records.parent))
    if isinstance(records, Concat):
        return dict(sum((Counter(class_pixels(part)) for part in records.parts), Counter()))
    return statistics(records).class_pixels


def _count_row(records: Records, row: int) -> Statistics:
    record = records.record(row)
    return of_decoded(record, codecs.decode_label_map(record), records.labels)
