# The usual models on the two M2 tasks. Each of the last three takes up to two hours of a core on each.
tasks: [m2-i, m2-ii]
models:
  - forest
  - svm-rbf
  - mlp
  - {name: resnet18s, batch_size: 256}
  - {name: resnet34s, batch_size: 256}
  - {name: squeezenet1s, learning_rates: [2.0e-3, 4.0e-3]}
budget: standard
