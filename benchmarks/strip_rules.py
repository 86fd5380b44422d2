"""Compare the strip rules with the exact labeller, and print every cell on which they differ.

python benchmarks/strip_rules.py [CELLS]    all 3x3 cells, and CELLS (100,000) of each k from 4 to 8
"""

import sys

import numpy as np

from tilenas.datasets.mechanical.m2 import generate_cells
from tilenas.physics import count_strips, slope_and_offset


def main(count: int) -> int:
    differences = 0
    print("k      cells  with a > 0  with b > 1  differences")
    for k in range(3, 9):
        cells = generate_cells(k, 0, 0, 4**9 if k == 3 else count)
        (a, b), strips = slope_and_offset(cells), count_strips(cells)
        differing = np.flatnonzero(a != strips)
        print(f"{k} {len(cells):10,} {(a > 0).mean():11.3%} {(b > 1).mean():11.2%} {len(differing):12}")
        for row in differing:
            print(f"  {cells[row].tolist()}: a = {a[row]}, but {strips[row]} strips")
        differences += len(differing)
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
