# Liu et al., arXiv:1806.09055, second order. Goes with search_spaces/darts.yaml.
name: darts-second-order
epochs: 50
