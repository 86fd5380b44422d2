"""Explicit SIMD vectors for numba, which LLVM lowers to the CPU's instruction set.

A *tile* is a few vectors of `LANES` floats that stay in registers. Memory is named by integer byte
addresses; where a function takes several, it takes a tuple, and a lone integer counts as a tuple of one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cfunc, extending, njit, types
from numba.core.cgutils import get_or_insert_function, unpack_tuple
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

# The features that numba compiles for are also in the key of its cache, so a cached routine has these lanes.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8
FLOAT = 4  # bytes
VECTOR = LANES * FLOAT
CACHE_LINE = 64  # bytes
CACHE_LINES_PER_QUAD = 4 * VECTOR // CACHE_LINE  # a quad is four vectors

_float, _i32, _i64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_vector = ir.VectorType(_float, LANES)
_zero = ir.Constant(_vector, None)

# A routine is compiled on its own and called through its address, so none is ever compiled twice.
routine = cfunc(types.void(types.CPointer(types.int64)), cache=True, error_model="numpy")
intrinsic: Any = extending.intrinsic
inlined: Any = njit(forceinline=True, error_model="numpy")


class Tile(types.Type):
    """The numba type of `count` vectors."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Tile({count})")


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(_vector, tile.count))


def _count_items(numba_type: Any) -> int:
    """The length of a tile or tuple type; 1 for any other type."""
    return getattr(numba_type, "count", 1)


def _lower(result: Any, numba_types: tuple[Any, ...], emit: Callable[..., Any]) -> tuple[Any, Any]:
    """An intrinsic whose `emit` gets each argument as a list of LLVM values, and returns such a list."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def flatten_values(numba_type: Any, value: Any) -> list[Any]:
            if isinstance(numba_type, Tile):
                return unpack_tuple(builder, value, numba_type.count)
            if isinstance(numba_type, types.Tuple | types.UniTuple):
                parts = zip(numba_type.types, unpack_tuple(builder, value), strict=True)
                return [item for part in parts for item in flatten_values(*part)]
            if isinstance(numba_type, types.Integer):
                return [context.cast(builder, value, numba_type, types.int64)]
            return [
                context.cast(builder, value, numba_type, types.float32)
                if numba_type == types.float64
                else value
            ]

        emitted = emit(builder, *map(flatten_values, signature.args, values))
        if result == types.void:
            return context.get_dummy_value()
        if not isinstance(result, Tile | types.BaseTuple):
            return emitted
        combined = ir.Constant(context.get_value_type(result), ir.Undefined)
        for index, item in enumerate(emitted):
            combined = builder.insert_value(combined, item, index)
        return combined

    return result(*numba_types), generate


def _make_integer_tuple_type(count: int) -> Any:
    return types.UniTuple(types.int64, count)


def _to_pointer(builder: Any, address: Any, numba_type: Any) -> Any:
    return builder.inttoptr(address, numba_type.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_i32, len(lanes)), lanes))


def _broadcast(builder: Any, value: Any) -> Any:
    return _shuffle(builder, builder.insert_element(_zero, value, _i32(0)), _zero, [0] * LANES)


@intrinsic(prefer_literal=True)
def unpack(_: Any, words: Any, count: Any) -> Any:
    """The first `count` of a routine's arguments."""
    size = count.literal_value
    return _lower(
        _make_integer_tuple_type(size),
        (words, count),
        lambda b, offset, _: [b.load(b.gep(offset[0], [_i64(i)])) for i in range(size)],
    )


@intrinsic(prefer_literal=True)
def make_range(_: Any, start: Any, step: Any, count: Any) -> Any:
    """start, start + step, ...: `count` of them."""
    size = count.literal_value
    return _lower(
        _make_integer_tuple_type(size),
        (start, step, count),
        lambda b, start, step, _: [b.add(start[0], b.mul(step[0], _i64(i))) for i in range(size)],
    )


@intrinsic(prefer_literal=True)
def clamp_indices(_: Any, start: Any, stop: Any, count: Any) -> Any:
    """`count` indices from `start`, clamped to `stop` - 1, so that a partial tile needs no special case."""

    def emit(builder: Any, start: Any, stop: Any, _: Any) -> Any:
        last = builder.sub(stop[0], _i64(1))
        indices = [builder.add(start[0], _i64(i)) for i in range(count.literal_value)]
        return [builder.select(builder.icmp_signed("<", i, last), i, last) for i in indices]

    return _lower(_make_integer_tuple_type(count.literal_value), (start, stop, count), emit)


