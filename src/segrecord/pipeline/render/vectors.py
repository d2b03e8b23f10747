"""The innermost steps of the pixel kernels, as LLVM vector code, which LLVM lowers for any processor.

Written as loops over numbers, they take twice as long. They work on whole vectors from index `at` of flat
arrays, which must have room for that. NUMBA_BOUNDSCHECK=1 checks these accesses too.

Numba's cache does not notice a change to this file: touch `pixel_kernels.py` in the same commit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STRETCHED, BLENDED = 16, 32  # pixels in one call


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


class _Array:
    """A flat, contiguous array, read and written in vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        if (kind.ndim, kind.layout) != (1, "C"):
            raise TypeError(f"expected a flat, contiguous array, not {kind}")
        self._context, self._builder = context, builder
        self._array = context.make_array(kind)(context, builder, value)
        self._element = context.get_data_type(kind.dtype)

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


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _pick(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, _vector(32, len(lanes))(list(lanes)))


def _shifted(builder: Any, vector: Any, places: int, bits: int) -> Any:
    """Shifted right, and cut to this many bits."""
    return builder.trunc(builder.lshr(vector, vector.type(places)), _vector(bits, vector.type.count))
