# M2 on 8x8 cells: C where the number of zero modes grows with the tiling.
name: m2-i
k: 8
# Under 1% of these cells are C, so more are drawn.
min_compatible: 5000
