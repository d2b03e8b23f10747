"""Telling whether a JPEG file is damaged, which it has no checksum to show."""

from __future__ import annotations

import re

from segrecord.core.problems import Kind, Report
from segrecord.formats import images, jpeg

_LOST_PIXELS = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # libjpeg's words
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")  # within or after the pixels
_ZEROS = bytes(32)
_ZEROS_AMID_DATA = re.compile(_ZEROS + rb"[^\0\xff]")


def decodes(data: bytes, report: Report, is_indexed: bool = False) -> bool:
    """Whether the fast decoder takes the file without a complaint. Raises ValueError if pixels are wrong.

    Indexing a file has read every code of it, so that one is not decoded again.
    """
    complaint = "" if is_indexed else images.jpeg_complaint(data)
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
    left_over = _LEFT_OVER.search(complaint)
    if not left_over and data.find(_ZEROS, data.find(bytes([0xFF, jpeg.SCAN]))) < 0:
        return False
    start, zeros_are_flat = _jpeg_scan(data)
    end = data.find(jpeg.END, start)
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
    segments = jpeg.segments(data)
    table = data[jpeg.huffman_tables(data, segments).get(jpeg.AC, slice(0))]
    progressive = any(segment.marker == jpeg.PROGRESSIVE for segment in segments)
    return segments[-1].end, progressive or table[16:17] == b"\0"
