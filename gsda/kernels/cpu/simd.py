"""A float32 vector register for Numba, for loops that LLVM will not keep in registers itself.

`load` and `store` take a C-contiguous float32 or int32 array and a position in its flat order.
Indices travel as floats, which is exact below 2^24.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_FEATURES = binding.get_host_cpu_features()
WIDTH = 16 if _FEATURES.get("avx512f") else 8
FAST_PAIRS = bool(_FEATURES.get("avx2"))  # whether `pair_tile` beats `float_tile`
TILE = 4  # rows whose sums stay in registers

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, WIDTH)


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
        address, kind = _address(context, builder, array, args)
        value = builder.load(address, align=4)
        return builder.sitofp(value, _FLOATS) if kind is _INTS else value

    return _VECTOR(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, kind = _address(context, builder, array, args)
        builder.store(builder.fptosi(args[2], _INTS) if kind is _INTS else args[2], address, 4)

    return types.void(array, types.int64, _VECTOR), generate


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
def times(_: Any, a: Any, b: Any) -> Typed:
    return _VECTOR(a, b), lambda context, builder, _, args: builder.fmul(*args)


def _add_floats(builder: Any, a: Any, b: Any, total: Any) -> Any:
    return _fma(builder, builder.bitcast(a, _FLOATS), builder.bitcast(b, _FLOATS), total)


def _add_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Each lane of `a` and `b` is two 16-bit integers. x86 does this in one or two instructions."""
    short, long = (ir.VectorType(ir.IntType(bits), 2 * WIDTH) for bits in (16, 32))
    both = builder.mul(*(builder.sext(builder.bitcast(v, short), long) for v in (a, b)))
    halves = (_INTS(list(range(first, 2 * WIDTH, 2))) for first in (0, 1))
    return builder.add(total, builder.add(*(builder.shuffle_vector(both, both, h) for h in halves)))


def _tile(kind: Any, add: Callable[..., Any]) -> Any:
    @intrinsic
    def tile(_: Any, words: Any, row: Any, panels: Any, panel: Any, sums: Any) -> Typed:
        """`sums[row:][:TILE] = words[row:][:TILE] @ panels[panel]`, which is two vectors wide."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            left, right, out = (
                context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4)
            )
            depth, number = builder.extract_value(left.shape, 1), cgutils.intp_t
            rows = [builder.add(args[1], number(r)) for r in range(TILE)]

            def pair(array: Any, at: Any, kind: Any) -> list[Any]:
                vectors = builder.bitcast(array.data, kind.as_pointer())
                first = builder.gep(vectors, [builder.mul(at, number(2))])
                return [first, builder.gep(first, [number(1)])]

            totals = [[cgutils.alloca_once_value(builder, kind(None)) for _ in "lr"] for _ in rows]
            starts = [builder.gep(left.data, [builder.mul(row, depth)]) for row in rows]
            with cgutils.for_range(builder, depth) as loop:
                at = builder.add(builder.mul(args[3], depth), loop.index)
                weights = [builder.load(address, align=4) for address in pair(right, at, _INTS)]
                for start, held in zip(starts, totals, strict=True):
                    word = _spread(builder, builder.load(builder.gep(start, [loop.index])))
                    for weight, total in zip(weights, held, strict=True):
                        builder.store(add(builder, word, weight, builder.load(total)), total)
            for row, held in zip(rows, totals, strict=True):
                for address, total in zip(pair(out, row, _FLOATS), held, strict=True):
                    value = builder.load(total)
                    value = builder.sitofp(value, _FLOATS) if kind is _INTS else value
                    builder.store(value, address, 4)

        return types.void(words, types.int64, panels, types.int64, sums), generate

    return tile


float_tile, pair_tile = _tile(_FLOATS, _add_floats), _tile(_INTS, _add_pairs)


@intrinsic
def challenge(_: Any, champion: Any, value: Any, index: Any) -> Typed:
    """The pair (best, winner), with (value, index) in each lane where value is greater."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        held = cgutils.unpack_tuple(builder, args[0])
        wins = builder.fcmp_ordered(">", args[1], held[0])
        chosen = [builder.select(wins, new, old) for new, old in zip(args[1:], held, strict=True)]
        return context.make_tuple(builder, champion, chosen)

    return champion(champion, _VECTOR, _VECTOR), generate
