# M2 on 4x4 cells: C where the number of zero modes grows with the tiling.
name: m2-i
k: 4
