"""The compiled loops that write upright images and label maps into a batch, and their vector code.

`out` is [planes, H, W] of uint8, float32, or uint16 that holds the bits of float16, which Numba lacks.
Its plane `c` takes channel `channels[c]`, less `levels[c, 0]` and times `levels[c, 1]`.

The innermost steps, at the end of the file, are LLVM vector code, which LLVM lowers for any processor.
Written as loops over numbers, they take twice as long. They work on whole vectors from index `at` of flat
arrays, which must have room for that. NUMBA_BOUNDSCHECK=1 checks these accesses too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from segrecord.core.kernels import inner_kernel, kernel
from segrecord.pipeline.plan import Rect

_ONE = 2048  # OpenCV's fixed-point weights, so that the result is `cv2.resize`'s, bit for bit
_STRETCHED, _BLENDED = 16, 32  # pixels in one call of `_stretch_vector` and of `_blend_vector`
_LINE = 64  # bytes in a line of the cache
_ROWS_AHEAD = 4
_LARGEST, _LARGEST_HALF = np.float32(1e30), np.float32(65504)  # The first is `core.bands.LARGEST_VALUE`.


@kernel
def _taps(scale: float, offset: float, first: int, last: int, length: int) -> np.ndarray:
    """For each output pixel: two source pixels and the weight of the second."""
    taps = np.empty((3, last - first), np.int64)
    for n in range(last - first):
        position = np.float32((first + n + 0.5 - offset) / scale - 0.5)
        before = math.floor(position)
        taps[0, n] = min(max(before, 0), length - 1)
        taps[1, n] = min(max(before + 1, 0), length - 1)
        taps[2, n] = np.rint((position - np.float32(before)) * np.float32(_ONE))
    return taps


@inner_kernel
def _stretch(
    row: np.ndarray, starts: np.ndarray, weights: np.ndarray, room: np.ndarray, out: np.ndarray
) -> None:
    """Resample one row into three planes. It is copied to `room`, which can be read past its end."""
    for x in range(len(row)):
        room[x] = row[x]
    red, green, blue = out[0], out[1], out[2]
    for x in range(0, len(starts), _STRETCHED):
        _stretch_vector(room, starts, weights, x, red, green, blue)


def _half_by_steps(value: np.float32) -> np.uint16:
    """The bits of the nearest float16, for a value within its range, by steps that every processor has."""
    size = np.float32(abs(value))
    bits = np.float32(size).view(np.uint32)
    # Move the exponent's bias from 127 to 15, and drop 13 bits, rounding ties to even.
    odd = np.uint32(np.uint32(bits >> np.uint32(13)) & np.uint32(1))
    normal = np.uint32(np.uint32(bits + odd + np.uint32(0xC8000FFF)) >> np.uint32(13))
    # Below 2⁻¹⁴, adding ½ leaves the answer in the low bits.
    tiny = np.float32(size + np.float32(0.5)).view(np.uint32)
    sign = np.uint32(np.uint32(np.float32(value).view(np.uint32) >> np.uint32(16)) & np.uint32(0x8000))
    return np.uint16(sign | np.uint32(tiny if size < np.float32(2.0**-14) else normal))


@intrinsic
def _half(_: Any, value: Any) -> Any:
    """As `_half_by_steps`, in one instruction where the processor has one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith("aarch64") or "+f16c" in features.split(","):
            return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))
        return context.compile_internal(builder, _half_by_steps, signature, arguments)

    return types.uint16(types.float32), generate


