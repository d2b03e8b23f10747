"""Setting samples aside for evaluation, by a hash of what they are and not of where they stand."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import xxhash

from segrecord.store.records import Records

# Roboflow names each augmented copy of photo.jpg photo_jpg.rf.<hash>.jpg.
_ROBOFLOW = re.compile(r"([^/\\]+?)\.rf\.[0-9A-Za-z]+[^/\\]*$")


def scores(sets: Sequence[Records]) -> list[np.ndarray]:
    """For each row of each set, a number in [0, 1). Those below the config's `holdout` are evaluated on.

    Rows that share a video, an image or a Roboflow photo form a group, which is scored by the first mark of
    its first row. So data that is added later moves no sample, unless it joins two groups into one.
    """
    marks = [own for records in sets for own in _marks(records)]
    parents = list(range(len(marks)))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = row = parents[parents[row]]
        return row

    first_rows: dict[str, int] = {}
    for row, own in enumerate(marks):
        for mark in own:
            earlier, later = sorted((root(first_rows.setdefault(mark, row)), root(row)))
            parents[later] = earlier
    names = (marks[root(row)][0].encode(errors="surrogatepass") for row in range(len(marks)))
    values = np.array([xxhash.xxh3_64_intdigest(name) >> 11 for name in names], np.float64) / 2**53
    return np.split(values, np.cumsum([len(records) for records in sets])[:-1])


def remedy(values: np.ndarray) -> str:
    """What to do when a holdout leaves one side empty, given all rows' scores."""
    low, high = (
        math.floor(values.min(initial=1) * 100 + 1) / 100,
        math.floor(values.max(initial=0) * 100) / 100,
    )
    if low > high:
        return "A video, identical images and copies of one photo stay together. Add data, or remove holdout."
    return f"Any value from {low:g} to {high:g} leaves some on both sides."


def _marks(records: Records) -> Iterator[list[str]]:
    """For each row, what it may share with others, the widest first."""
    columns = records.column("video"), records.column("file_name"), records.column("image_hash")
    for video, file_name, image in zip(*columns):
        photo = ".rf." in file_name and _ROBOFLOW.search(file_name)
        marks = [f"video {video}"] if video else []
        if photo:
            marks.append(f"photo {photo[1]}")
        yield [*marks, f"image {image}"]
