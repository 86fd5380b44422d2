# The usual models on the simulated random layouts. Each of the last three takes up to two hours of a core.
tasks: [sim-rdn]
models:
  - forest
  - svm-rbf
  - mlp
  - {name: resnet18s, batch_size: 64}
  - {name: resnet34s, batch_size: 64}
  - squeezenet1s
budget: standard
