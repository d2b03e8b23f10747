"""The segments that a JPEG file has before the codes of its pixels."""

from __future__ import annotations

from typing import NamedTuple

START, END = b"\xff\xd8", b"\xff\xd9"
BASELINE, PROGRESSIVE = (0xC0, 0xC1), 0xC2  # the markers of a frame, which has the size and the components
HUFFMAN, QUANTISATION, RESTARTS, SCAN = 0xC4, 0xDB, 0xDD, 0xDA
AC = 16  # is added to the number of a Huffman table that is not for DC values


class Segment(NamedTuple):
    """0xFF, a marker, two bytes of length, and then the content."""

    marker: int
    start: int
    end: int


def segments(data: bytes) -> list[Segment]:
    """Up to the first scan's, which the codes follow. Like libjpeg, this passes over bytes between them."""
    found, start = [], len(START)
    while 0 <= (start := data.find(b"\xff", start)) < len(data) - 3:
        if (marker := data[start + 1]) in (0, 0xFF):
            start += 1
            continue
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])
        found.append(Segment(marker, start, end))
        if marker == SCAN:
            break
        start = end
    return found


def huffman_tables(data: bytes, found: list[Segment]) -> dict[int, slice]:
    """Where each whole table lies, by its number: 16 counts of codes by length, and then their symbols."""
    tables = {}
    for marker, start, end in found:
        at = start + 4
        while marker == HUFFMAN and (after := at + 17 + sum(data[at + 1 : at + 17])) <= min(end, len(data)):
            tables[data[at]], at = slice(at + 1, after), after
    return tables
