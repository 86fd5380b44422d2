"""Zero modes as the paper counts them: a rank-revealing QR of the rigidity matrix of hinges and bars."""

import numpy as np
from scipy.linalg import qr

# A block's hinges, clockwise from the top left corner, in half blocks; the even ones are its corners.
HINGE_OFFSETS = np.array([(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)])


def count_zero_modes(design):
    bars = set()
    for block_index, floppy_corner in np.ndenumerate(design):
        hinges = [tuple(hinge) for hinge in 2 * np.array(block_index) + HINGE_OFFSETS]
        bars |= {frozenset((hinges[i - 1], hinges[i])) for i in range(8)}
        bars |= {frozenset((hinges[2 * c - 1], hinges[2 * c + 1])) for c in range(4) if c != floppy_corner}
    hinge_indices = {hinge: index for index, hinge in enumerate(sorted(set().union(*bars)))}
    rigidity = np.zeros((len(bars), len(hinge_indices), 2))
    for row, (first, second) in enumerate(bars):
        rigidity[row, hinge_indices[first]] = np.subtract(first, second)
        rigidity[row, hinge_indices[second]] = np.subtract(second, first)
    triangle, _ = qr(rigidity.reshape(len(bars), -1), mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(triangle)) > 1e-8)
    return 2 * len(hinge_indices) - rank - 3
