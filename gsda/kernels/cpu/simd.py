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

WIDTH = 16 if binding.get_host_cpu_features().get("avx512f") else 8

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)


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


@intrinsic
def splat(_: Any, number: Any) -> Typed:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTS(None))

    return _VECTOR(types.float32), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a * b + c"""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{WIDTH}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


@intrinsic
def challenge(_: Any, champion: Any, value: Any, index: Any) -> Typed:
    """The pair (best, winner), with (value, index) in each lane where value is greater."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        held = cgutils.unpack_tuple(builder, args[0])
        wins = builder.fcmp_ordered(">", args[1], held[0])
        chosen = [builder.select(wins, new, old) for new, old in zip(args[1:], held, strict=True)]
        return context.make_tuple(builder, champion, chosen)

    return champion(champion, _VECTOR, _VECTOR), generate