@intrinsic
def scale_indices(_: Any, start: Any, step: Any, indices: Any) -> Any:
    """start + step * index, for each index."""
    return _lower(
        _make_integer_tuple_type(_count_items(indices)),
        (start, step, indices),
        lambda b, start, step, indices: [b.add(start[0], b.mul(step[0], i)) for i in indices],
    )


@intrinsic
def add_outer(_: Any, outer: Any, inner: Any) -> Any:
    """Every sum of an outer and an inner address, the inner changing fastest."""
    return _lower(
        _make_integer_tuple_type(_count_items(outer) * _count_items(inner)),
        (outer, inner),
        lambda b, outer, inner: [b.add(first, second) for first in outer for second in inner],
    )


@intrinsic
def read_offsets(_: Any, addresses: Any) -> Any:
    """The uint32 at each address."""
    return _lower(
        _make_integer_tuple_type(_count_items(addresses)),
        (addresses,),
        lambda b, addresses: [b.zext(b.load(_to_pointer(b, address, _i32)), _i64) for address in addresses],
    )


@intrinsic
def read(_: Any, address: Any) -> Any:
    """The float32 at an address."""
    return _lower(types.float32, (address,), lambda b, offset: b.load(_to_pointer(b, offset[0], _float)))


@intrinsic
def write(_: Any, address: Any, value: Any) -> Any:
    """Store a number as a float32."""
    return _lower(
        types.void,
        (address, value),
        lambda b, offset, value: b.store(value[0], _to_pointer(b, offset[0], _float)),
    )


@intrinsic
def load(_: Any, addresses: Any) -> Any:
    """The vector at each address."""
    return _lower(
        Tile(_count_items(addresses)),
        (addresses,),
        lambda b, addresses: [b.load(_to_pointer(b, address, _vector), align=FLOAT) for address in addresses],
    )


@intrinsic
def prefetch(_: Any, addresses: Any) -> Any:
    """Prefetch the cache line at each address, which need not be valid."""
    byte = ir.IntType(8)
    signature = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), _i32, _i32, _i32])

    def emit(builder: Any, addresses: Any) -> None:
        function = get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for address in addresses:
            builder.call(function, [_to_pointer(builder, address, byte), _i32(0), _i32(3), _i32(1)])

    return _lower(types.void, (addresses,), emit)


@intrinsic
def splat(_: Any, addresses: Any) -> Any:
    """The float at each address, in every lane."""
    return _lower(
        Tile(_count_items(addresses)),
        (addresses,),
        lambda b, addresses: [
            _broadcast(b, b.load(_to_pointer(b, address, _float))) for address in addresses
        ],
    )


@intrinsic
def fill_like(_: Any, like: Any, value: Any) -> Any:
    """A vector of one number for each item of `like`."""
    size = _count_items(like)
    return _lower(Tile(size), (like, value), lambda b, _, value: [_broadcast(b, value[0])] * size)


@intrinsic
def store(_: Any, addresses: Any, tile: Any) -> Any:
    """Write a vector to each address."""

    def emit(builder: Any, addresses: Any, vectors: Any) -> None:
        for address, vector in zip(addresses, vectors, strict=True):
            builder.store(vector, _to_pointer(builder, address, _vector), align=FLOAT)

    return _lower(types.void, (addresses, tile), emit)


@intrinsic
def store_lane_sums(_: Any, addresses: Any, tile: Any) -> Any:
    """Sum each vector's lanes, and write an equal run of the sums to each address. Takes 4 or 8 vectors."""

    def emit(builder: Any, addresses: Any, vectors: Any) -> None:
        def fold(first: Any, second: Any, lanes: list[int], stride: int) -> Any:
            halves = (
                _shuffle(builder, first, second, [lane + shift for lane in lanes]) for shift in (0, stride)
            )
            return builder.fadd(*halves)

        run_length = len(vectors) // len(addresses)
        if LANES == 16:
            vectors = [fold(vector, vector, list(range(8)), 8) for vector in vectors]
        for _ in range(2):  # leaves the sums of four vectors' lower halves, then of their upper halves
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [fold(first, second, [0, 2, 8, 10, 4, 6, 12, 14], 1) for first, second in pairs]
        totals = fold(vectors[0], vectors[-1], [0, 1, 2, 3, 8, 9, 10, 11], 4)
        for index, address in enumerate(addresses):
            part = _shuffle(
                builder, totals, totals, list(range(index * run_length, (index + 1) * run_length))
            )
            builder.store(part, _to_pointer(builder, address, part.type), align=FLOAT)

    return _lower(types.void, (addresses, tile), emit)


