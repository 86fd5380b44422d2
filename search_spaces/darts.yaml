# The cell space and supernet of DARTS (Liu et al., arXiv:1806.09055): the defaults.
name: darts
