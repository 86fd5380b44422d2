# Narrow maps and only the cheapest operations, for a laptop.
name: lattice
width: 12
search_width: 8
operations: [pointwise, conv_2x2, conv_3x1, conv_1x3, row_pool, column_pool]