@inner_kernel
def normalise(values: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    """One row of bytes. This arithmetic compiles to vector instructions, and a look-up table does not."""
    mean, gain = levels[0], levels[1]
    if out.itemsize == 1:
        for x in range(len(out)):
            out[x] = values[x]
    elif out.itemsize == 2:
        for x in range(len(out)):
            out[x] = _half((np.float32(values[x]) - mean) * gain)
    else:
        for x in range(len(out)):
            out[x] = (np.float32(values[x]) - mean) * gain


@inner_kernel
def _write_row(
    values: np.ndarray, levels: np.ndarray, room: np.ndarray, out: np.ndarray, stride: int
) -> None:
    """`room` has the length and the type of `out`. Bytes stay in the cache, as most are read again."""
    if out.itemsize == 1:
        normalise(values, levels, out)
    else:
        normalise(values, levels, room)
        _stream(room, out, stride)


@kernel
def bilinear(
    source: np.ndarray,
    corner: tuple[int, int],
    x_map: tuple[float, float, int],
    y_map: tuple[float, float, int],
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect`, where canvas = source × map[0] + map[1], and the whole source is map[2] pixels long."""
    across = _taps(x_map[0], x_map[1], rect[0], rect[2], x_map[2])
    down = _taps(y_map[0], y_map[1], rect[1], rect[3], y_map[2])
    resample(source, corner, across, down, rect, channels, levels, out)


@kernel
def resample(
    source: np.ndarray,
    corner: tuple[int, int],
    across: np.ndarray,
    down: np.ndarray,
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` by these taps from uint8 [H, W, 3], the part of an image whose top left is `corner`."""
    x0, _, x1, _ = rect
    height, width = source.shape[:2]
    first, last = across[0].min(), across[1].max() + 1
    count = -(-(x1 - x0) // _BLENDED) * _BLENDED
    starts, weights = np.zeros(count, np.uint32), np.zeros(2 * count, np.int16)
    for x in range(x1 - x0):
        weight = across[2, x] if across[0, x] != across[1, x] else 0
        starts[x], weights[2 * x], weights[2 * x + 1] = 3 * (across[0, x] - first), _ONE - weight, weight
    rows, room = source.reshape(height, 3 * width), np.zeros(3 * (last - first) + 8, np.uint8)
    left, right = 3 * (first - corner[0]), 3 * (last - corner[0])
    stretched = np.empty((2, 3, count), np.uint16)  # an even and an odd source row
    blended, shares = np.empty(count, np.uint8), np.empty(2 * _BLENDED, np.uint16)
    rooms = room, stretched, shares, blended, np.empty(x1 - x0, out.dtype)
    _resample_rows(rows, (left, right, corner[1]), starts, weights, down, rect, channels, levels, rooms, out)


@inner_kernel
def _resample_rows(
    rows: np.ndarray,
    part: tuple[int, int, int],
    starts: np.ndarray,
    weights: np.ndarray,
    down: np.ndarray,
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    rooms: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    """`part` is the range of bytes to read in each row, and the first row's number in the whole image."""
    (left, right, top), (x0, y0, x1, y1), (room, stretched, shares, blended, line) = part, rect, rooms
    even = odd = -1  # the rows that `stretched` holds
    for n in range(y1 - y0):
        above, below = down[0, n] - top, down[1, n] - top
        for y in (above, below):
            if y != even and y != odd:
                even, odd = (even, y) if y & 1 else (y, odd)
                _stretch(rows[y, left:right], starts, weights, room, stretched[y & 1])
        for x in range(_BLENDED):
            shares[x], shares[_BLENDED + x] = _ONE - down[2, n], down[2, n]
        for plane in range(len(channels)):
            upper, lower = stretched[above & 1, channels[plane]], stretched[below & 1, channels[plane]]
            for x in range(0, len(blended), _BLENDED):
                _blend_vector(upper, lower, shares, x, blended)
            _write_row(blended, levels[plane], line, out[plane, y0 + n, x0:x1], out.strides[1])
    _fence()


@kernel
def place(
    source: np.ndarray,
    corner: tuple[int, int],
    mirrored: tuple[bool, bool],
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` from the part of uint8 [H, W, 3] of the same size whose top left is `corner`.

    `mirrored` is for x and for y.
    """
    count, rows = rect[2] - rect[0], source.reshape(source.shape[0], 3 * source.shape[1])
    rooms = np.empty((4, count), np.uint8), np.empty(count, out.dtype)
    _place_rows(rows, corner, mirrored, rect, channels, levels, rooms, out)


@inner_kernel
def _place_rows(
    rows: np.ndarray,
    corner: tuple[int, int],
    mirrored: tuple[bool, bool],
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    rooms: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    (x0, y0, x1, y1), (planes, line) = rect, rooms
    red, green, blue, reverse, count = planes[0], planes[1], planes[2], planes[3], x1 - x0
    for n in range(y1 - y0):
        row = rows[
            corner[1] + (y1 - y0 - 1 - n if mirrored[1] else n), 3 * corner[0] : 3 * (corner[0] + count)
        ]
        for x in range(count):
            red[x], green[x], blue[x] = row[3 * x], row[3 * x + 1], row[3 * x + 2]
        for plane in range(len(channels)):
            values = planes[channels[plane]]
            if mirrored[0]:
                for x in range(count):
                    reverse[x] = values[np.uint64(count - 1 - x)]
            _write_row(
                reverse if mirrored[0] else values,
                levels[plane],
                line,
                out[plane, y0 + n, x0:x1],
                out.strides[1],
            )
    _fence()


@kernel
def place_planes(
    source: np.ndarray, rect: Rect, channels: tuple[int, ...], levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from uint8 [3, H, W] of its size."""
    _place_plane_rows(source, rect, channels, levels, np.empty(rect[2] - rect[0], out.dtype), out)


@inner_kernel
def _place_plane_rows(
    source: np.ndarray,
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    x0, y0, x1, y1 = rect
    for plane in range(len(channels)):
        for y in range(y0, y1):
            _write_row(
                source[channels[plane], y - y0], levels[plane], line, out[plane, y, x0:x1], out.strides[1]
            )
    _fence()


@kernel
def place_bands(
    source: np.ndarray, mirrored: tuple[bool, bool], rect: Rect, levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from [planes, H, W] of its size and any type, with values that are finite in `out`'s type.

    In plane `c`, `levels[c, 3]` takes the place of `levels[c, 2]`, of NaN and of absurdly large values.
    """
    count = rect[2] - rect[0]
    _place_band_rows(
        source, mirrored, rect, levels, np.empty((2, count), np.float32), np.empty(count, out.dtype), out
    )


@inner_kernel
def _place_band_rows(
    source: np.ndarray,
    mirrored: tuple[bool, bool],
    rect: Rect,
    levels: np.ndarray,
    rooms: np.ndarray,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    (x0, y0, x1, y1), forward, reverse, count = rect, rooms[0], rooms[1], len(line)
    top = _LARGEST_HALF if out.itemsize == 2 else _LARGEST if out.itemsize == 4 else np.float32(255)
    bottom = -top if out.itemsize > 1 else np.float32(0)
    for plane in range(len(source)):
        mean, gain, no_data, blank = levels[plane, 0], levels[plane, 1], levels[plane, 2], levels[plane, 3]
        for y in range(y0, y1):
            row = source[plane, y1 - 1 - y if mirrored[1] else y - y0]
            for x in range(count):
                value = np.float32(row[x])
                value = ((value if (abs(value) <= _LARGEST) & (value != no_data) else blank) - mean) * gain
                value = value if value < top else top
                forward[x] = value if value > bottom else bottom
            if mirrored[0]:
                for x in range(count):
                    reverse[x] = forward[np.uint64(count - 1 - x)]
            values, target = reverse if mirrored[0] else forward, out[plane, y, x0:x1]
            if out.itemsize == 2:
                for x in range(count):
                    line[x] = _half(values[x])
                _stream(line, target, out.strides[1])
            else:
                for x in range(count):
                    target[x] = np.rint(values[x]) if out.itemsize == 1 else values[x]
    _fence()


@kernel
def surround(inner: Rect, outer: Rect, values: np.ndarray, out: np.ndarray) -> None:
    """Set what is in `outer` and not in `inner` to `values[c]`, in each plane `c`."""
    for plane in range(len(out)):
        _surround_plane(inner, outer, np.full(outer[2] - outer[0], values[plane], out.dtype), out[plane])


@inner_kernel
def _surround_plane(inner: Rect, outer: Rect, line: np.ndarray, out: np.ndarray) -> None:
    for y in range(outer[1], outer[3]):
        if inner[1] <= y < inner[3]:
            _stream(line, out[y, outer[0] : inner[0]], out.strides[0])
            _stream(line, out[y, inner[2] : outer[2]], out.strides[0])
        else:
            _stream(line, out[y, outer[0] : outer[2]], out.strides[0])
    _fence()


@kernel
def surround_with_color(
    inner: Rect,
    outer: Rect,
    color: np.ndarray,
    channels: tuple[int, ...],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    values = np.empty(len(channels), out.dtype)
    for plane in range(len(channels)):
        normalise(np.full(1, color[channels[plane]], np.uint8), levels[plane], values[plane : plane + 1])
    surround(inner, outer, values, out)


@kernel
def gather_labels(
    source: np.ndarray, columns: np.ndarray, rows: np.ndarray, rect: Rect, out: np.ndarray
) -> None:
    """Fill `rect` of [H, W] from these rows and columns of a label map."""
    straight = np.all(columns[1:] == columns[:-1] + np.uint32(1))
    _gather_rows(source, columns, rows, straight, rect, np.empty(len(columns), out.dtype), out)


@inner_kernel
def _gather_rows(
    source: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    straight: bool,
    rect: Rect,
    line: np.ndarray,
    out: np.ndarray,
) -> None:
    (x0, y0, x1, _), first = rect, np.int64(columns[0])
    for n in range(len(rows)):
        if not n or rows[n] != rows[n - 1]:
            row = source[rows[n]]
            if straight:
                part = row[first : first + len(line)]
                for x in range(len(line)):
                    line[x] = part[x]
            else:
                for x in range(len(line)):
                    line[x] = row[columns[x]]
        _stream(line, out[y0 + n, x0:x1], out.strides[0])
    _fence()


@intrinsic
def _stretch_vector(
    _: Any, row: Any, starts: Any, weights: Any, at: Any, red: Any, green: Any, blue: Any
) -> Any:
    """Mix the pixel at `row[starts[n]]` and the next by `weights[2n]` and `weights[2n + 1]`, over 16.

    `row` is RGB bytes, of which eight are read at each start. `weights` is int16, and the planes uint16.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, starts, weights, _, *planes = _arrays(context, builder, signature, arguments)
        at, pairs = arguments[3], _vector(64, _STRETCHED)(ir.Undefined)
        for lane in range(_STRETCHED):
            start = builder.bitcast(starts.load(builder.add(at, at.type(lane)), 1), ir.IntType(32))
            pair = builder.bitcast(row.load(builder.zext(start, at.type), 8), ir.IntType(64))
            pairs = builder.insert_element(pairs, pair, ir.IntType(32)(lane))
        pairs = builder.bitcast(pairs, _vector(8, 8 * _STRETCHED))
        wide = _vector(32, 2 * _STRETCHED)
        factors = builder.sext(weights.load(builder.add(at, at), wide.count), wide)
        for channel, plane in enumerate(planes):
            lanes = [8 * lane + channel + side for lane in range(_STRETCHED) for side in (0, 3)]
            parts = builder.mul(builder.zext(_pick(builder, pairs, lanes), wide), factors)
            total = builder.add(*(_pick(builder, parts, range(side, wide.count, 2)) for side in (0, 1)))
            plane.store(at, _shifted(builder, total, 4, 16))

    return types.void(row, starts, weights, types.intp, red, green, blue), generate


@intrinsic
def _blend_vector(_: Any, upper: Any, lower: Any, weights: Any, at: Any, out: Any) -> Any:
    """Mix two rows from `_stretch_vector` into bytes. `weights` is uint16: a vector of each row's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *rows, weights, _, out = _arrays(context, builder, signature, arguments)
        at, wide, total = arguments[3], _vector(32, _BLENDED), _vector(16, _BLENDED)(2)
        for side, row in enumerate(rows):
            factors = row.load(at, _BLENDED), weights.load(at.type(side * _BLENDED), _BLENDED)
            product = builder.mul(*(builder.zext(factor, wide) for factor in factors))
            total = builder.add(total, _shifted(builder, product, 16, 16))
        out.store(at, _shifted(builder, total, 2, 8))

    return types.void(upper, lower, weights, types.intp, out), generate


@intrinsic
def _stream(_: Any, row: Any, out: Any, stride: Any) -> Any:
    """Fill `out` from the start of `row`, past the processor's caches. A kernel must end with `_fence`.

    An ordinary store first reads its line from memory, and pushes out what the next sample needs. A line
    that a row only partly covers still needs that read, so it is begun a few rows of `stride` bytes early.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, out, _ = _arrays(context, builder, signature, arguments)
        (source, _), (target, size) = row.bytes(out.length), out.bytes(out.length)
        line, number = _vector(64, _LINE // 8), size.type
        to_line = builder.and_(builder.neg(builder.ptrtoint(target, number)), number(_LINE - 1))
        start = builder.select(builder.icmp_unsigned("<", to_line, size), to_line, size)
        end = builder.add(start, builder.and_(builder.sub(size, start), number(-_LINE)))
        later = builder.gep(target, [builder.mul(arguments[2], number(_ROWS_AHEAD))])
        for edge in (later, builder.gep(later, [size])):
            _prefetch_if_within_line(builder, edge, number)
        cgutils.raw_memcpy(builder, target, source, start, 1)
        with cgutils.for_range_slice(builder, start, end, number(_LINE)) as (at, _):
            old, new = (
                builder.bitcast(builder.gep(address, [at]), line.as_pointer()) for address in (source, target)
            )
            store = builder.store(builder.load(old, align=1), new, align=_LINE)
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        rest = (builder.gep(address, [end]) for address in (target, source))
        cgutils.raw_memcpy(builder, *rest, builder.sub(size, end), 1)

    return (types.void(row, out, types.intp), generate) if row.dtype == out.dtype else None


@intrinsic
def _fence(_: Any) -> Any:
    """Make what `_stream` wrote visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


class _VectorArray:
    """A flat, contiguous array, read and written in vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if (kind.ndim, kind.layout) != (1, "C"):
            raise TypeError(f"expected a flat, contiguous array, not {kind}")
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self._element = context.get_data_type(kind.dtype)

    @property
    def length(self) -> Any:
        return self._array.nitems

    def bytes(self, count: Any) -> tuple[Any, Any]:
        """The address and the size in bytes of the first `count` elements."""
        builder = self._builder
        if self._context.enable_boundscheck:
            cgutils.do_boundscheck(self._context, builder, count, builder.add(self.length, count.type(1)))
        return builder.bitcast(self._array.data, cgutils.voidptr_t), builder.mul(count, self._array.itemsize)

    def load(self, at: Any, count: int) -> Any:
        return self._builder.load(self._pointer(at, count), align=1)

    def store(self, at: Any, vector: Any) -> None:
        self._builder.store(vector, self._pointer(at, vector.type.count), align=1)

    def _pointer(self, at: Any, count: int) -> Any:
        builder = self._builder
        if self._context.enable_boundscheck:
            for index in (at, builder.add(at, at.type(count - 1))):
                cgutils.do_boundscheck(self._context, builder, index, self._array.nitems)
        vector = ir.VectorType(self._element, count)
        return builder.bitcast(builder.gep(self._array.data, [at]), vector.as_pointer())


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        _VectorArray(context, builder, kind, value) if isinstance(kind, types.Array) else None
        for kind, value in zip(signature.args, arguments)
    ]


def _prefetch_if_within_line(builder: Any, address: Any, number: Any) -> None:
    """A prefetch never faults, wherever it points."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    with builder.if_then(
        cgutils.is_true(builder, builder.and_(builder.ptrtoint(address, number), number(_LINE - 1)))
    ):
        builder.call(prefetch, [address, word(1), word(3), word(1)])  # to write, to keep, and data


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _pick(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _vector(32, len(lanes))(list(lanes)))


def _shifted(builder: Any, vector: Any, places: int, bits: int) -> Any:
    """Shifted right, and cut to this many bits."""
    return builder.trunc(builder.lshr(vector, vector.type(places)), _vector(bits, vector.type.count))
