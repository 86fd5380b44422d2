"""Routines that process one block's maps, plane by plane.

A plane is one channel's pixels, each a vector of `LANES` designs. Planes have a stride of `pitch` bytes,
and are padded to a multiple of four pixels. A table of `factors` has a (scale, shift) pair for each
channel. Shifts are multiplied by `mask`, so that the lanes beyond the batch stay zero.
"""

import math
from typing import Any

from tilenas.kernels.simd import (
    FLOAT,
    VECTOR,
    add_outer,
    clamp_indices,
    fill_like,
    fma,
    inlined,
    load,
    make_range,
    maximum,
    prefetch,
    read,
    read_offsets,
    routine,
    scale_indices,
    splat,
    store,
    store_lane_sums,
    unpack,
    where_equal,
    where_positive,
)

PAIR = 2 * FLOAT
PREFETCH_DISTANCE = 32 * VECTOR  # a sum has more streams than the hardware prefetcher tracks


@routine
def combine(words: Any) -> None:
    """out = the sum of scale * maps + shift. The terms follow the arguments, as (maps, pitch, factors)."""
    out, pitch, channels, pixels, mask, count = unpack(words, 6)
    for channel in range(channels):
        shift = 0.0
        for term in range(count):
            shift += read(words[8 + 3 * term] + channel * PAIR + FLOAT)
        shifts = load((mask, mask, mask, mask))
        shifts = shifts * fill_like(shifts, shift)
        for pixel in range(0, pixels * VECTOR, 4 * VECTOR):
            offset = make_range(pixel, VECTOR, 4)
            total = shifts
            for term in range(count):
                plane = words[6 + 3 * term] + channel * words[7 + 3 * term]
                prefetch(add_outer(plane + PREFETCH_DISTANCE, offset))
                total = fma(
                    splat(words[8 + 3 * term] + channel * PAIR), load(add_outer(plane, offset)), total
                )
            store(add_outer(out + channel * pitch, offset), total)


@inlined
def load_factors(factors: int, mask: int) -> tuple[Any, Any]:
    return splat(factors), splat(make_range(factors + FLOAT, 0, 4)) * load(make_range(mask, 0, 4))


@routine
def activate(words: Any) -> None:
    """out = max(scale * maps + shift, 0)."""
    out, maps, factors, pitch, channels, pixels, mask = unpack(words, 7)
    for channel in range(channels):
        scale, shift = load_factors(factors + channel * PAIR, mask)
        for pixel in range(0, pixels * VECTOR, 4 * VECTOR):
            offset = make_range(channel * pitch + pixel, VECTOR, 4)
            prefetch(add_outer(maps + PREFETCH_DISTANCE, offset))
            store(
                add_outer(out, offset),
                maximum((fill_like(offset, 0.0), fma(scale, load(add_outer(maps, offset)), shift))),
            )


@routine
def activate_gradient(words: Any) -> None:
    """The backward pass of `activate`, without the factor scale."""
    out, gradient, maps, factors, pitch, channels, pixels, mask = unpack(words, 8)
    for channel in range(channels):
        scale, shift = load_factors(factors + channel * PAIR, mask)
        for pixel in range(0, pixels * VECTOR, 4 * VECTOR):
            offset = make_range(channel * pitch + pixel, VECTOR, 4)
            active = fma(scale, load(add_outer(maps, offset)), shift)
            store(add_outer(out, offset), where_positive((active, load(add_outer(gradient, offset)))))


@inlined
def store_moments(pairs: Any, left: Any, right: Any, pixels: int) -> None:
    """Write the sums of left and of left * right, for four planes of each."""
    sums = products = fill_like(left, 0.0)
    for pixel in range(0, pixels * VECTOR, VECTOR):
        values = load(add_outer(left, pixel))
        sums = sums + values
        products = fma(values, load(add_outer(right, pixel)), products)
    store_lane_sums(pairs, sums)
    store_lane_sums(add_outer(pairs, FLOAT), products)


@routine
def compute_moments(words: Any) -> None:
    """out = a pair for each channel: the sums of left and of left * right."""
    out, left, right, pitch, channels, pixels = unpack(words, 6)
    for first in range(0, channels, 4):
        channel_quad = clamp_indices(first, channels, 4)
        store_moments(
            scale_indices(out, PAIR, channel_quad),
            scale_indices(left, pitch, channel_quad),
            scale_indices(right, pitch, channel_quad),
            pixels,
        )


@routine
def pool(words: Any) -> None:
    """out = the maximum or mean over each pixel's list in a `tables.list_neighbours` table."""
    out, out_pitch, maps, pitch, channels, pixels, table, use_max = unpack(words, 8)
    for first in range(0, channels, 4):
        channel_quad = clamp_indices(first, channels, 4)
        targets, planes = (
            scale_indices(out, out_pitch, channel_quad),
            scale_indices(maps, pitch, channel_quad),
        )
        entry = table
        for pixel in range(0, pixels * VECTOR, VECTOR):
            (count,) = read_offsets(entry)
            taps = range(entry + 4, entry + 4 + 4 * count, 4)
            entry += 4 + 4 * count
            if use_max:
                result = fill_like(channel_quad, -math.inf)
                for tap in taps:
                    result = maximum((result, load(add_outer(planes, read_offsets(tap)))))
            else:
                result = fill_like(channel_quad, 0.0)
                for tap in taps:
                    result = result + load(add_outer(planes, read_offsets(tap)))
                result = result * fill_like(channel_quad, 1 / max(count, 1))
            store(add_outer(targets, pixel), result)


@routine
def unpool(words: Any) -> None:
    """The backward pass of `pool`. As in torch, the first of several equal maxima receives the gradient."""
    out, maps, pitch, gradient, pooled, pooled_pitch, channels, pixels, table, use_max = unpack(words, 10)
    for first in range(0, channels, 4):
        channel_quad = clamp_indices(first, channels, 4)
        targets, planes = scale_indices(out, pitch, channel_quad), scale_indices(maps, pitch, channel_quad)
        for pixel in range(0, pitch, VECTOR):
            store(add_outer(targets, pixel), fill_like(channel_quad, 0.0))
        entry = table
        for pixel in range(0, pixels * VECTOR, VECTOR):
            (count,) = read_offsets(entry)
            taps = range(entry + 4, entry + 4 + 4 * count, 4)
            entry += 4 + 4 * count
            output_gradient = load(scale_indices(gradient + pixel, pooled_pitch, channel_quad))
            if use_max:
                maxima = load(scale_indices(pooled + pixel, pooled_pitch, channel_quad))
                for tap in taps:
                    offset = read_offsets(tap)
                    routed_gradient = where_equal((load(add_outer(planes, offset)), maxima, output_gradient))
                    store(add_outer(targets, offset), load(add_outer(targets, offset)) + routed_gradient)
                    output_gradient = output_gradient - routed_gradient
            else:
                output_gradient = output_gradient * fill_like(channel_quad, 1 / max(count, 1))
                for tap in taps:
                    offset = read_offsets(tap)
                    store(add_outer(targets, offset), load(add_outer(targets, offset)) + output_gradient)
