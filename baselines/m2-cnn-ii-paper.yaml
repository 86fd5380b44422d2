# The protocol of van Mastrigt et al., arXiv:2202.03049: plain Adam, early stopping, and one view.
name: m2-cnn-ii
optimizer: adamw
learning_rates: [0.0005]
batch_size: 512
weight_decay: 0
decay: 0
extra_targets: false
average_views: false
