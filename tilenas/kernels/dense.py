"""Routines for one block's dense convolutions, whose weights are laid out (out, tap, in)."""

from typing import Any

from tilenas.kernels.convolutions import WORD, clear_margin
from tilenas.kernels.simd import (
    CACHE_LINE,
    CACHE_LINES_PER_QUAD,
    FLOAT,
    add_outer,
    clamp_indices,
    fill_like,
    fma,
    inlined,
    load,
    make_range,
    prefetch,
    read_offsets,
    routine,
    scale_indices,
    slice_tile,
    splat,
    store,
    store_lane_sums,
    unpack,
)


@inlined
def convolve_tiles(out: Any, maps: Any, weight: Any, table: int, end: int, pixels: Any) -> None:
    """Compute four output channels at a time for each tile, whose inputs stay in the L1 cache."""
    targets, out_pitch, outputs = out
    planes, pitch, inputs = maps
    weights, output_step, input_step, tap_step = weight
    while table < end:
        stop = table + read_offsets(table)[0]
        for first in range(0, outputs, 4):
            channel_quad = clamp_indices(first, outputs, 4)
            rows = scale_indices(weights, output_step, channel_quad)
            addresses = add_outer(
                scale_indices(targets, out_pitch, channel_quad), read_offsets(add_outer(table, pixels))
            )
            prefetch(addresses)
            total = fill_like(addresses, 0.0)
            line = table + pixels[-1] + WORD
            while line < stop:
                column, offset = read_offsets(line)[0] * tap_step, read_offsets(add_outer(line, pixels))
                plane = planes
                while (
                    plane != planes + inputs * pitch
                ):  # a counted loop is unrolled, and runs out of registers
                    total = fma(splat(add_outer(rows, column)), load(add_outer(plane, offset)), total)
                    column += input_step
                    plane += pitch
                line += pixels[-1] + WORD
            store(addresses, total)
        table = stop


@routine
def convolve(words: Any) -> None:
    """out = a convolution by `tables.plan_dense`. Weight strides are in bytes, `tap_step` in floats."""
    (out, out_pitch, outputs, maps, pitch, inputs, weight, output_step, input_step, tap_step,
     triples, pairs, end) = unpack(words, 13)  # fmt: skip
    for channel in range(inputs):
        clear_margin(make_range(maps + channel * pitch, 0, 1), pitch)
    common = (out, out_pitch, outputs), (maps, pitch, inputs), (weight, output_step, input_step, tap_step)
    convolve_tiles(*common, triples, pairs, make_range(WORD, WORD, 3))
    convolve_tiles(*common, pairs, end, make_range(WORD, WORD, 2))


@routine
def convolve_gradient(words: Any) -> None:
    """out = partial weight gradients, one per chunk of `tables.plan_dense_gradient`; `row` is in bytes."""
    out, row, gradient, gradient_pitch, outputs, maps, pitch, inputs, taps, chunk, end = unpack(words, 11)
    while chunk < end:
        entry = chunk
        for column in range(0, inputs, 4):
            right = scale_indices(maps, pitch, clamp_indices(column, inputs, 4))
            prefetch_address = right[-1] + pitch  # the next four planes, last seen in the forward pass
            for first in range(0, outputs, 3):
                channel_triple = clamp_indices(first, outputs, 3)
                left = scale_indices(gradient, gradient_pitch, channel_triple)
                entry = chunk
                for tap in range(taps):
                    prefetch(make_range(prefetch_address, CACHE_LINE, CACHE_LINES_PER_QUAD))
                    prefetch_address += CACHE_LINES_PER_QUAD * CACHE_LINE
                    total = fill_like(add_outer(right, left), 0.0)
                    stop = entry + read_offsets(entry)[0]
                    entry += WORD
                    while entry < stop:
                        target, source = read_offsets(make_range(entry, WORD, 2))
                        total = fma(load(add_outer(right, source)), load(add_outer(left, target)), total)
                        entry += 2 * WORD
                    addresses = scale_indices(out + tap * row + column * FLOAT, taps * row, channel_triple)
                    store_lane_sums(addresses[0], slice_tile(total, 0, 3))
                    store_lane_sums(addresses[1], slice_tile(total, 1, 3))
                    store_lane_sums(addresses[2], slice_tile(total, 2, 3))
        chunk = entry
        out += outputs * taps * row


@routine
def rearrange(words: Any) -> None:
    """Copy between two layouts, each with its own channel stride and pixel stride."""
    out, out_pitch, out_step, maps, pitch, step, channels, pixels = unpack(words, 8)
    for channel in range(channels):
        for pixel in range(pixels):
            store(out + channel * out_pitch + pixel * out_step, load(maps + channel * pitch + pixel * step))
