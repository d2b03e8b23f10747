"""The compiled loops that walk a JPEG's Huffman codes without decoding a pixel. See `jpeg_index`.

A JPEG file puts a zero after each byte 0xFF of its codes. A *stream* is the codes without those zeros, with
`_SLACK` bytes of room after them, and places in it are counted in bits. The other arguments are:

- `codes`: for each component, its blocks in an MCU, where its DC table and its AC table start in `header`,
  and the first of the 16-bit codes that a part's header adds to that DC table.
- `grid`: the MCUs from one restart marker to the next, in a row, and from one mark to the next.
- `sums`: each component's DC value so far. A block has only the difference, and a restart sets them to 0.
- `marks`: big-endian words, each with a place in the file in 31 bits, and the three sums + 1024 in 11 each.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from segrecord.core.kernels import helper, inlined, kernel

_int: Any = np.int64  # Numba keeps an int32's type in `int`, and compiles a callee again for each literal.
_PEEK = 10  # bits that one look-up sees
_SEVERAL, _TABLE = 1 << _PEEK, 2 << _PEEK  # where the second half of a look-up table starts, and its length
_END = 128  # an advance that stands for the end of a block
_SLACK = 512  # bytes. A block has up to 64 codes of 31 bits.
_BAD = 1 << 62  # in place of a place, after a wrong code
_Grid = tuple[int, int, int]
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


@kernel
def index(data: np.ndarray, start: int, codes: np.ndarray, grid: _Grid, marks: np.ndarray) -> bool:
    """Whether a file is flawless from `start` to its end marker. If so, this has filled `marks`."""
    interval, across, step = grid
    in_a_row, count = -(-across // step), len(marks) // 8
    stream, stuffed = np.empty(len(data) + _SLACK, np.uint8), np.empty(len(data) // 2 + 1, np.int32)
    tables, sums = np.empty((2 * len(codes), _TABLE), np.uint16), np.empty((1, 3), np.int32)[0]
    length, zeros, restarts = _unstuff(data, start, len(data), stream, stuffed)
    marker = start + length + zeros
    while marker < len(data) and data[marker] == 0xFF:  # Any number of these may come before a marker.
        marker += 1
    if marker >= len(data) or data[marker] != 0xD9:
        return False
    _fill_tables(data, codes, tables)
    sums[0] = sums[1] = sums[2] = 0
    at = done = passed = _int(0)
    for mark in range(count):
        until = mark // in_a_row * across + mark % in_a_row * step
        at, done = _skip(stream, at, 8 * length, done, until, interval, data, codes, tables, sums), until
        if at > 8 * length:
            return False
        while passed < zeros and stuffed[passed] < at >> 3:
            passed += 1
        word = at + 8 * (start + passed)
        for component in range(3):
            word = word << 11 | sums[component] + 1024
        _store(marks, 8 * mark, np.uint64(word))
    return (at + 7) >> 3 == length and restarts == (done - 1) // interval


@kernel
def cut(
    data: np.ndarray,
    offset: int,
    header: np.ndarray,
    codes: np.ndarray,
    grid: _Grid,
    window: tuple[int, int, int, int],
    marks: np.ndarray,
) -> np.ndarray:
    """A file of `header` and the MCUs in a window. `data` has the source's bytes from `offset` on.

    A row's bits are copied as they are, but for the DC codes of its first MCU and of any after a restart.
    Only the MCUs between the window's edges and the marks beside them are walked through. The file is empty
    if the marks do not fit the data.
    """
    (interval, across, step), (left, top, right, bottom) = grid, window
    in_a_row, before, after = -(-across // step), left // step, -(-right // step)  # in marks
    within = after if right == across else right // step
    most = 40 * (bottom - top) * ((right - left) // interval + 2)  # bytes that longer DC codes may add
    for mark in range(top * in_a_row, bottom * in_a_row, in_a_row):
        most += min(max(_place(marks, mark + after) - _place(marks, mark + before), 0) // 8, len(data)) + 2
    stream, stuffed = np.empty(most + _SLACK, np.uint8), np.empty(most + 1, np.int32)
    out, file = np.empty(most + _SLACK, np.uint8), np.empty(len(header) + 2 * (most + _SLACK), np.uint8)
    tables, sums = np.empty((2 * len(codes), _TABLE), np.uint16), np.empty((2, 3), np.int32)
    _fill_tables(header, codes, tables)
    read, written, filled = sums[0], sums[1], _int(0)
    written[0] = written[1] = written[2] = out[0] = 0
    for row in range(top, bottom):
        base, mark = row * across, row * in_a_row
        at = _go_to(marks, mark + before, read) - 8 * offset
        first, last = at >> 3, (_place(marks, mark + after) + 7 >> 3) - offset
        if not 0 <= first <= last <= len(data):
            return file[:0]
        length, zeros, _ = _unstuff(data, first, last, stream, stuffed)
        end, done, inner = 8 * length, base + left, base + min(within * step, across)
        at = _skip(stream, at & 7, end, base + before * step, done, interval, header, codes, tables, read)
        while done < base + right:  # once, and again after each restart marker
            if at > end:
                return file[:0]
            at = _restarted(stream, at, done, interval, read)
            copied, filled = _recode(stream, at, end, header, codes, tables, sums, out, filled)
            at, done, until = copied, done + 1, min(base + right, (done // interval + 1) * interval)
            if done <= inner <= until:
                at, done = _go_to(marks, mark + within, read) - 8 * (offset + first), inner
                for zero in range(zeros):
                    at -= 8 * (stuffed[zero] + 1 < at >> 3)
            at = _skip(stream, max(at, 0), end, done, until, interval, header, codes, tables, read)
            if not copied <= at <= end or filled + at - copied > 8 * most:
                return file[:0]
            filled, done = _copy(stream, copied, at, out, filled), until
            written[0], written[1], written[2] = read[0], read[1], read[2]
    return file[: _join(header, out, _put(np.uint64(127), _int(7), out, filled) >> 3, file)]


@helper
def _place(marks: np.ndarray, mark: int) -> int:
    return _int(_load(marks, 8 * mark) >> np.uint64(33))


@helper
def _go_to(marks: np.ndarray, mark: int, sums: np.ndarray) -> int:
    """Set the sums to a mark's, and return its place."""
    for component in range(3):
        sums[component] = (_int(_load(marks, 8 * mark)) >> 22 - 11 * component & 2047) - 1024
    return _place(marks, mark)


