# Li et al., arXiv:2004.07802. Goes with search_spaces/pc-darts.yaml.
name: gaea
rate: 0.1
epochs: 50
warm_up: 0.3
batch_size: 256
weight_optimizer: sgd
weight_rate: 0.1
final_weight_rate: 0
