# M2 on 3x3 cells: C where the number of zero modes grows with the tiling.
name: m2-i
k: 3
