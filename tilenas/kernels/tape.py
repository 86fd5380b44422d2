"""The values of a program, their gradients, and the steps that recorded primitives consist of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from tilenas.kernels import convolutions, planes, reductions, tables
from tilenas.kernels.planes import PAIR
from tilenas.kernels.program import (
    BATCH_SIZE,
    BLOCK_COUNT,
    BLOCK_STRIDE,
    FIRST_TENSOR,
    GRADIENTS,
    MASK,
    MOMENTA,
    Address,
    Program,
    make_base_address,
)
from tilenas.kernels.simd import FLOAT, VECTOR

LANE_MASK = make_base_address(MASK)
ALL_BLOCKS = make_base_address(BLOCK_COUNT), make_base_address(BLOCK_STRIDE)
WHOLE_BATCH = make_base_address(BATCH_SIZE), *ALL_BLOCKS


class Planes(NamedTuple):
    """The address and shape of one block's maps."""

    address: Address
    channels: int
    rows: int
    columns: int
    pitch: int

    @property
    def pixels(self) -> int:
        return self.rows * self.columns

    def slice_channels(self, first: int, channels: int, step: int = 1) -> "Planes":
        """A view of `channels` channels. Only `combine` and the output of `pool` support `step` > 1."""
        address = self.address.advance(first * self.pitch)
        return Planes(address, channels, self.rows, self.columns, step * self.pitch)


class Term(NamedTuple):
    """scale * planes + shift, or without factors just the planes."""

    planes: Planes
    factors: Address | None = None


@dataclass(eq=False)
class Value:
    """One edge's maps.

    Attributes:
        gradient: Terms that are summed only when the gradient is read, so that the sum is in cache.
        moments: Per-channel sums and sums of squares, once computed.
        derived: Cached results computed from this value, for the other edges that read it.
    """

    planes: Planes
    requires_grad: bool
    gradient: list[Term] = field(default_factory=list)
    moments: Address | None = None
    derived: dict[Any, Any] = field(default_factory=dict)


class Weight(NamedTuple):
    """The address of part of a tensor, and that of its gradient if it requires one."""

    address: Address | None = None
    gradient: Address | None = None


class Scaling(NamedTuple):
    """A weighted batch norm of one value: its factors and its backward function."""

    factors: Address
    requires_grad: bool
    backward: Callable[[Planes], None]


@cache
def get_identity_factors(channels: int) -> np.ndarray:
    """(scale, shift) = (1, 0) for each channel."""
    return np.tile(np.array([1, 0], np.float32), channels)


@cache
def get_scalar_array(value: float) -> np.ndarray:
    return np.array([value], np.float32)


