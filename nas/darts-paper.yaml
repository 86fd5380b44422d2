# Liu et al., arXiv:1806.09055, first order. Goes with search_spaces/darts.yaml.
name: darts
epochs: 50
