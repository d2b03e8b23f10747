"""Cutting a file's rows into pages, and choosing a page size that wastes little room.

MindDataset opens files together only if they share their header size and page size. Every page but a file's
last takes the whole page size, so a small size wastes the end of many pages, and a large one most of one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segrecord.mindrecord.layout import MAX_PAGE

_MIN_PAGE = 2**15  # MindSpore's own least
_BLOCK = 4096
_PAGES_PER_FILE = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # that are tried for the largest file
_WORTH_A_COPY = 0.95  # Moving rows into smaller pages must bring the files below this share of their size.
# The same for files past `MAX_PAGE`. Each wastes at most about a page, and copying COCO's would take minutes.
_WORTH_A_LARGE_COPY = 0.85


class Geometry(NamedTuple):
    """What the files of a set share. Page n starts at `header_size + n * page_size`."""

    header_size: int
    page_size: int


class RowSizes(NamedTuple):
    """The running totals of a file's rows, in bytes and from 0: int64 [rows + 1] each."""

    blobs: np.ndarray
    scalars: np.ndarray

    @classmethod
    def of(cls, blobs: Sequence[int], scalars: Sequence[int]) -> RowSizes:
        return cls(np.cumsum([0, *blobs], dtype=np.int64), np.cumsum([0, *scalars], dtype=np.int64))


class Pagination(NamedTuple):
    """A file's blob pages, which come first, and its raw pages.

    The rows of a blob page are a *row group*, and a raw page holds the scalars of whole groups. With
    `groups=[0, 5, 9]` and `raw_pages=[0, 2]`, rows 0 to 4 and 5 to 8 each have a blob page, and one raw page
    serves both.
    """

    groups: list[int]  # the first row of each group, and then the number of rows
    raw_pages: list[int]  # the first group of each raw page, and then the number of groups

    @property
    def page_count(self) -> int:
        return len(self.groups) + len(self.raw_pages) - 2


def paginate(sizes: RowSizes, page_size: int) -> Pagination:
    """Fill each page in turn. Raises ValueError if a row is larger than a page."""
    groups = _cut(sizes, page_size)
    return Pagination(groups, _cut([sizes.scalars[groups]], page_size))


def shared_page_size(files: Sequence[RowSizes]) -> int:
    """The page size for files whose rows were streamed into pages of `MAX_PAGE`.

    1. A page that holds the largest file leaves every row where it lies. It suits files of even sizes.
    2. Where the files are uneven, a fraction of that size wastes less, and is taken if it is worth a copy.
    """
    parts = [totals for sizes in files for totals in sizes]  # each file's blobs, and its scalars
    largest_file = max(int(totals[-1]) for totals in parts)
    largest_row = max(int(np.diff(totals).max(initial=0)) for totals in parts)
    in_place = _valid_size(largest_file)
    worthwhile = _room(files, in_place) * (_WORTH_A_COPY if largest_file <= MAX_PAGE else _WORTH_A_LARGE_COPY)
    if sum(int(totals[-1]) for totals in parts) > worthwhile:
        return in_place
    smaller = {_valid_size(largest_file // pages + largest_row) for pages in _PAGES_PER_FILE}
    room, page_size = min((_room(files, size), size) for size in smaller | {_valid_size(largest_row)})
    return page_size if room < worthwhile else in_place


def round_up(size: int) -> int:
    """To whole blocks of the disk."""
    return -(-size // _BLOCK) * _BLOCK


def _valid_size(size: int) -> int:
    return min(max(round_up(size), _MIN_PAGE), MAX_PAGE)


def _room(files: Sequence[RowSizes], page_size: int) -> int:
    """The bytes of all files' pages. A file ends where the data of its last raw page does."""
    room = 0
    for sizes in files:
        pages = paginate(sizes, page_size)
        if pages.page_count:
            last_raw_page = sizes.scalars[-1] - sizes.scalars[pages.groups[pages.raw_pages[-2]]]
            room += (pages.page_count - 1) * page_size + int(last_raw_page)
    return room


def _cut(parts: Sequence[np.ndarray], page_size: int) -> list[int]:
    """The indices at which pages start, and the end, so that no page holds too much of any running total."""
    cuts = [0]
    while cuts[-1] < len(parts[0]) - 1:
        overflows = [totals.searchsorted(totals[cuts[-1]] + page_size, "right") for totals in parts]
        cuts.append(int(min(overflows)) - 1)
        if cuts[-1] <= cuts[-2]:
            raise ValueError(f"a row is larger than a page of {page_size:,} bytes")
    return cuts
