"""Routines that run once for the whole batch, on per-block sums at intervals of `block_stride` bytes.

They add the blocks in order, so results do not depend on the thread count. A null address denotes an
absent operand.
"""

import math
from typing import Any

from tilenas.kernels.planes import PAIR
from tilenas.kernels.simd import (
    FLOAT,
    VECTOR,
    inlined,
    load,
    read,
    routine,
    store,
    unpack,
    write,
)


@inlined
def sum_blocks(address: int, blocks: int, block_stride: int) -> float:
    result = 0.0
    for block in range(blocks):
        result += read(address + block * block_stride)
    return result


@inlined
def read_or_default(address: int, offset: int, default: float) -> float:
    return read(address + offset) if address else default


@inlined
def accumulate(address: int, offset: int, value: float) -> None:
    if address:
        write(address + offset, read(address + offset) + value)


@routine
def normalise(words: Any) -> None:
    """Write the `factors` of weight * batch norm, their `scales` alone, and (mean, 1 / deviation) pairs.

    Given `moments`, use batch statistics and update the running ones. Otherwise use the running
    statistics, or mean 0 and variance 1 if there are none.
    """
    (factors, scales, statistics, channels, pixels, weight, norm_weights, biases, means, variances, epsilon,
     momentum, moments, batch, blocks, block_stride) = unpack(words, 16)  # fmt: skip
    count = batch * pixels
    for channel in range(channels):
        offset, pair = channel * FLOAT, channel * PAIR
        mean, variance = read_or_default(means, offset, 0.0), read_or_default(variances, offset, 1.0)
        if moments:
            running_mean, running_variance = mean, variance
            mean = sum_blocks(moments + pair, blocks, block_stride) / count
            variance = max(
                sum_blocks(moments + pair + FLOAT, blocks, block_stride) / count - mean * mean, 0.0
            )
            rate = read_or_default(momentum, 0, 0.0)
            accumulate(means, offset, rate * (mean - running_mean))
            accumulate(variances, offset, rate * (variance * count / max(count - 1, 1) - running_variance))
        inverse = 1 / math.sqrt(variance + read_or_default(epsilon, 0, 0.0))
        scale = read_or_default(weight, 0, 1.0) * read_or_default(norm_weights, offset, 1.0) * inverse
        write(statistics + pair, mean)
        write(statistics + pair + FLOAT, inverse)
        write(scales + pair, scale)
        write(scales + pair + FLOAT, 0.0)
        write(factors + pair, scale)
        write(factors + pair + FLOAT, read_or_default(biases, offset, 0.0) - scale * mean)


@routine
def normalise_gradient(words: Any) -> None:
    """From the moments of a gradient with its maps, accumulate the gradients of the parameters.

    The maps' own gradient is scale * gradient, plus, under batch statistics, the maps times the
    factors written to `correction`.
    """
    (correction, factors, statistics, channels, pixels, weight, norm_weights, biases,
     moments, batch, blocks, block_stride) = unpack(words, 12)  # fmt: skip
    count = batch * pixels
    weight_gradient = 0.0
    for channel in range(channels):
        offset, pair = channel * FLOAT, channel * PAIR
        mean, inverse = read(statistics + pair), read(statistics + pair + FLOAT)
        gradient_sum = sum_blocks(moments + pair, blocks, block_stride)
        weighted_sum = (
            sum_blocks(moments + pair + FLOAT, blocks, block_stride) - mean * gradient_sum
        ) * inverse
        accumulate(biases, offset, gradient_sum)
        accumulate(norm_weights, offset, weighted_sum)
        weight_gradient += weighted_sum
        if correction:
            scale = read(factors + pair)
            slope = -scale * inverse * weighted_sum / count
            write(correction + pair, slope)
            write(correction + pair + FLOAT, -scale * gradient_sum / count - slope * mean)
    accumulate(weight, 0, weight_gradient)


@routine
def reduce_partial_sums(words: Any) -> None:
    """out = the sum of every block's `partial_count` matrices, whose rows are padded to `row` bytes."""
    out, rows, columns, sums, row, partial_count, blocks, block_stride = unpack(words, 8)
    size = rows * row
    for block in range(blocks):
        for partial_index in range(block == 0, partial_count):
            source = sums + block * block_stride + partial_index * size
            for offset in range(0, size - VECTOR + 1, VECTOR):
                store(sums + offset, load(sums + offset) + load(source + offset))
            for offset in range(size - size % VECTOR, size, FLOAT):
                accumulate(sums, offset, read(source + offset))
    for row_index in range(rows):
        for column in range(columns):
            write(out + (row_index * columns + column) * FLOAT, read(sums + row_index * row + column * FLOAT))
