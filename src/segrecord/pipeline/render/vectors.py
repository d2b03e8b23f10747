"""The innermost steps of the pixel kernels, as LLVM vector code, which LLVM lowers for any processor.

Written as loops over numbers, they take twice as long. They work on whole vectors from index `at` of flat
arrays, which must have room for that. NUMBA_BOUNDSCHECK=1 checks these accesses too.

Numba's cache does not notice a change to this file: touch the files that use it in the same commit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STRETCHED, BLENDED = 16, 32  # pixels in one call
_LINE = 64  # bytes in a line of the cache
_ROWS_AHEAD = 4


@intrinsic
def stretch(_: Any, row: Any, starts: Any, weights: Any, at: Any, red: Any, green: Any, blue: Any) -> Any:
    """Mix the pixel at `row[starts[n]]` and the next by `weights[2n]` and `weights[2n + 1]`, over 16.

    `row` is RGB bytes, of which eight are read at each start. `weights` is int16, and the planes uint16.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, starts, weights, _, *planes = _arrays(context, builder, signature, arguments)
        at, pairs = arguments[3], _vector(64, STRETCHED)(ir.Undefined)
        for lane in range(STRETCHED):
            start = builder.bitcast(starts.load(builder.add(at, at.type(lane)), 1), ir.IntType(32))
            pair = builder.bitcast(row.load(builder.zext(start, at.type), 8), ir.IntType(64))
            pairs = builder.insert_element(pairs, pair, ir.IntType(32)(lane))
        pairs = builder.bitcast(pairs, _vector(8, 8 * STRETCHED))
        wide = _vector(32, 2 * STRETCHED)
        factors = builder.sext(weights.load(builder.add(at, at), wide.count), wide)
        for channel, plane in enumerate(planes):
            lanes = [8 * lane + channel + side for lane in range(STRETCHED) for side in (0, 3)]
            parts = builder.mul(builder.zext(_pick(builder, pairs, lanes), wide), factors)
            total = builder.add(*(_pick(builder, parts, range(side, wide.count, 2)) for side in (0, 1)))
            plane.store(at, _shifted(builder, total, 4, 16))

    return types.void(row, starts, weights, types.intp, red, green, blue), generate


@intrinsic
def blend(_: Any, upper: Any, lower: Any, weights: Any, at: Any, out: Any) -> Any:
    """Mix two rows from `stretch` into bytes. `weights` is uint16: a vector of each row's."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *rows, weights, _, out = _arrays(context, builder, signature, arguments)
        at, wide, total = arguments[3], _vector(32, BLENDED), _vector(16, BLENDED)(2)
        for side, row in enumerate(rows):
            factors = row.load(at, BLENDED), weights.load(at.type(side * BLENDED), BLENDED)
            product = builder.mul(*(builder.zext(each, wide) for each in factors))
            total = builder.add(total, _shifted(builder, product, 16, 16))
        out.store(at, _shifted(builder, total, 2, 8))

    return types.void(upper, lower, weights, types.intp, out), generate


@intrinsic
def stream(_: Any, row: Any, out: Any, stride: Any) -> Any:
    """Fill `out` from the start of `row`, past the processor's caches. A kernel must `fence` before it ends.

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
                builder.bitcast(builder.gep(each, [at]), line.as_pointer()) for each in (source, target)
            )
            store = builder.store(builder.load(old, align=1), new, align=_LINE)
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        rest = (builder.gep(each, [end]) for each in (target, source))
        cgutils.raw_memcpy(builder, *rest, builder.sub(size, end), 1)

    return (types.void(row, out, types.intp), generate) if row.dtype == out.dtype else None


@intrinsic
def fence(_: Any) -> Any:
    """Make what `stream` wrote visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


class _Array:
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
        _Array(context, builder, kind, value) if isinstance(kind, types.Array) else None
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
