"""The classes, sizes and split fractions of M1 and M2. This module imports no numerical library."""

import math

CLASS_NAMES = ("I", "C")  # incompatible and compatible
# The paper tests on 15%, and validates on one of ten folds of the rest.
SPLIT_FRACTIONS = (0.765, 0.085, 0.15)
M1_SHAPE = (3, 5)
M1_ROW_COUNT = 1 << math.prod(M1_SHAPE)
M2_DEFAULT_K = 5
M2_DEFAULT_SAMPLES = 1_000_000
