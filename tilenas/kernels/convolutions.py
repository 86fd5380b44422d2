"""Routines for one block's pointwise and depthwise convolutions, on the planes that `planes` describes."""

from typing import Any

from tilenas.kernels.planes import PAIR, store_moments
from tilenas.kernels.simd import (
    CACHE_LINE,
    CACHE_LINES_PER_QUAD,
    FLOAT,
    LANES,
    VECTOR,
    add_outer,
    clamp_indices,
    correlate_tiles,
    fill_like,
    fma,
    inlined,
    load,
    make_range,
    prefetch,
    read_offsets,
    routine,
    scale_indices,
    splat,
    store,
    store_lane_sums,
    unpack,
)

CHUNK = 4096  # bytes of each plane; six such chunks fit the L1 cache
PREFETCH_LINE_COUNT = 3 * CACHE_LINES_PER_QUAD
WORD = 4  # bytes of a number in a `tables.plan_depthwise` table


@inlined
def multiply_tile(
    targets: Any, rows: Any, step: int, maps: int, pitch: int, inputs: int, offset: Any
) -> None:
    total = fill_like(add_outer(targets, offset), 0.0)
    for channel in range(inputs):
        total = fma(
            splat(add_outer(rows, channel * step)), load(add_outer(maps + channel * pitch, offset)), total
        )
    store(add_outer(targets, offset), total)


@routine
def multiply(words: Any) -> None:
    """out = weight @ maps, and its moments unless `pairs` is null. Weight strides are in bytes."""
    out, outputs, maps, inputs, pitch, pixels, weight, output_step, input_step, pairs = unpack(words, 10)
    for first in range(0, outputs, 4):
        channel_quad = clamp_indices(first, outputs, 4)
        targets, rows = (
            scale_indices(out, pitch, channel_quad),
            scale_indices(weight, output_step, channel_quad),
        )
        done = 0
        while done < pixels:
            if pairs:  # a forward pass, whose output is not in cache
                prefetch(
                    make_range(out + (first + 4) * pitch + 4 * done * VECTOR, CACHE_LINE, PREFETCH_LINE_COUNT)
                )
            # Twelve sums, three pixels and a weight fill AVX2's registers; tiles of two finish the plane.
            if pixels - done >= 3 and pixels - done != 4:
                multiply_tile(
                    targets, rows, input_step, maps, pitch, inputs, make_range(done * VECTOR, VECTOR, 3)
                )
                done += 3
            else:
                multiply_tile(
                    targets, rows, input_step, maps, pitch, inputs, make_range(done * VECTOR, VECTOR, 2)
                )
                done += 2
        if pairs:
            store_moments(scale_indices(pairs, PAIR, channel_quad), targets, targets, pixels)


@routine
def multiply_gradient(words: Any) -> None:
    """out = gradient @ maps.T, as one partial sum for each chunk of pixels. Rows are `row` bytes long."""
    out, row, gradient, outputs, maps, inputs, pitch, pixels = unpack(words, 8)
    for start in range(0, pixels * VECTOR, CHUNK):
        stop = min(start + CHUNK, pixels * VECTOR)
        for column in range(0, inputs, 4):
            right = scale_indices(maps, pitch, clamp_indices(column, inputs, 4))
            for first in range(0, outputs, 2):
                channel_pair = clamp_indices(first, outputs, 2)
                left = scale_indices(gradient, pitch, channel_pair)
                total = fill_like(add_outer(left, right), 0.0)
                for pixel in range(start, stop, VECTOR):
                    total = fma(load(add_outer(left, pixel)), load(add_outer(right, pixel)), total)
                store_lane_sums(scale_indices(out + column * FLOAT, row, channel_pair), total)
        out += outputs * row


@inlined
def clear_margin(planes: Any, pitch: int) -> None:
    """Zero the last vector of each plane, which out-of-bounds taps read."""
    store(add_outer(planes, pitch - VECTOR), fill_like(planes, 0.0))


