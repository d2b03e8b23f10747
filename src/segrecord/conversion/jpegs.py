"""Telling whether a JPEG file is damaged, which it has no checksum to show."""

from __future__ import annotations

import re

from segrecord.core.problems import Kind, Report
from segrecord.formats import images

_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # libjpeg's words
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")  # within or after the pixels
_ZEROS = bytes(32)
_ZEROS_AMID_DATA = re.compile(_ZEROS + rb"[^\0\xff]")
_SCAN, _CODES, _PROGRESSIVE = b"\xda", 0xC4, 0xC2  # JPEG's markers


def decodes(data: bytes, report: Report) -> bool:
    """Whether the fast decoder takes the file without a complaint. Raises ValueError if pixels are wrong."""
    complaint = images.jpeg_complaint(data)
    if any(sign in complaint.lower() for sign in _LOST_PIXELS):
        raise ValueError(f"it is damaged or truncated ({complaint})")
    if _is_garbled(data, complaint):
        raise ValueError(f"it is damaged within its data ({complaint or 'a stretch of it is zeros'})")
    if "corrupt" in complaint.lower():
        report.add(Kind.ODD_JPEG, f"the decoder complains: {complaint}")
    return not complaint


def _is_garbled(data: bytes, complaint: str) -> bool:
    """A heuristic, since JPEG has no checksum. Damage that the decoder gets through shows in two ways:

    1. The picture is complete too early, and compressed data is left over. Cameras leave bytes over too, but
       only a few, or a filler that repeats.
    2. A stretch is zeros, in a file whose codes give those no natural meaning.

    It misses other changed bytes that decode to just as many blocks.
    """
    start, zeros_are_flat = _jpeg_scan(data)
    left_over = _LEFT_OVER.search(complaint)
    if not left_over and (zeros_are_flat or data.find(_ZEROS, start) < 0):
        return False
    end = data.find(b"\xff\xd9", start)
    if left_over and (count := int(left_over[1])) >= 8:
        tail = data[end - min(count, 128) : end]
        if left_over[2] != "d9" or 3 * len(set(tail)) > len(tail) + 4:
            return True
    return not zeros_are_flat and bool(_ZEROS_AMID_DATA.search(data, start, end))


def _jpeg_scan(data: bytes) -> tuple[int, bool]:
    """Where a JPEG's pixels start, and whether many zero bits in a row may stand for a flat area.

    Zero bits decode to a table's first symbol. In the luminance's AC table, 0 ends a block, and any other
    would fill block after block with one coefficient. A progressive file has new tables for each scan.
    """
    start, ends_block, progressive = 2, False, False
    while data[start + 1 : start + 2] not in (_SCAN, b""):
        is_segment = data[start] == 0xFF and data[start + 1] not in (0, 0xFF)
        end = start + (2 + int.from_bytes(data[start + 2 : start + 4], "big") if is_segment else 1)
        progressive |= is_segment and data[start + 1] == _PROGRESSIVE
        tables = data[start + 4 : end] if data[start + 1] == _CODES else b""
        while len(tables) > 17:  # Each has its number, 16 counts of codes, and their symbols.
            ends_block |= tables[0] == 0x10 and tables[17] == 0
            tables = tables[17 + sum(tables[1:17]) :]
        start = end
    return start, ends_block or progressive
