# The latest defaults of the SUTD-PRCM authors. Goes with search_spaces/sutd.yaml.
name: gaea
rate: 1.0
epochs: 50
warm_up: 0.3
batch_size: 256
weight_optimizer: sgd
weight_rate: 0.1
final_weight_rate: 0
