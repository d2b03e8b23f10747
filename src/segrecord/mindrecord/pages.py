"""Choosing the sizes of headers and pages so that little room is wasted.

Files must share both sizes for MindDataset to open them together. Pages are filled row by row, and every page
but a file's last takes its whole size, so small pages waste the end of each, and large ones much of one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segrecord.mindrecord import layout
from segrecord.mindrecord.handles import Handle
from segrecord.mindrecord.layout import LENGTH_BYTES, MAX_PAGE, Header
from segrecord.utils.files import sync

WRITE_BYTES = 40 * 2**20  # of rows at a time, because MindSpore holds several copies of them

_MIN_PAGE = 2**16
_BLOCK = 4096
_WORTH_FITTING = 0.98  # Fitting changes the files, which must then be hashed again.


def header_size(rows: int) -> int:
    """Room for the schema, and for a page entry per row."""
    return min(_round_up(16384 + 224 * rows), layout.MAX_HEADER)


def page_size(shards: Sequence[np.ndarray], margin: float = 1.0, least: int = 0) -> int:
    """The page size that wastes least, given each shard's row sizes, which may be `margin` times too low."""
    filled = [sizes for sizes in shards if len(sizes)]
    smallest = max(_MIN_PAGE, least, *(int(sizes.max() * margin) for sizes in filled))
    sample = [np.cumsum(sizes) for sizes in filled[:: len(filled) // 256 + 1]]
    largest = max(int(sizes.sum()) for sizes in filled)
    sizes = {_round_up(min(max(largest // n + 1, smallest), MAX_PAGE)) for n in range(1, 49)}
    best = min(sorted(sizes, reverse=True), key=lambda size: _room(sample, size, margin))
    return best if best <= largest else max(best, _round_up(min(int(largest * margin), MAX_PAGE)))


def fitted_size(files: Sequence[Path], written: int) -> int:
    """The least page size for files that were written with this one, where each has a single blob page."""
    headers = [_header(file) for file in files]
    if any(len(header.pages()) > 2 for header in headers):
        return written
    least = _round_up(max([_MIN_PAGE, *(page.size for header in headers for page in header.pages())]))
    return least if least < _WORTH_FITTING * written else written


def refit(file: Path, size: int) -> bool:
    """Give a file the page size from `fitted_size`, by moving its raw page. Says whether it had another."""
    header, data = layout.read_header(Handle(file))
    if header.page_size == size:
        return False
    text = json.dumps({**json.loads(data[LENGTH_BYTES:]), "page_size": size}, separators=(",", ":")).encode()
    with file.open("r+b") as opened:
        opened.write((len(text).to_bytes(LENGTH_BYTES, "little") + text).ljust(len(data), b"\0"))
        if header.rows:
            blob, raw = header.pages()
            opened.seek(raw.start)
            scalars = opened.read(raw.size)
            opened.truncate(sum(blob))
            opened.seek(blob.start + size)
            opened.write(scalars)
    sync(file)
    return True


def _header(file: Path) -> Header:
    return layout.read_header(Handle(file))[0]


def _room(shards: Sequence[np.ndarray], size: int, margin: float) -> float:
    """The room that shards take, given where their rows end."""
    pages = sum(_pages(ends, size) for ends in shards)
    if pages == len(shards):  # These will be fitted.
        return pages * max(ends[-1] for ends in shards)
    return size * (pages + (len(shards) / 2 if margin > 1 else 0))  # A guess may spill into another page.


def _pages(ends: np.ndarray, size: int) -> int:
    pages = row = 0
    while row < len(ends):
        start = ends[row - 1] if row else 0
        row = max(int(np.searchsorted(ends, start + size, side="right")), row + 1)
        pages += 1
    # The raw page follows the first write's pages, and is kept whole too if more come after it.
    return pages + int(pages > 1 and ends[-1] > WRITE_BYTES)


def _round_up(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
