# M2 on 5x5 cells: C where the number of zero modes grows with the tiling.
name: m2-i
