"""A float32 vector type for numba that stays in registers, which its own vectoriser does not manage here."""

from collections.abc import Callable
from math import factorial, log
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

Array = NDArray[np.float32]

LANES = 64 if "+avx512f" in (numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()) else 16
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


def _elementwise(name: str) -> Any:
    def typed(_: Any, a: Any, b: Any) -> Any:
        return _VECTOR(a, b), lambda _, builder, __, values: _BINARY[name](builder, *values)

    return intrinsic(typed)


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _VECTOR(a, b, c), lambda _, builder, __, values: _call(builder, "fmuladd", _FLOATS, *values)


def _total(_: Any, vector: Any) -> Any:
    single = ir.FloatType()
    return types.float32(vector), lambda _, b, __, values: _call(b, "vector.reduce.fadd", single, single(0), *values)


def _largest(_: Any, vector: Any) -> Any:
    return types.float32(vector), lambda _, b, __, values: _call(b, "vector.reduce.fmax", ir.FloatType(), *values)


def _exp(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), LANES)
        (x,) = arguments

        def constant(value: float) -> Any:
            return _FLOATS([value] * LANES)

        # exp(x) = 2^k exp(x − k ln 2), with ln 2 in two parts so that the difference is exact.
        k = _call(builder, "rint", _FLOATS, builder.fmul(x, constant(1 / log(2))))
        rest = x
        for part in (0.693359375, log(2) - 0.693359375):
            rest = builder.fsub(rest, builder.fmul(k, constant(part)))
        series = constant(1 / factorial(7))
        for order in range(6, -1, -1):
            series = _call(builder, "fmuladd", _FLOATS, series, rest, constant(1 / factorial(order)))
        exponent = builder.shl(builder.add(builder.fptosi(k, whole), whole([127] * LANES)), whole([23] * LANES))
        value = builder.fmul(series, builder.bitcast(exponent, _FLOATS))
        return builder.select(builder.fcmp_ordered("<", x, constant(-60)), constant(0), value)

    return _VECTOR(vector), generate


_BINARY: dict[str, Callable[..., Any]] = {
    "add": lambda builder, a, b: builder.fadd(a, b),
    "subtract": lambda builder, a, b: builder.fsub(a, b),
    "multiply": lambda builder, a, b: builder.fmul(a, b),
    "maximum": lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    "add_magnitude": lambda builder, a, b: builder.fadd(a, _call(builder, "fabs", _FLOATS, b)),
}
add, subtract, multiply, maximum, add_magnitude = map(_elementwise, _BINARY)
load = intrinsic(_load)
"""`LANES` values of a contiguous array, from a flat offset on. Bounds are not checked."""
store, splat, multiply_add, total, largest = map(intrinsic, (_store, _splat, _multiply_add, _total, _largest))
exp = intrinsic(_exp)
"""For arguments up to 0. Below −60 it gives 0, which keeps slow subnormal numbers out of later products."""


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def accumulate(
    sums: Any, factors: Array, at: int, across: int, down: int, vectors: Array, start: int, step: int, count: int
) -> Any:
    """Four rows of a matrix product: add to sum r each vector k times `factors[at + k·across + r·down]`."""
    s0, s1, s2, s3 = sums
    for k in range(count):
        vector, first = load(vectors, start + k * step), at + k * across
        # Unsigned indices spare numba its test for negative ones.
        s0 = multiply_add(splat(factors[np.uint64(first)]), vector, s0)
        s1 = multiply_add(splat(factors[np.uint64(first + down)]), vector, s1)
        s2 = multiply_add(splat(factors[np.uint64(first + 2 * down)]), vector, s2)
        s3 = multiply_add(splat(factors[np.uint64(first + 3 * down)]), vector, s3)
    return s0, s1, s2, s3


def use_torch_threads() -> int:
    """Give numba as many threads as torch has, and return their number."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba's start resets the OpenMP pool that both share
        torch.set_num_threads(threads)
    return int(numba.get_num_threads())