@helper
def _unstuff(
    data: np.ndarray, at: int, end: int, stream: np.ndarray, stuffed: np.ndarray
) -> tuple[int, int, int]:
    """Copy up to any marker but a restart. `stuffed` gets the places, in bytes, that a zero came after.

    Returns the stream's length, and the numbers of zeros and of restart markers.
    """
    length = zeros = restarts = 0
    while at < end:
        if at + 8 <= end:
            _store(stream, length, _load(data, at))
            found = _bytes_of_ff(_load(data, at))
            if not found:
                at, length = at + 8, length + 8
                continue
            at, length = at + _first_byte(found), length + _first_byte(found)
        stream[length] = data[at]
        if data[at] == 0xFF and at + 1 < len(data):
            if data[at + 1] == 0:
                stuffed[zeros], zeros, at = length, zeros + 1, at + 1
            elif data[at + 1] & 0xF8 == 0xD0:
                restarts += 1
            else:
                break
        at, length = at + 1, length + 1
    return length, zeros, restarts


@helper
def _join(header: np.ndarray, stream: np.ndarray, length: int, file: np.ndarray) -> int:
    """Write the header, the stream with its zeros, and the end marker. Returns the file's length."""
    for n in range(len(header)):
        file[n] = header[n]
    at, filled = 0, len(header)
    _store(stream, length, np.uint64(0))
    while at < length:
        _store(file, filled, _load(stream, at))
        found = _bytes_of_ff(_load(stream, at))
        if found:
            at, filled = at + _first_byte(found) + 1, filled + _first_byte(found) + 2
            file[filled - 1] = 0
        else:
            at, filled = at + 8, filled + 8
    filled -= at - length
    file[filled], file[filled + 1] = 0xFF, 0xD9
    return filled + 2


