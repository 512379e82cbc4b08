"""A float32 vector type for numba that stays in registers, which its own vectoriser does not manage here."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16
"""Four such vectors fill half of the CPU's vector registers."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("contract", "reassoc")


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"Vector{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_VECTOR = _VectorType()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=_FLAGS)


def _load(_: Any, array: Any, offset: Any) -> Any:
    return _VECTOR(array, types.intp), lambda c, b, s, a: b.load(_address(c, b, s, a), align=4)


def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _VECTOR), generate


def _splat(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_FLOATS(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _VECTOR(types.float32), generate


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _VECTOR(a, b, c), lambda _, builder, __, values: _call(builder, "fmuladd", _FLOATS, *values)


def _add_magnitude(_: Any, total: Any, vector: Any) -> Any:
    return _VECTOR(total, vector), lambda _, b, __, values: b.fadd(values[0], _call(b, "fabs", _FLOATS, values[1]))


def _difference_sum(_: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), builder.fsub(*arguments))

    return types.float32(a, b), generate


load: Callable[..., Any] = intrinsic(_load)
"""`LANES` values of a contiguous array, from a flat offset on. Bounds are not checked."""
store: Callable[..., Any] = intrinsic(_store)
splat: Callable[..., Any] = intrinsic(_splat)
multiply_add: Callable[..., Any] = intrinsic(_multiply_add)
add_magnitude: Callable[..., Any] = intrinsic(_add_magnitude)
difference_sum: Callable[..., Any] = intrinsic(_difference_sum)