@intrinsic(prefer_literal=True)
def slice_tile(_: Any, tile: Any, start: Any, step: Any) -> Any:
    """tile[start::step]."""
    part = slice(start.literal_value, None, step.literal_value)
    size = len(range(tile.count)[part])
    return _lower(Tile(size), (tile, start, step), lambda b, vectors, *_: vectors[part])


def _multiply_add(builder: Any, *vectors: Any) -> Any:
    signature = ir.FunctionType(_vector, [_vector] * 3)
    return builder.call(
        get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32"), vectors
    )


@intrinsic
def fma(_: Any, outer: Any, inner: Any, addend: Any) -> Any:
    """outer * inner + addend. To fill `addend`, outer vectors are repeated and inner ones are cycled."""

    def emit(builder: Any, outer: Any, inner: Any, addend: Any) -> Any:
        return [
            _multiply_add(
                builder, outer[index * len(outer) // len(addend)], inner[index % len(inner)], vector
            )
            for index, vector in enumerate(addend)
        ]

    return _lower(addend, (outer, inner, addend), emit)


@intrinsic
def correlate_tiles(_: Any, coefficients: Any, values: Any, addend: Any) -> Any:
    """addend[j] + the sum over i of coefficients[i] * values[i + j], in each half of the tiles."""

    def emit(builder: Any, coefficients: Any, values: Any, addend: Any) -> Any:
        coefficient_count, output_count = len(coefficients) // 2, len(addend) // 2
        for index, value in enumerate(values):
            half, position = divmod(index, len(values) // 2)
            for one in range(max(0, position - output_count + 1), min(coefficient_count, position + 1)):
                other = half * output_count + position - one
                addend[other] = _multiply_add(
                    builder, coefficients[half * coefficient_count + one], value, addend[other]
                )
        return addend

    return _lower(addend, (coefficients, values, addend), emit)


def _make_lanewise_intrinsic(emit: Callable[..., Any]) -> Any:
    """An intrinsic that applies `emit` to the matching vectors of a tuple of tiles."""

    @intrinsic
    def apply(_: Any, tiles: Any) -> Any:
        size = tiles[0].count
        return _lower(
            tiles[0], (tiles,), lambda b, vectors: [emit(b, *vectors[i::size]) for i in range(size)]
        )

    return apply


def _as_exponent(builder: Any, vector: Any) -> Any:
    """Shift each float's low bits into its exponent field."""
    integers = ir.VectorType(_i32, LANES)
    moved = builder.shl(builder.bitcast(vector, integers), ir.Constant(integers, [23] * LANES))
    return builder.bitcast(moved, _vector)


as_exponent = _make_lanewise_intrinsic(_as_exponent)
_add = _make_lanewise_intrinsic(lambda b, x, y: b.fadd(x, y))
_subtract = _make_lanewise_intrinsic(lambda b, x, y: b.fsub(x, y))
_multiply = _make_lanewise_intrinsic(lambda b, x, y: b.fmul(x, y))
_divide = _make_lanewise_intrinsic(lambda b, x, y: b.fdiv(x, y))
minimum = _make_lanewise_intrinsic(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
maximum = _make_lanewise_intrinsic(
    lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y)
)  # propagates a NaN in y
where_positive = _make_lanewise_intrinsic(
    lambda b, test, x: b.select(b.fcmp_ordered(">", test, _zero), x, _zero)
)
where_equal = _make_lanewise_intrinsic(
    lambda b, one, other, x: b.select(b.fcmp_ordered("==", one, other), x, _zero)
)


def _overload_for_tiles(symbol: Any, apply: Any) -> None:
    overload(symbol)(lambda x, y: (lambda x, y: apply((x, y))) if isinstance(x, Tile) else None)


_overload_for_tiles(operator.add, _add)
_overload_for_tiles(operator.sub, _subtract)
_overload_for_tiles(operator.mul, _multiply)
_overload_for_tiles(operator.truediv, _divide)


@intrinsic
def invoke(_: Any, address: Any, arguments: Any) -> Any:
    """Call the routine at an address with the address of its arguments."""
    signature = ir.FunctionType(ir.VoidType(), [_i64.as_pointer()])
    return _lower(
        types.void,
        (address, arguments),
        lambda b, address, arguments: b.call(
            _to_pointer(b, address[0], signature), [_to_pointer(b, arguments[0], _i64)]
        ),
    )
