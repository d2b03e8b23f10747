"""The compiled loops that write upright images and label maps into a batch, and their vector code.

`out` is [planes, H, W] of uint8, float32, or uint16 that holds the bits of float16, which Numba lacks.
Its plane `c` takes channel `channels[c]`, less `levels[c, 0]` and times `levels[c, 1]`.

The innermost steps, at the end of the file, are LLVM vector code, which LLVM lowers for any processor.
Written as loops over numbers, they take twice as long. They take contiguous arrays as flat, and work on whole
vectors from an index on, so the arrays must have room for that. NUMBA_BOUNDSCHECK=1 checks those too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from segrecord.core.kernels import helper, inner_kernel, kernel
from segrecord.pipeline.plan import Rect

_ONE = 2048  # OpenCV's fixed-point weights, so that the result is `cv2.resize`'s, bit for bit
_STRETCHED, _BLENDED = 16, 32  # pixels in one call of `_stretch_vector` and of `_blend_vector`
_LINE = 64  # bytes in a line of the cache
_ROWS_AHEAD = 4
_LARGEST, _LARGEST_HALF = np.float32(1e30), np.float32(65504)  # The first is `core.bands.LARGEST_VALUE`.


@kernel
def linear_taps(maps: tuple[tuple[float, float, float], ...], rect: Rect) -> np.ndarray:
    """For each column of `rect` and then for each row: two source pixels, and the weight of the second.

    Along x and along y, canvas = source × map[0] + map[1], and the source's last pixel is number map[2].
    """
    taps, n = np.empty((3, rect[2] - rect[0] + rect[3] - rect[1]), np.int64), 0
    for axis in range(2):
        scale, offset, last = maps[axis]
        for pixel in range(rect[axis], rect[axis + 2]):
            position = np.float32((pixel + 0.5 - offset) / scale - 0.5)
            before = math.floor(position)
            for side in range(2):
                taps[side, n] = 0 if before + side < 0 else last if before + side > last else before + side
            taps[2, n], n = np.rint((position - np.float32(before)) * np.float32(_ONE)), n + 1
    return taps


@kernel
def resample(
    source: np.ndarray,
    corner: tuple[int, int],
    taps: np.ndarray,
    rect: Rect,
    channels: tuple[int, ...],
    levels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `rect` by these taps from uint8 [H, W, 3], the part of an image whose top left is `corner`."""
    (x0, y0, x1, _), (left, top), (_, height, width) = rect, corner, out.shape
    # The taps rise or fall, so their ends have the columns that are read.
    first = taps[0, 0] if taps[0, 0] < taps[0, x1 - x0 - 1] else taps[0, x1 - x0 - 1]
    last = taps[1, 0] if taps[1, 0] > taps[1, x1 - x0 - 1] else taps[1, x1 - x0 - 1]
    count, length = -(-(x1 - x0) // _BLENDED) * _BLENDED, 3 * (last + 1 - first)
    starts, weights = np.empty(count, np.uint32), np.empty(2 * count, np.uint16)
    row, blended = np.empty(length + 8, np.uint8), np.empty(count, np.uint8)  # The row is read past its end.
    stretched = np.empty(6 * count, np.uint16)  # the three planes of an even and of an odd source row
    shares = np.empty(2 * _BLENDED, np.uint16)
    for x in range(count):
        tap = x if x < x1 - x0 else 0
        weight = taps[2, tap] if taps[0, tap] != taps[1, tap] else 0
        starts[x], weights[2 * x], weights[2 * x + 1] = 3 * (taps[0, tap] - first), _ONE - weight, weight
    even = odd = -1  # the rows that `stretched` holds
    for n in range(x1 - x0, taps.shape[1]):
        for side in range(2):
            y = taps[side, n] - top
            if y != even and y != odd:
                even, odd = (even, y) if y & 1 else (y, odd)
                _copy(source, 3 * (y * source.shape[1] + first - left), length, row)
                for x in range(0, count, _STRETCHED):
                    _stretch_vector(row, starts, weights, x, stretched, 3 * (y & 1) * count + x, count)
        for x in range(_BLENDED):
            shares[x], shares[_BLENDED + x] = _ONE - taps[2, n], taps[2, n]
        for plane in range(len(channels)):
            upper = (3 * (taps[0, n] - top & 1) + channels[plane]) * count
            lower = (3 * (taps[1, n] - top & 1) + channels[plane]) * count
            for x in range(0, count, _BLENDED):
                _blend_vector(stretched, upper + x, lower + x, shares, blended, x)
            at = (plane * height + y0 + n - (x1 - x0)) * width + x0
            _normalise(blended, 0, levels[plane, 0], levels[plane, 1], out, at, x1 - x0)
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
    (x0, y0, x1, y1), (_, height, width) = rect, out.shape
    count = x1 - x0
    row, planes = np.empty(3 * count + 3 * _BLENDED, np.uint8), np.empty(3 * (count + _BLENDED), np.uint8)
    for y in range(y0, y1):
        source_y = corner[1] + (y1 - 1 - y if mirrored[1] else y - y0)
        _copy(source, 3 * (source_y * source.shape[1] + corner[0]), 3 * count, row)
        for x in range(0, count, _BLENDED):
            _split_vector(row, 3 * x, mirrored[0], planes, count - x if mirrored[0] else x, count + _BLENDED)
        for plane in range(len(channels)):
            first = channels[plane] * (count + _BLENDED) + mirrored[0] * _BLENDED
            at = (plane * height + y) * width + x0
            _normalise(planes, first, levels[plane, 0], levels[plane, 1], out, at, count)
    _fence()


@inner_kernel
def place_planes(
    source: np.ndarray, rect: Rect, channels: tuple[int, ...], levels: np.ndarray, out: np.ndarray
) -> None:
    """Fill `rect` from uint8 [3, H, W] of its size."""
    (x0, y0, x1, y1), (_, height, width) = rect, out.shape
    for plane in range(len(channels)):
        for y in range(y0, y1):
            first, at = (channels[plane] * (y1 - y0) + y - y0) * (x1 - x0), (plane * height + y) * width + x0
            _normalise(source, first, levels[plane, 0], levels[plane, 1], out, at, x1 - x0)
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


@helper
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
                _stream(line, out, (plane * out.shape[1] + y) * out.shape[2] + x0, count)
            else:
                for x in range(count):
                    target[x] = np.rint(values[x]) if out.itemsize == 1 else values[x]
    _fence()


@kernel
def surround(inner: Rect, outer: Rect, values: np.ndarray, out: np.ndarray) -> None:
    """Set what is in `outer` and not in `inner` to `values[c]`, in each plane `c`."""
    (x0, y0, x1, y1), (planes, height, width) = outer, out.shape
    line = np.empty(x1 - x0, out.dtype)
    for plane in range(planes):
        for x in range(x1 - x0):
            line[x] = values[plane]
        for y in range(y0, y1):
            left, right = (inner[0], inner[2]) if inner[1] <= y < inner[3] else (x1, x1)
            for side in range(2):
                start, end = (right, x1) if side else (x0, left)
                _stream(line, out, (plane * height + y) * width + start, end - start)
    _fence()


@kernel
def gather_labels(
    source: np.ndarray, columns: np.ndarray, rows: np.ndarray, rect: Rect, out: np.ndarray
) -> None:
    """Fill `rect` of [H, W] from these rows and columns of a label map."""
    straight = np.all(columns[1:] == columns[:-1] + np.uint32(1))
    _gather_rows(source, columns, rows, straight, rect, np.empty(len(columns), out.dtype), out)


@helper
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
        _stream(line, out, (y0 + n) * out.shape[1] + x0, x1 - x0)
    _fence()


@intrinsic
def _stretch_vector(
    _: Any, row: Any, starts: Any, weights: Any, at: Any, out: Any, place: Any, stride: Any
) -> Any:
    """From `n = at` on, mix the pixel at `row[starts[n]]` and the next by `weights[2n : 2n + 2]`, over 16.

    `row` is RGB bytes, of which eight are read at each start. `out` is uint16, and takes the red at `place`,
    and the green and the blue each a `stride` further.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, starts, weights, at, out, place, stride = _arrays(context, builder, signature, arguments)
        pairs = _vector(64, _STRETCHED)(ir.Undefined)
        for lane in range(_STRETCHED):
            start = builder.bitcast(starts.load(builder.add(at, at.type(lane)), 1), ir.IntType(32))
            pair = builder.bitcast(row.load(builder.zext(start, at.type), 8), ir.IntType(64))
            pairs = builder.insert_element(pairs, pair, ir.IntType(32)(lane))
        pairs = builder.bitcast(pairs, _vector(8, 8 * _STRETCHED))
        wide = _vector(32, 2 * _STRETCHED)
        factors = builder.sext(weights.load(builder.add(at, at), wide.count), wide)
        for channel in range(3):
            lanes = [8 * lane + channel + side for lane in range(_STRETCHED) for side in (0, 3)]
            parts = builder.mul(builder.zext(_pick(builder, pairs, lanes), wide), factors)
            total = builder.add(*(_pick(builder, parts, range(side, wide.count, 2)) for side in (0, 1)))
            out.store(
                builder.add(place, builder.mul(stride, at.type(channel))), _shifted(builder, total, 4, 16)
            )

    return types.void(row, starts, weights, types.intp, out, types.intp, types.intp), generate


@intrinsic
def _blend_vector(_: Any, rows: Any, upper: Any, lower: Any, shares: Any, out: Any, at: Any) -> Any:
    """Mix two places of `_stretch_vector`'s into bytes. `shares` is uint16: a vector of each one's weight."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, upper, lower, shares, out, at = _arrays(context, builder, signature, arguments)
        wide, total = _vector(32, _BLENDED), _vector(16, _BLENDED)(2)
        for side, place in enumerate((upper, lower)):
            factors = rows.load(place, _BLENDED), shares.load(at.type(side * _BLENDED), _BLENDED)
            product = builder.mul(*(builder.zext(factor, wide) for factor in factors))
            total = builder.add(total, _shifted(builder, product, 16, 16))
        out.store(at, _shifted(builder, total, 2, 8))

    return types.void(rows, types.intp, types.intp, shares, out, types.intp), generate


@intrinsic
def _split_vector(_: Any, row: Any, at: Any, reverse: Any, out: Any, place: Any, stride: Any) -> Any:
    """Of RGB bytes, put the red at `place`, and the green and the blue each a `stride` further."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, at, reverse, out, place, stride = _arrays(context, builder, signature, arguments)
        pixels = row.load(at, 3 * _BLENDED)
        for channel in range(3):
            values = _pick(builder, pixels, range(channel, 3 * _BLENDED, 3))
            values = builder.select(reverse, _pick(builder, values, range(_BLENDED)[::-1]), values)
            out.store(builder.add(place, builder.mul(stride, at.type(channel))), values)

    return types.void(row, types.intp, types.boolean, out, types.intp, types.intp), generate


@intrinsic
def _half(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _half_bits(context, builder, arguments[0])

    return types.uint16(types.float32), generate


def _half_bits(context: Any, builder: Any, value: Any) -> Any:
    """The bits of the nearest float16, for a float32 within its range or for a vector of them."""

    def like(kind: Any) -> Any:
        return ir.VectorType(kind, value.type.count) if isinstance(value.type, ir.VectorType) else kind

    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("aarch64") or "+f16c" in features.split(","):
        return builder.bitcast(builder.fptrunc(value, like(ir.HalfType())), like(ir.IntType(16)))
    word = like(ir.IntType(32))
    signed = builder.bitcast(value, word)
    bits = builder.and_(signed, word(2**31 - 1))
    sign = builder.and_(builder.lshr(signed, word(16)), word(2**15))
    # Move the exponent's bias from 127 to 15, and drop 13 bits, rounding ties to even.
    odd = builder.and_(builder.lshr(bits, word(13)), word(1))
    normal = builder.lshr(builder.add(builder.add(bits, odd), word(0xFFF - (112 << 23))), word(13))
    # Below 2⁻¹⁴, adding ½ leaves the answer in the low bits.
    tiny = builder.bitcast(builder.fadd(builder.bitcast(bits, value.type), value.type(0.5)), word)
    size = builder.select(builder.icmp_unsigned("<", bits, word(113 << 23)), tiny, normal)
    return builder.trunc(builder.or_(sign, size), like(ir.IntType(16)))


@intrinsic
def _copy(_: Any, source: Any, at: Any, count: Any, out: Any) -> Any:
    """Fill the start of `out` with so many bytes of an image from `at` on, and prefetch two rows down."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, at, count, out = _arrays(context, builder, signature, arguments)
        (start, size), number = source.bytes(at, count), at.type
        cgutils.raw_memcpy(builder, out.bytes(number(0), count)[0], start, size, 1)
        later = builder.gep(start, [builder.mul(source.stride(0), number(2))])
        with cgutils.for_range_slice(builder, number(0), size, number(_LINE)) as (done, _):
            _prefetch(builder, builder.gep(later, [done]), to_write=False)

    return types.void(source, types.intp, types.intp, out), generate


@intrinsic
def _normalise(_: Any, row: Any, first: Any, mean: Any, gain: Any, out: Any, at: Any, count: Any) -> Any:
    """As `_stream`, from the bytes of `row` from `first` on, which become output values on their way."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, first, mean, gain, out, at, count = _arrays(context, builder, signature, arguments)

        def convert(values: Any) -> Any:
            values = builder.uitofp(values, ir.VectorType(ir.FloatType(), values.type.count))
            values = builder.fsub(values, _spread(builder, mean, values.type.count))
            values = builder.fmul(values, _spread(builder, gain, values.type.count))
            return _half_bits(context, builder, values) if out.itemsize == 2 else values

        _write(builder, row, first, out, at, count, convert)

    index, level = types.intp, types.float32
    return types.void(row, index, level, level, out, index, index), generate


@intrinsic
def _stream(_: Any, row: Any, out: Any, at: Any, count: Any) -> Any:
    """Copy the start of `row` to `at` in `out`, past the caches. A kernel must end with `_fence`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, out, at, count = _arrays(context, builder, signature, arguments)
        _write(builder, row, at.type(0), out, at, count, lambda values: values)

    return (types.void(row, out, types.intp, types.intp), generate) if row.dtype == out.dtype else None


def _write(
    builder: Any, row: Any, first: Any, out: Any, at: Any, count: Any, convert: Callable[[Any], Any]
) -> None:
    """Fill `out` a line of the cache at a time. Bytes are only copied and stay there, as most are read again.

    An ordinary store first reads its line from memory, and pushes out what the next sample needs. A line
    that a row only partly covers still needs that read, so it is begun a few rows early.
    """
    (source, _), (target, size), number = row.bytes(first, count), out.bytes(at, count), at.type
    if out.itemsize == 1:
        cgutils.raw_memcpy(builder, target, source, size, 1)
        return
    lanes = _LINE // out.itemsize
    to_line = builder.and_(builder.neg(builder.ptrtoint(target, number)), number(_LINE - 1))
    start = builder.udiv(
        builder.select(builder.icmp_unsigned("<", to_line, size), to_line, size), number(out.itemsize)
    )
    end = builder.add(start, builder.and_(builder.sub(count, start), number(-lanes)))
    later = builder.gep(target, [builder.mul(out.stride(-2), number(_ROWS_AHEAD))])
    for edge in (later, builder.gep(later, [size])):
        within_line = builder.and_(builder.ptrtoint(edge, number), number(_LINE - 1))
        with builder.if_then(cgutils.is_true(builder, within_line)):
            _prefetch(builder, edge, to_write=True)
    with cgutils.for_range_slice(builder, start, end, number(lanes)) as (done, _):
        store = out.store(builder.add(at, done), convert(row.load(builder.add(first, done), lanes)), _LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
    old, new = (cgutils.alloca_once(builder, array.vector(lanes)) for array in (row, out))
    for done, left in ((number(0), start), (end, builder.sub(count, end))):  # the two lines at its ends
        with builder.if_then(cgutils.is_true(builder, left)):
            cgutils.raw_memcpy(builder, old, *row.bytes(builder.add(first, done), left), 1)
            builder.store(convert(builder.load(old)), new)
            cgutils.raw_memcpy(builder, out.bytes(builder.add(at, done), left)[0], new, left, out.itemsize)


@intrinsic
def _fence(_: Any) -> Any:
    """Make what `_stream` wrote visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


class _VectorArray:
    """A contiguous array, taken as flat, and read and written in vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if kind.layout != "C":
            raise TypeError(f"expected a contiguous array, not {kind}")
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self._element, self.itemsize = context.get_data_type(kind.dtype), kind.dtype.bitwidth // 8

    def stride(self, axis: int) -> Any:
        return cgutils.unpack_tuple(self._builder, self._array.strides)[axis]

    def bytes(self, at: Any, count: Any) -> tuple[Any, Any]:
        """The address and the size in bytes of so many elements."""
        builder = self._builder
        if self._context.enable_boundscheck:
            for index in (at, count, builder.add(at, count)):
                cgutils.do_boundscheck(
                    self._context, builder, index, builder.add(self._array.nitems, at.type(1))
                )
        address = builder.bitcast(builder.gep(self._array.data, [at]), cgutils.voidptr_t)
        return address, builder.mul(count, count.type(self.itemsize))

    def load(self, at: Any, count: int) -> Any:
        return self._builder.load(self._pointer(at, count), align=1)

    def store(self, at: Any, vector: Any, align: int = 1) -> Any:
        return self._builder.store(vector, self._pointer(at, vector.type.count), align=align)

    def vector(self, count: int) -> Any:
        return ir.VectorType(self._element, count)

    def _pointer(self, at: Any, count: int) -> Any:
        builder = self._builder
        if self._context.enable_boundscheck:
            for index in (at, builder.add(at, at.type(count - 1))):
                cgutils.do_boundscheck(self._context, builder, index, self._array.nitems)
        return builder.bitcast(builder.gep(self._array.data, [at]), self.vector(count).as_pointer())


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        _VectorArray(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments)
    ]


def _prefetch(builder: Any, address: Any, to_write: bool) -> None:
    """A prefetch never faults, wherever it points."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [address, word(int(to_write)), word(3), word(1)])  # to keep, and data


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _pick(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _vector(32, len(lanes))(list(lanes)))


def _spread(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, ir.IntType(32)(0))
    return _pick(builder, single, [0] * count)


def _shifted(builder: Any, vector: Any, places: int, bits: int) -> Any:
    """Shifted right, and cut to this many bits."""
    return builder.trunc(builder.lshr(vector, vector.type(places)), _vector(bits, vector.type.count))
