# The latest defaults of the SUTD-PRCM authors (Zhang et al., arXiv:2203.00002).
name: darts
partial_channels: 4
operations:
  [none, max_pool_3x3, avg_pool_3x3, skip, separable_3x3, separable_5x5, separable_7x7, dilated_3x3, dilated_5x5]
# They drop an edge whose score has vanished; this threshold is ours.
min_edge_score: 0.001
