"""Routines for the SiLU of scaled and shifted planes, on four channels at a time."""

import math
from typing import Any

import numpy as np

from tilenas.kernels.planes import PAIR
from tilenas.kernels.simd import (
    CACHE_LINE,
    CACHE_LINES_PER_QUAD,
    FLOAT,
    VECTOR,
    add_outer,
    as_exponent,
    clamp_indices,
    fill_like,
    fma,
    inlined,
    load,
    make_range,
    maximum,
    minimum,
    prefetch,
    routine,
    scale_indices,
    splat,
    store,
    unpack,
)

SIGMOID_INPUT_LIMIT = 60.0  # beyond it the sigmoid is 0 or 1, to within 1e-26
LOG_2 = math.log(2)
ROUNDING_BIAS = 1.5 * 2**23 + 127  # adding it leaves a biased integer exponent in the low bits
# exp(-x) for |x| <= log(2) / 2, to within 1e-7 of its value; the highest power comes first.
_nodes = np.polynomial.chebyshev.chebpts1(64) * LOG_2 / 2
EXP_COEFFICIENTS = tuple(np.polyfit(_nodes, np.exp(-_nodes), 5, w=np.exp(_nodes)).tolist())


@inlined
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), where exp(-x) = 2 ** n * exp(-remainder)."""
    x = minimum((fill_like(x, SIGMOID_INPUT_LIMIT), maximum((fill_like(x, -SIGMOID_INPUT_LIMIT), x))))
    rounded = fma(x, fill_like(x, -1 / LOG_2), fill_like(x, ROUNDING_BIAS))
    remainder = fma(rounded - fill_like(x, ROUNDING_BIAS), fill_like(x, LOG_2), x)
    series = fill_like(x, EXP_COEFFICIENTS[0])
    for coefficient in EXP_COEFFICIENTS[1:]:
        series = fma(series, remainder, fill_like(x, coefficient))
    return fill_like(x, 1.0) / fma(series, as_exponent((rounded,)), fill_like(x, 1.0))


@routine
def activate(words: Any) -> None:
    """out = silu(scale * maps + shift); given `gradient`, its backward pass without the factor scale."""
    out, gradient, maps, factors, pitch, channels, pixels, mask = unpack(words, 8)
    for first in range(0, channels, 4):
        channel_quad = clamp_indices(first, channels, 4)
        scales = splat(scale_indices(factors, PAIR, channel_quad))
        shifts = splat(scale_indices(factors + FLOAT, PAIR, channel_quad)) * load(
            scale_indices(mask, 0, channel_quad)
        )
        for pixel in range(0, pixels * VECTOR, VECTOR):
            # Planes are too short for the hardware prefetcher.
            prefetch(
                add_outer(
                    (maps, out), make_range((first + 4) * pitch + 4 * pixel, CACHE_LINE, CACHE_LINES_PER_QUAD)
                )
            )
            offset = scale_indices(pixel, pitch, channel_quad)
            x = fma(scales, load(add_outer(maps, offset)), shifts)
            gate = sigmoid(x)
            result = x * gate
            if gradient:
                result = fma(result, fill_like(x, 1.0) - gate, gate) * load(add_outer(gradient, offset))
            store(add_outer(out, offset), result)
