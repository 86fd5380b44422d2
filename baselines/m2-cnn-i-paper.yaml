# The protocol of van Mastrigt et al., arXiv:2202.03049: plain Adam, early stopping, and one view.
name: m2-cnn-i
optimizer: adamw
learning_rates: [0.0001, 0.001, 0.002, 0.003, 0.004, 0.005]
weight_decay: 0
decay: 0
extra_targets: false
average_views: false