@helper
def _fill_tables(header: np.ndarray, codes: np.ndarray, tables: np.ndarray) -> None:
    """Each component's DC and AC look-up table, by the next `_PEEK` bits.

    The first half has the length of the code there and its symbol × 256, or 0 for a longer code. The second
    has the bits of as many AC codes as can be told, with their values, and 256 × their advance in the block.
    """
    for number in range(len(tables)):
        table, counts = tables[number], codes[number // 2, 1 + number % 2]
        if number >= 4 and counts == codes[1, 1 + number % 2]:  # The two of color mostly share theirs.
            for n in range(_TABLE):
                table[n] = tables[number - 2, n]
            continue
        filled, symbol = 0, counts + 16
        for length in range(1, _PEEK + 1):
            for _ in range(header[counts + length - 1]):
                for n in range(filled, min(filled + (1 << _PEEK - length), _SEVERAL)):
                    table[n] = length | header[symbol] << 8
                filled, symbol = filled + (1 << _PEEK - length), symbol + 1
        for n in range(filled, _SEVERAL):
            table[n] = 0
        for peek in range(number % 2 << _PEEK):
            bits = advance = 0
            while bits < _PEEK and advance < 48:
                entry = table[peek << bits & _SEVERAL - 1]
                if not entry or bits + (entry & 255) > _PEEK:
                    break
                bits, advance = bits + (entry & 255) + (entry >> 8 & 15), advance + _advance(entry >> 8)
            table[_SEVERAL + peek] = bits | (advance or _END - 1) << 8


@helper
def _skip(
    stream: np.ndarray,
    at: int,
    end: int,
    first: int,
    last: int,
    interval: int,
    header: np.ndarray,
    codes: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
) -> int:
    """The place after the MCUs from number `first` to before `last`. It is past `end` if they are wrong."""
    restart = -(-first // interval) * interval
    for mcu in range(first, last):
        if mcu == restart and at <= end:
            at, restart = _restarted(stream, at, mcu, interval, sums), restart + interval
        for component in range(len(codes)):
            for _ in range(codes[component, 0]):
                at = _block(stream, at, end, header, codes, tables, component, sums)[1]
    return at


@helper
def _recode(
    stream: np.ndarray,
    at: int,
    end: int,
    header: np.ndarray,
    codes: np.ndarray,
    tables: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
    filled: int,
) -> tuple[int, int]:
    """Copy one MCU, whose `sums[0]` differ from the output's `sums[1]`. Returns the places after it."""
    for component in range(len(codes)):
        for _ in range(codes[component, 0]):
            start, at = _block(stream, at, end, header, codes, tables, component, sums[0])
            if at > end or (filled + at - start >> 3) + 16 > len(out):
                return _BAD, filled
            difference, size = sums[0, component] - sums[1, component], 0
            while abs(difference) >> size and size < 11:
                size += 1
            value = difference - (difference < 0) & (1 << size) - 1
            filled = _put(np.uint64((codes[component, 3] + size) << size | value), 16 + size, out, filled)
            filled, sums[1, component] = _copy(stream, start, at, out, filled), sums[0, component]
    return at, filled


@helper
def _restarted(stream: np.ndarray, at: int, mcu: int, interval: int, sums: np.ndarray) -> int:
    """The place after the restart marker, if one is due before this MCU."""
    if not mcu or mcu % interval:
        return at
    sums[0] = sums[1] = sums[2] = 0
    byte, marker = (at + 7) >> 3, 0xD0 + (mcu // interval - 1) % 8
    return 8 * byte + 16 if stream[byte] == 0xFF and stream[byte + 1] == marker else _BAD


@inlined
def _block(
    stream: np.ndarray,
    at: int,
    end: int,
    header: np.ndarray,
    codes: np.ndarray,
    tables: np.ndarray,
    component: int,
    sums: np.ndarray,
) -> tuple[int, int]:
    """Add a block's DC difference to its sum. Returns the places after that, and after the block."""
    if at > end:
        return _BAD, _BAD
    word = _peek(stream, at)
    entry = _int(tables[2 * component, word >> np.uint64(64 - _PEEK)])
    entry = entry or _long_code(word, header, codes[component, 1])
    length, size = entry & 255, entry >> 8 & 15
    value = _int(word << np.uint64(length) >> np.uint64(1) >> np.uint64(63 - size))
    is_negative = 2 * value < 1 << size  # Its first bit is 0.
    sums[component] += value - is_negative * ((1 << size) - 1)
    if not (entry and -1024 <= sums[component] < 1024):
        return _BAD, _BAD
    start = at = at + length + size
    done, word = 1, word << np.uint64(length + size)
    # The next word is loaded while the table is read, and is shifted only then, so neither waits.
    while done < 64:
        fresh, peek = _peek(stream, at), word >> np.uint64(64 - _PEEK)
        entry = _int(tables[2 * component + 1, peek + np.uint64(_SEVERAL)])
        if done + (entry >> 8 & _END - 1) >= 64:  # The block may end among these codes.
            entry = _int(tables[2 * component + 1, peek]) or _long_code(word, header, codes[component, 2])
            advance = _advance(entry >> 8)
            if not entry or 64 < done + advance < _END:
                return _BAD, _BAD
            entry = (entry & 255) + (entry >> 8 & 15) | advance << 8
        at, done, word = at + (entry & 63), done + (entry >> 8), fresh << np.uint64(entry & 63)
    return start, at


@helper
def _long_code(word: np.uint64, header: np.ndarray, counts: int) -> int:
    """As in a table's first half, for the code of any length at the top of a word. 0 if it is no code."""
    first, symbol = 0, counts + 16
    for length in range(1, 17):
        rank, count = _int(word >> np.uint64(64 - length)) - first, header[counts + length - 1]
        if rank < count:
            return length | header[symbol + rank] << 8
        first, symbol = (first + count) << 1, symbol + count
    return 0


@helper
def _advance(symbol: int) -> int:
    """An AC symbol is 16 × the zeros before a value, plus that value's bits. 0xF0 is just 16 zeros."""
    return (symbol >> 4) + 1 if symbol & 15 or symbol == 0xF0 else _END


@helper
def _copy(stream: np.ndarray, start: int, end: int, out: np.ndarray, filled: int) -> int:
    """Append the bits between two places. From a byte's border on, no word waits for the one before."""
    first = min(-filled & 7, end - start)
    filled = _put(_peek(stream, start) >> np.uint64(56) >> np.uint64(8 - first), first, out, filled)
    for at in range(start + first, end, 56):
        _store(out, filled + at - start - first >> 3, _peek(stream, at))
    filled += end - start - first
    out[filled >> 3] &= 0xFF00 >> (filled & 7)
    return filled


@helper
def _put(bits: np.uint64, count: int, out: np.ndarray, filled: int) -> int:
    """Append up to 56 bits. All bits of a byte after `filled` are zero."""
    held, shift = np.uint64(out[np.uint64(filled >> 3)]), 64 - count - (filled & 7) & 63
    _store(out, filled >> 3, held << np.uint64(56) | bits << np.uint64(shift))
    return filled + count


@helper
def _peek(stream: np.ndarray, at: int) -> np.uint64:
    """At least the next 57 bits, from the top of a word down."""
    return _load(stream, at >> 3) << np.uint64(at & 7)


@helper
def _bytes_of_ff(word: np.uint64) -> np.uint64:
    """The top bit of each byte that is 0xFF."""
    return (word & ~_HIGH_BITS) + _LOW_BITS & word & _HIGH_BITS


@intrinsic
def _first_byte(_: Any, word: Any) -> Any:
    """How many bytes at the top of a word are zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.ctlz(arguments[0], cgutils.false_bit), arguments[0].type(3))

    return types.int64(types.uint64), generate


@intrinsic
def _load(_: Any, array: Any, at: Any) -> Any:
    """Eight bytes as a big-endian word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(builder.load(_word_at(context, builder, signature, arguments), align=1))

    return types.uint64(array, types.intp), generate


@intrinsic
def _store(_: Any, array: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(builder.bswap(arguments[2]), _word_at(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, types.uint64), generate


def _word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, at = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for place in (at, builder.add(at, at.type(7))):
            cgutils.do_boundscheck(context, builder, place, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), ir.IntType(64).as_pointer())