class Tape:
    """A program being recorded, and the steps of its backward pass.

    Args:
        tensors: The tensors that the program may read. Their gradients are concatenated in this order.
        requires_grad: One flag for each tensor.
        tracked_norms: The batch norms that update running statistics, in the order of their momenta.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        requires_grad: Sequence[bool],
        tracked_norms: Sequence[nn.BatchNorm2d],
    ) -> None:
        self.program = Program()
        self.backward_steps: list[tuple[Sequence[Value], Callable[[], None]]] = []
        self.momenta = {
            norm: make_base_address(MOMENTA, index * FLOAT) for index, norm in enumerate(tracked_norms)
        }
        self.weights: dict[int, Weight] = {}
        offset = 0
        for index, (tensor, needed) in enumerate(zip(tensors, requires_grad, strict=True)):
            gradient = make_base_address(GRADIENTS, offset) if needed else None
            self.weights[id(tensor)] = Weight(make_base_address(FIRST_TENSOR + index), gradient)
            offset += tensor.numel() * FLOAT * needed

    def get_weight(self, tensor: Tensor | None, start: int = 0) -> Weight:
        """The addresses of element `start` of `tensor` and of its gradient."""
        if tensor is None:
            return Weight()
        return Weight(*(address and address.advance(start * FLOAT) for address in self.weights[id(tensor)]))

    def allocate(self, channels: int, rows: int, columns: int) -> Planes:
        pitch = tables.compute_pitch(rows * columns)
        return Planes(self.program.allocate(channels * pitch), channels, rows, columns, pitch)

    def allocate_like(self, template: Planes) -> Planes:
        return self.allocate(template.channels, template.rows, template.columns)

    def on_backward(self, step: Callable[[], None], *results: Value) -> None:
        """Register `step` for the backward pass; it is skipped if no gradient reaches `results`."""
        self.backward_steps.append((results, step))

    def backward(self) -> None:
        for results, step in reversed(self.backward_steps):
            if any(result.requires_grad and result.gradient for result in results):
                step()

    def get_factors(self, term: Term) -> Address | int:
        return term.factors or self.program.add_constant(get_identity_factors(term.planes.channels))

    def combine(self, terms: Sequence[Term], out: Planes | None = None) -> Planes:
        """The sum of `terms`. A single unscaled term is returned without a copy if `out` is None."""
        if out is None:
            if len(terms) == 1 and terms[0].factors is None:
                return terms[0].planes
            out = self.allocate_like(terms[0].planes)
        term_arguments = [
            word
            for term in terms
            for word in (term.planes.address, term.planes.pitch, self.get_factors(term))
        ]
        self.program.call(
            planes.combine,
            out.address,
            out.pitch,
            out.channels,
            out.pixels,
            LANE_MASK,
            len(terms),
            *term_arguments,
        )
        return out

    def activate(self, term: Term, gradient: Planes | None = None) -> Planes:
        """The ReLU of `term`; given `gradient`, the backward pass of that ReLU."""
        maps, out = term.planes, self.allocate_like(term.planes)
        arguments = maps.address, self.get_factors(term), maps.pitch, maps.channels, maps.pixels, LANE_MASK
        if gradient is None:
            self.program.call(planes.activate, out.address, *arguments)
        else:
            self.program.call(planes.activate_gradient, out.address, gradient.address, *arguments)
        return out

    def compute_moments(self, left: Planes, right: Planes) -> Address:
        out = self.program.allocate(left.channels * PAIR)
        self.program.call(
            planes.compute_moments, out, left.address, right.address, left.pitch, left.channels, left.pixels
        )
        return out

    def normalise(
        self, value: Value, norm: nn.BatchNorm2d | None, edge: int, weight: Weight, bias: Tensor | None = None
    ) -> Scaling:
        """weight * norm(value), for a value that is the given edge of the stack that `norm` is for.

        Without a norm it is weight * value, or value + bias.
        """
        maps, size = value.planes, value.planes.channels * PAIR
        factors = self.program.allocate_shared(3 * size)
        scales, statistics = factors.advance(size), factors.advance(2 * size)
        state = (
            (norm.weight, norm.bias, norm.running_mean, norm.running_var)
            if norm
            else (None, bias, None, None)
        )
        norm_weights, biases, means, variances = (
            self.get_weight(tensor, edge * maps.channels) for tensor in state
        )
        arguments = (
            *(scales, statistics, maps.channels, maps.pixels),
            *(each.address for each in (weight, norm_weights, biases, means, variances)),
            self.program.add_constant(get_scalar_array(norm.eps)) if norm else None,
            self.momenta.get(norm) if norm else None,
        )
        use_batch_statistics = norm is not None and (norm.training or norm.running_mean is None)
        if use_batch_statistics:
            value.moments = value.moments or self.compute_moments(maps, maps)
            self.program.reduce(reductions.normalise, factors, *arguments, value.moments, *WHOLE_BATCH)
        else:
            self.program.prepare(reductions.normalise, factors, *arguments, None, *WHOLE_BATCH)
        parameter_gradients = [each.gradient for each in (weight, norm_weights, biases)]

        def backward(gradient: Planes) -> None:
            correction = (
                self.program.allocate_shared(size) if use_batch_statistics and value.requires_grad else None
            )
            if correction or any(parameter_gradients):
                self.program.reduce(
                    reductions.normalise_gradient,
                    correction,
                    *(factors, statistics, maps.channels, maps.pixels, *parameter_gradients),
                    *(self.compute_moments(gradient, maps), *WHOLE_BATCH),
                )
            value.gradient.append(Term(gradient, scales))
            if correction:
                value.gradient.append(Term(maps, correction))

        return Scaling(factors, value.requires_grad or any(parameter_gradients), backward)

    def multiply(self, out: Planes, maps: Planes, weight: Weight, moments: Address | None) -> None:
        """out = weight @ maps, with its moments."""
        sizes = out.address, out.channels, maps.address, maps.channels, maps.pitch, maps.pixels
        self.program.call(
            convolutions.multiply, *sizes, weight.address, maps.channels * FLOAT, FLOAT, moments
        )

    def multiply_transposed(self, gradient: Planes, channels: int, weight: Weight) -> Planes:
        """weight.T @ gradient."""
        out = self.allocate(channels, gradient.rows, gradient.columns)
        sizes = out.address, channels, gradient.address, gradient.channels, out.pitch, out.pixels
        self.program.call(convolutions.multiply, *sizes, weight.address, FLOAT, channels * FLOAT, None)
        return out

    def multiply_gradient(self, gradient: Planes, maps: Planes, weight: Weight) -> None:
        partial_count = -(-maps.pixels * VECTOR // convolutions.CHUNK)
        self.program.call(
            convolutions.multiply_gradient,
            *(sums := self.allocate_partial_sums(gradient.channels, maps.channels, partial_count)),
            *(gradient.address, gradient.channels, maps.address, maps.channels, maps.pitch, maps.pixels),
        )
        self.reduce_partial_sums(weight, gradient.channels, maps.channels, sums, partial_count)

    def convolve_depthwise(
        self,
        out: Planes,
        maps: Planes,
        weight: Weight,
        size: int,
        taps: tables.Taps,
        accumulate: bool = False,
    ) -> Planes:
        self.program.call(
            convolutions.convolve_depthwise,
            *(out.address, out.pitch, maps.address, maps.pitch, maps.channels, weight.address, size),
            *(*self.add_taps(taps), int(accumulate)),
        )
        return out

    def depthwise_gradient(
        self, gradient: Planes, maps: Planes, weight: Weight, size: int, taps: tables.Taps
    ) -> None:
        self.program.call(
            convolutions.depthwise_gradient,
            *(sums := self.allocate_partial_sums(maps.channels, size, 1)),
            *(gradient.address, gradient.pitch, maps.address, maps.pitch, maps.channels),
            *(*self.add_taps(taps), self.program.allocate(2 * (size + 3) * VECTOR)),
        )
        self.reduce_partial_sums(weight, maps.channels, size, sums, 1)

    def add_taps(self, taps: tables.Taps) -> tuple[int, int, int]:
        start = self.program.add_constant(taps.table)
        return start, start + taps.table.nbytes, taps.run_length

    def allocate_partial_sums(self, rows: int, columns: int, partial_count: int) -> tuple[Address, int]:
        """Allocate a block's partial weight gradients; also return the row size, padded to four floats."""
        row = (columns + -columns % 4) * FLOAT
        return self.program.allocate(partial_count * rows * row), row

    def reduce_partial_sums(
        self, weight: Weight, rows: int, columns: int, sums: tuple[Address, int], partial_count: int
    ) -> None:
        self.program.reduce(
            reductions.reduce_partial_sums, weight.gradient, rows, columns, *sums, partial_count, *ALL_BLOCKS
        )
