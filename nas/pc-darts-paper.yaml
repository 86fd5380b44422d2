# Xu et al., arXiv:1907.05737. Goes with search_spaces/pc-darts.yaml.
name: darts
rate: 0.0006
edge_weights: true
epochs: 50
warm_up: 0.3
batch_size: 256
weight_rate: 0.1
final_weight_rate: 0
