# All binary 3x5 grids: C where each cell is a flag of its row XOR a flag of its column.
name: m1
