"""A float32 vector register for Numba, for loops that LLVM will not keep in registers itself.

`load` and `store` take a C-contiguous float32 or int32 array and a position in its flat order.
Indices travel as floats, which is exact below 2^24.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = binding.get_host_cpu_features()
WIDTH = 16 if _FEATURES.get("avx512bw") else 8
FAST_INTEGERS = bool(_FEATURES.get("avx2"))  # whether their tiles beat `float_tiles`
TILE = 4  # rows whose sums stay in registers

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, WIDTH)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * WIDTH)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_VECTOR = _Vector(f"float32x{WIDTH}")
Typed = tuple[Any, Callable[..., Any]]  # a signature, and the code that it generates


def _address(context: Any, builder: Any, array: Any, args: Any) -> tuple[Any, Any]:
    kind = _INTS if array.dtype == types.int32 else _FLOATS
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer()), kind


@intrinsic
def load(_: Any, array: Any, position: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, _ = _address(context, builder, array, args)
        return _as_floats(builder, builder.load(address, align=4))

    return _VECTOR(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, kind = _address(context, builder, array, args)
        builder.store(builder.fptosi(args[2], _INTS) if kind is _INTS else args[2], address, 4)

    return types.void(array, types.int64, _VECTOR), generate


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Typed:
    """Start to bring the line at this position into the cache. Any position is harmless."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, args)[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, _INT(0), _INT(3), _INT(1)])  # to read, to keep, as data

    return types.void(array, types.int64), generate


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


@intrinsic
def splat(_: Any, number: Any) -> Typed:
    return _VECTOR(types.float32), lambda context, builder, _, args: _spread(builder, args[0])


def _fma(builder: Any, *args: Any) -> Any:
    kind, name = ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{WIDTH}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a * b + c"""
    return _VECTOR(a, b, c), lambda context, builder, _, args: _fma(builder, *args)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[1], args[0]), args[1], args[0])

    return _VECTOR(a, b), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Typed:
        return _VECTOR(a, b), lambda context, builder, _, args: getattr(builder, instruction)(*args)

    overload(operation)(lambda a, b: (lambda a, b: lanewise(a, b)) if a == b == _VECTOR else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _add_floats(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return _fma(builder, builder.bitcast(a, _FLOATS), builder.bitcast(b, _FLOATS), total)


def _add_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Each lane of `a` and `b` is two 16-bit integers. x86 does this in one or two instructions."""
    long = ir.VectorType(_INT, 2 * WIDTH)
    both = builder.mul(*(builder.sext(builder.bitcast(v, _SHORTS), long) for v in (a, b)))
    halves = (_INTS(list(range(first, 2 * WIDTH, 2))) for first in (0, 1))
    return builder.add(total, builder.add(*(builder.shuffle_vector(both, both, h) for h in halves)))


def _add_bytes(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """A lane is four unsigned bytes in `a`, four signed in `b`, and two 16-bit sums in `total`."""
    name = "llvm.x86.avx2.pmadd.ub.sw" if WIDTH == 8 else "llvm.x86.avx512.pmaddubs.w.512"
    octets = ir.VectorType(ir.IntType(8), 4 * WIDTH)
    kind = ir.FunctionType(_SHORTS, [octets] * 2)
    multiply = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.add(total, builder.call(multiply, [builder.bitcast(v, octets) for v in (a, b)]))


def _as_floats(builder: Any, total: Any) -> Any:
    if total.type == _SHORTS:
        total = _add_pairs(builder, total, _SHORTS([1] * 2 * WIDTH), _INTS(None))
    return builder.sitofp(total, _FLOATS) if total.type == _INTS else total


def _pair(builder: Any, array: Any, at: Any, kind: Any) -> list[Any]:
    """The addresses of the two vectors in the row `at` of `array`."""
    first = builder.gep(builder.bitcast(array.data, kind.as_pointer()), [builder.add(at, at)])
    return [first, builder.gep(first, [_INT(1)])]


def _tiles(kind: Any, add: Callable[..., Any]) -> Any:
    def tile(builder: Any, words: Any, row: Any, panel: Any, sums: Any) -> None:
        depth = builder.extract_value(words.shape, 1)
        rows = [builder.add(row, row.type(r)) for r in range(TILE)]
        totals = [[cgutils.alloca_once_value(builder, kind(None)) for _ in "lr"] for _ in rows]
        starts = [builder.gep(words.data, [builder.mul(row, depth)]) for row in rows]
        builder.assume(builder.icmp_signed(">", depth, depth.type(0)))
        with cgutils.for_range(builder, depth) as loop:
            weights = [builder.load(at, align=4) for at in _pair(builder, panel, loop.index, _INTS)]
            for start, held in zip(starts, totals, strict=True):
                word = _spread(builder, builder.load(builder.gep(start, [loop.index])))
                for weight, total in zip(weights, held, strict=True):
                    builder.store(add(builder, word, weight, builder.load(total)), total)
        for row, held in zip(rows, totals, strict=True):
            for address, total in zip(_pair(builder, sums, row, _FLOATS), held, strict=True):
                builder.store(_as_floats(builder, builder.load(total)), address, 4)

    @intrinsic
    def tiles(_: Any, words: Any, count: Any, panel: Any, sums: Any) -> Typed:
        """`sums = words @ panel`, which is two vectors wide, in tiles that cover `count` rows."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            words, panel, sums = (
                context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 3)
            )
            zero, step = cgutils.intp_t(0), cgutils.intp_t(TILE)
            with cgutils.for_range_slice(builder, zero, args[1], step) as (row, _):
                tile(builder, words, row, panel, sums)

        return types.void(words, types.int64, panel, sums), generate

    return tiles


float_tiles, pair_tiles = _tiles(_FLOATS, _add_floats), _tiles(_INTS, _add_pairs)
byte_tiles = _tiles(_SHORTS, _add_bytes)


@intrinsic
def challenge(_: Any, champion: Any, value: Any, index: Any) -> Typed:
    """The pair (best, winner), with (value, index) in each lane where value is greater."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        held = cgutils.unpack_tuple(builder, args[0])
        wins = builder.fcmp_ordered(">", args[1], held[0])
        chosen = [builder.select(wins, new, old) for new, old in zip(args[1:], held, strict=True)]
        return context.make_tuple(builder, champion, chosen)

    return champion(champion, _VECTOR, _VECTOR), generate


@intrinsic
def above(_: Any, a: Any, b: Any) -> Typed:
    """An integer with a bit for each lane, set where a > b."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Typed:
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)
