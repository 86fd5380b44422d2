# The supernet of PC-DARTS (Xu et al., arXiv:1907.05737), which GAEA searches too.
name: darts
partial_channels: 4