@inlined
def filter_pair(
    targets: Any, planes: Any, filters: Any, table: int, end: int, accumulate: int, taps: Any, inputs: Any
) -> None:
    """Filter two planes. `taps` and `inputs` are offsets within a run of weights and within a line."""
    while table < end:
        addresses = add_outer(targets, read_offsets(make_range(table + WORD, WORD, 4)))
        total = load(addresses) if accumulate else fill_like(addresses, 0.0)
        stop = table + read_offsets(table)[0]
        table += 5 * WORD
        while table < stop:
            weights = splat(add_outer(add_outer(filters, read_offsets(table)), taps))
            total = correlate_tiles(
                weights, load(add_outer(planes, read_offsets(add_outer(table, inputs)))), total
            )
            table += inputs[-1] + WORD
        store(addresses, total)


@routine
def convolve_depthwise(words: Any) -> None:
    """Filter each plane by a `tables.plan_depthwise` table, adding to `out` if `accumulate`."""
    out, out_pitch, maps, pitch, channels, weight, size, table, end, run_length, accumulate = unpack(
        words, 11
    )
    for first in range(0, channels, 2):
        channel_pair = clamp_indices(first, channels, 2)
        targets, planes = (
            scale_indices(out, out_pitch, channel_pair),
            scale_indices(maps, pitch, channel_pair),
        )
        clear_margin(planes, pitch)
        common = targets, planes, scale_indices(weight, size * FLOAT, channel_pair), table, end, accumulate
        if run_length == 5:
            filter_pair(*common, make_range(0, FLOAT, 5), make_range(WORD, WORD, 8))
        elif run_length == 3:
            filter_pair(*common, make_range(0, FLOAT, 3), make_range(WORD, WORD, 6))
        else:
            filter_pair(*common, make_range(0, FLOAT, 1), make_range(WORD, WORD, 4))


@inlined
def correlate_pair(
    totals: Any, gradients: Any, planes: Any, table: int, end: int, taps: Any, inputs: Any
) -> None:
    """The gradient of `filter_pair`'s weights, added to a vector for each in `totals`."""
    while table < end:
        output_gradients = load(add_outer(gradients, read_offsets(make_range(table + WORD, WORD, 4))))
        stop = table + read_offsets(table)[0]
        table += 5 * WORD
        while table < stop:
            addresses = add_outer(add_outer(totals, read_offsets(table)[0] * LANES), taps)
            store(
                addresses,
                correlate_tiles(
                    output_gradients,
                    load(add_outer(planes, read_offsets(add_outer(table, inputs)))),
                    load(addresses),
                ),
            )
            table += inputs[-1] + WORD


@routine
def depthwise_gradient(words: Any) -> None:
    """out = the gradient of each plane's filter, in rows of `row` bytes. `sums` is 2 such rows of vectors."""
    out, row, gradient, gradient_pitch, maps, pitch, channels, table, end, run_length, sums = unpack(
        words, 11
    )
    totals = make_range(sums, row * LANES, 2)
    for first in range(0, channels, 2):
        channel_pair = clamp_indices(first, channels, 2)
        gradients, planes = (
            scale_indices(gradient, gradient_pitch, channel_pair),
            scale_indices(maps, pitch, channel_pair),
        )
        clear_margin(gradients, gradient_pitch)
        clear_margin(planes, pitch)
        for tap in range(0, row * LANES, VECTOR):
            store(add_outer(totals, tap), fill_like(totals, 0.0))
        common = totals, gradients, planes, table, end
        if run_length == 5:
            correlate_pair(*common, make_range(0, VECTOR, 5), make_range(WORD, WORD, 8))
        elif run_length == 3:
            correlate_pair(*common, make_range(0, VECTOR, 3), make_range(WORD, WORD, 6))
        else:
            correlate_pair(*common, make_range(0, VECTOR, 1), make_range(WORD, WORD, 4))
        for tap in range(0, row, 4 * FLOAT):
            store_lane_sums(
                scale_indices(out + tap, row, channel_pair),
                load(add_outer(totals, make_range(tap * LANES, VECTOR, 4))),
            )
